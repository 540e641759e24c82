"""Adding an agent program takes three files: its descriptor, its driver and its installer."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import bus
from tests.fakes import acp_agent

DESCRIPTOR = """
PARROT = AgentProgram(
    name="parrot",
    title="Parrot",
    settings=("persona",),
    failure_signs={},
    folder_variable="PARROT_HOME",
    session_variables=("PARROT_SESSION",),
    hooks=Hooks({"Asked": "prompted", "Answered": "idle"}, answer="squawk"),
)
"""
TABLE = "PROGRAMS = {one.name: one for one in ("
DRIVER = f"""
from bus.base.agents import PARROT
from dispatcher.agents.acp_turn import AcpTurn
from dispatcher.agents.contract import Launch

def launch(turn):
    return Launch([{sys.executable!r}, {acp_agent.__file__!r}, turn.persona])

class drive(AcpTurn):
    program = PARROT
"""
INSTALLER = """
from adapters.hooks.installing import Installer
from bus.base.agents import PARROT

def _arrange(setup):
    with setup.json(setup.folder / "settings.json") as settings:
        setup.hooks(settings)

_INSTALLER = Installer(PARROT, _arrange)
install, remove = _INSTALLER.install, _INSTALLER.remove
"""


@pytest.fixture
def rig(rig):
    """Its commands run a copy of the source that has the new program."""
    copy = rig.folder / "source"
    for package in ("bus", "dispatcher", "adapters"):
        shutil.copytree(Path(bus.__file__).parents[1] / package, copy / package)
    table = copy / "bus/base/agents.py"
    table.write_text(table.read_text().replace(TABLE, f"{DESCRIPTOR}{TABLE}PARROT, "))
    (copy / "dispatcher/agents/parrot.py").write_text(DRIVER)
    (copy / "adapters/hooks/parrot.py").write_text(INSTALLER)
    rig.env |= {"PYTHONPATH": str(copy), "PARROT_HOME": str(rig.folder / "parrot")}
    return rig


def test_it_runs_as_a_bot_with_the_settings_that_it_honours(rig):
    rig.configure('[bots.polly]\nagent = "parrot"\npersona = "Squawk!"').serve()
    answer = rig.run("ask", "polly", "Hello").stdout
    assert "Squawk!" in answer
    assert "Hello" in answer
    refusal = rig.run("config", "bots.polly.model", "big", status=None).stderr
    assert "parrot has no way to honour model" in refusal


def test_its_hooks_are_installed_and_its_sessions_get_cards(rig):
    rig.configure("[bots.bob]").run("install", "parrot")
    settings = json.loads((rig.folder / "parrot/settings.json").read_text())
    assert set(settings["hooks"]) == {"Asked", "Answered"}

    for event in ("Asked", "Answered"):
        payload = {"hook_event_name": event, "session_id": "s1", "prompt": "Hi", "squawk": "Bye"}
        rig.run("hook", "parrot", input=json.dumps(payload), env={"CROSSBUS_HOOK_SECONDS": "60"})
    card = rig.show("s1")
    assert (card.title, card.column, card.last_message) == ("Hi", "Needs review", "Bye")

    sent = rig.json("send", "bob", "Hello", env={"PARROT_SESSION": "s1"})
    assert sent["from_bot"] == card.assignee
