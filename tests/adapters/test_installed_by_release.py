"""What 0.1.0's installers wrote into users' files still works, as an upgrade does not rewrite it.

The folder installed-0.1.0 holds the two files that it copied into Hermes. Never edit them.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import bus
from bus.base.agents import HOOKS
from tests.fakes.agents import write
from tests.rig import PATIENCE

INSTALLED = Path(__file__).with_name("installed-0.1.0")
# Hooks, MCP entries and the systemd unit run the second where there was no `bus` script.
COMMANDS = {
    "script": [sys.executable, "-P", "-c", "from adapters.cli import main; main()"],
    "module": [sys.executable, "-P", "-m", "adapters.cli"],
}
HERMES = """
import json, runpy, sys
from unittest.mock import Mock
import plugins.kanban_context as alias

runpy.run_path(sys.argv[1])["register"](hermes := Mock())
hooks = sorted({call.args[0] for call in hermes.register_hook.call_args_list})
functions = sorted(name for name, value in vars(alias).items() if hasattr(value, "__self__"))
print(json.dumps([hooks, functions, alias.crossbot_send("alpha", "Hi", "Hello")]))
"""


def run(command, env, **options):
    done = subprocess.run(
        command, env=env, capture_output=True, text=True, timeout=PATIENCE, **options
    )
    assert done.returncode == 0, done.stderr
    return done


def test_the_hermes_plugin_and_its_alias_load_and_reach_the_bus(rig):
    rig.configure("[bots.alpha]").store  # noqa: B018 (which creates the database)
    plugin = rig.folder / ".hermes/plugins/crossbus/__init__.py"
    pins = {
        "home": str(rig.home.path),
        "python": sys.executable,
        "packages": str(Path(bus.__file__).parents[1]),
        "bots": {"default": "alpha"},
    }
    write(plugin, (INSTALLED / "loader.py").read_text())
    write(plugin.with_name("pins.json"), json.dumps(pins))
    write(rig.folder / "plugins/kanban_context.py", (INSTALLED / "alias.py").read_text())

    command = [sys.executable, "-S", "-c", HERMES, plugin]
    hooks, functions, id = json.loads(run(command, {"HOME": rig.folder}, cwd=rig.folder).stdout)
    assert hooks == [
        *("api_request_error", "on_session_end", "on_session_finalize", "post_approval_response"),
        *("post_llm_call", "pre_approval_request", "pre_gateway_dispatch", "pre_llm_call"),
    ]
    assert functions == [
        *("crossbot_get_history", "crossbot_respond", "crossbot_send"),
        *("kanban_status", "run_maintenance"),
    ]
    assert rig.show(id).messages[0].body == "Hello"


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_the_hook_command_makes_a_card(rig, command):
    rig.configure("").store  # noqa: B018 (which creates the database)
    event = {"session_id": "one", "hook_event_name": "UserPromptSubmit", "prompt": "Fix the login"}
    env = os.environ | rig.env | {"CROSSBUS_HOOK_SECONDS": str(PATIENCE)}
    done = run([*command, "hook", "claude"], env, cwd=rig.folder, input=json.dumps(event))
    assert done.stderr == ""
    assert rig.show("one").title == "Fix the login"


def test_each_program_still_has_hooks():
    assert {"claude", "codex", "copilot", "gemini"} <= HOOKS.keys()


@pytest.mark.parametrize("name", ["mcp", "serve"])
def test_the_commands_of_the_mcp_entry_and_the_systemd_unit_exist(rig, name):
    assert f" {name} " in rig.run(name, "--help").stdout
