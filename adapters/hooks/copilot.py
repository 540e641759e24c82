"""Installing into GitHub Copilot CLI."""

import json

from adapters.hooks.dialects import EVENTS
from adapters.hooks.files import part
from adapters.hooks.installing import TIMEOUT, Program, Setup


def _arrange(setup: Setup) -> None:
    hook = {"type": "command", "bash": setup.command, "timeoutSec": TIMEOUT}
    hooks = {"version": 1, "hooks": {event: [hook] for event in EVENTS[setup.host]}}
    text = json.dumps(hooks, indent=2) + "\n"
    setup.own(setup.folder / "hooks/crossbus.json", text if setup.wanted else "")
    with (
        setup.json(setup.folder / "mcp-config.json") as file,
        part(file, "mcpServers", {}) as servers,
    ):
        setup.server(servers, type="local", tools=["*"])
    setup.skill()


_PROGRAM = Program(
    "copilot",
    "Copilot",
    _arrange,
    "It asks before it uses the bus's tools, unless you start it with --allow-tool=bus.",
)
install, remove = _PROGRAM.install, _PROGRAM.remove
