"""The installer for GitHub Copilot CLI."""

import json
from pathlib import Path

from adapters.hooks.files import nested
from adapters.hooks.installing import TIMEOUT, Installer, Setup
from bus.base.agents import COPILOT

EXTENSION = Path(__file__).with_name("extension.mjs")


def _configure(setup: Setup) -> None:
    hook = {"type": "command", "bash": setup.command, "timeoutSec": TIMEOUT}
    hooks = {"version": 1, "hooks": {event: [hook] for event in setup.events}}
    text = json.dumps(hooks, indent=2) + "\n"
    setup.replace(setup.folder / "hooks/crossbus.json", text if setup.installing else "")
    text = EXTENSION.read_text("utf-8").replace("COMMAND", json.dumps(f"exec {setup.wait_command}"))
    setup.replace(
        setup.folder / "extensions/crossbus/extension.mjs", text if setup.installing else ""
    )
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
    "News wakes an idle session only if you start it with --experimental.",
)
install, remove, diagnose = _INSTALLER.install, _INSTALLER.remove, _INSTALLER.diagnose
