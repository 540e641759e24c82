"""The installer for Claude Code."""

import os
from pathlib import Path

from adapters.hooks.files import nested
from adapters.hooks.installing import TIMEOUT, Installer, Setup
from bus.base.agents import CLAUDE
from dispatcher.agents.common import SERVER


def _configure(setup: Setup) -> None:
    with setup.json(setup.folder / "settings.json") as settings:
        setup.hooks(settings, timeout=TIMEOUT)
        with nested(settings, "permissions", {}) as rules, nested(rules, "allow", []) as allowed:
            setup.list_entry(allowed, f"mcp__{SERVER}")
    state_file = Path(os.environ.get(CLAUDE.folder_variable) or Path.home()) / ".claude.json"
    with setup.json(state_file) as state, nested(state, "mcpServers", {}) as servers:
        setup.server(servers, type="stdio", alwaysLoad=True)  # or the model must search for them
    setup.skill()


_INSTALLER = Installer(CLAUDE, _configure, "It may use the bus's tools without asking.")
install, remove = _INSTALLER.install, _INSTALLER.remove
