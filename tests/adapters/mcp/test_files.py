"""What an agent's tools may attach, and where they put what they fetch."""

from pathlib import Path

import pytest

from adapters.client import Client
from adapters.mcp.tools import Tools
from bus.base.actor import Actor
from bus.errors import BusError, Forbidden, Refused
from tests.team import Team


@pytest.fixture
def project(rig):
    rig.configure("[bots.alice]\n[bots.bob]")
    (project := rig.folder / "project").mkdir()
    (project / "notes.txt").write_text("Notes")
    return project


def tools(rig, name, folder=None, **identity):
    actor = Actor(name, folder=folder and str(folder), **identity)
    return Tools(Client(actor, rig.home, rig.store), patience=1e-9)


def test_a_session_attaches_by_path_fetches_and_passes_on_by_id(rig, project):
    (elsewhere := rig.folder / "elsewhere").mkdir()
    alice, bob = tools(rig, "alice", project), tools(rig, "bob", elsewhere)
    sent = alice.send("bob", "Read it", files=["notes.txt"])
    (file,) = bob.inbox()["messages"][0]["files"]
    path = Path(bob.fetch_file(file["id"])["path"])
    assert (path.read_text(), path.is_relative_to(elsewhere)) == ("Notes", True)
    bob.reply(sent["id"], "Back", files=[file["id"]])
    assert alice.wait(str(sent["id"]))["response_files"] == [file]

    (project / ".bus-files").symlink_to(elsewhere)
    with pytest.raises(Refused, match="link"):
        alice.fetch_file(file["id"])


def test_nothing_outside_its_own_folders_is_attached(rig, project, monkeypatch):
    monkeypatch.setenv("HOME", str(rig.folder))
    (secret := rig.folder / ".secret").write_text("Secret")
    (project / "link").symlink_to(secret)
    (project / "up").symlink_to(rig.folder)
    for folder, paths in {
        project: ["../.secret", "link", "up/.secret", str(secret), "a\0", "."],
        rig.folder: [".secret", "home/bus.toml"],
        "/": [str(project / "notes.txt")],
    }.items():
        for path in paths:
            with pytest.raises(BusError):
                tools(rig, "alice", folder).send("bob", "Look", files=[path])
    assert tools(rig, "bob").inbox()["messages"] == []


def test_a_caller_over_http_names_no_path_and_is_given_text(rig, project):
    bob = tools(rig, "bob", confined=True)
    with pytest.raises(Forbidden, match="upload"):
        bob.send("alice", "Look", files=[str(project / "notes.txt")])
    tools(rig, "alice", project).send("bob", "Read it", files=["notes.txt"])
    (file,) = bob.inbox()["messages"][0]["files"]
    assert bob.fetch_file(file["id"]) == file | {"text": "Notes"}


def test_a_worker_cannot_attach_what_it_may_not_read(rig, project):
    team = Team(rig, '[bots.bob]\n[bots.lead]\nagent = "claude"\ndenied_tools = ["Read(*.txt)"]')
    team.ask("lead")
    lead = tools(rig, "lead", project, run=team.start("lead").job.token)
    with pytest.raises(Forbidden, match="denied_tools"):
        lead.send("bob", "Look", files=["notes.txt"])
