"""The installer for Claude Code."""

import os
from pathlib import Path
from typing import Any

from adapters.hooks.files import nested
from adapters.hooks.installing import TIMEOUT, Installer, Setup
from bus.base.agents import CLAUDE
from dispatcher.agents.common import SERVER

WAITER_EVENTS = ("SessionStart", "UserPromptSubmit", "Stop")
WAITER_TIMEOUT = 2_000_000  # seconds: 23 days, about the longest that JavaScript's timers take


def _waiter(setup: Setup) -> dict[str, Any]:
    """Return the hook that wakes the session, by exiting with status 2 and a prompt on stderr."""
    attended = '[ "$CLAUDE_CODE_SESSION_ATTENDED" = 1 ]'  # `claude -p` would wait for the hook
    return {
        "type": "command",
        "command": f"{attended} && {setup.wait_command} | grep . >&2 && exit 2 || cat >/dev/null",
        "asyncRewake": True,
        "rewakeMessage": "Crossbus:",  # without these two, it reads as a hook's error
        "rewakeSummary": "Woken by Crossbus",
        "timeout": WAITER_TIMEOUT,
    }


def _configure(setup: Setup) -> None:
    with setup.json(setup.folder / "settings.json") as settings:
        setup.hooks(settings, timeout=TIMEOUT)
        setup.hook(settings, WAITER_EVENTS, _waiter(setup), r".* hook claude --wait .*")
        with nested(settings, "permissions", {}) as rules, nested(rules, "allow", []) as allowed:
            setup.list_entry(allowed, f"mcp__{SERVER}")
    state_file = Path(os.environ.get(CLAUDE.folder_variable) or Path.home()) / ".claude.json"
    with setup.json(state_file) as state, nested(state, "mcpServers", {}) as servers:
        setup.server(servers, type="stdio", alwaysLoad=True)  # or the model must search for them
    setup.skill()


_INSTALLER = Installer(CLAUDE, _configure, "It may use the bus's tools without asking.")
install, remove, diagnose = _INSTALLER.install, _INSTALLER.remove, _INSTALLER.diagnose
