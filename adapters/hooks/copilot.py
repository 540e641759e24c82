"""Installing into GitHub Copilot CLI."""

import json

from adapters.hooks.files import part
from adapters.hooks.installing import TIMEOUT, Installer, Setup
from bus.base.agents import COPILOT


def _arrange(setup: Setup) -> None:
    hook = {"type": "command", "bash": setup.command, "timeoutSec": TIMEOUT}
    hooks = {"version": 1, "hooks": {event: [hook] for event in setup.events}}
    text = json.dumps(hooks, indent=2) + "\n"
    setup.own(setup.folder / "hooks/crossbus.json", text if setup.wanted else "")
    with (
        setup.json(setup.folder / "mcp-config.json") as file,
        part(file, "mcpServers", {}) as servers,
    ):
        setup.server(servers, type="local", tools=["*"])
    setup.skill()


_INSTALLER = Installer(
    COPILOT,
    _arrange,
    "It asks before it uses the bus's tools, unless you start it with --allow-tool=bus.",
)
install, remove = _INSTALLER.install, _INSTALLER.remove
