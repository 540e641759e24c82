"""The installer for GitHub Copilot CLI."""

import json

from adapters.hooks.files import nested
from adapters.hooks.installing import TIMEOUT, Installer, Setup
from bus.base.agents import COPILOT


def _configure(setup: Setup) -> None:
    hook = {"type": "command", "bash": setup.command, "timeoutSec": TIMEOUT}
    hooks = {"version": 1, "hooks": {event: [hook] for event in setup.events}}
    text = json.dumps(hooks, indent=2) + "\n"
    setup.replace(setup.folder / "hooks/crossbus.json", text if setup.installing else "")
    with (
        setup.json(setup.folder / "mcp-config.json") as file,
        nested(file, "mcpServers", {}) as servers,
    ):
        setup.server(servers, type="local", tools=["*"])
    setup.skill()


_INSTALLER = Installer(
    COPILOT,
    _configure,
    "It asks before it uses the bus's tools, unless you start it with --allow-tool=bus.",
)
install, remove = _INSTALLER.install, _INSTALLER.remove
