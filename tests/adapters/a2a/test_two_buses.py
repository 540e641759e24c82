"""Two daemons, each with remote bots that are the other's."""

import json

import pytest

from bus.admin.status import status
from bus.board import questions
from bus.queue import waiting
from bus.work import control, messages
from bus.work.messages import Peer
from tests.rig import PATIENCE, Rig, eventually

BOTS = """
[a2a]
enabled = true

[limits]
max_hops = 5

[bots.neighbour]

[bots.echo]
description = "Says it back"
command = ["sh", "-c", 'cat; cp "$BUS_FILES"/* "$BUS_OUT" 2>/dev/null; true']

[bots.schema]
command = ["sh", "-c", 'echo "$BUS_SCHEMA"']

[bots.curious]
command = ["bus", "question", "--to", "sender", "Which city?", "--choice", "Paris"]

[bots.asker]
command = ["bus", "ask", "far_asker", "You do it"]
attempts = 1

[bots.sender]
command = ["bus", "send", "far_sender", "Your turn"]
attempts = 1
"""
REMOTE = """
[bots.far_{name}]
a2a = {{ url = "{url}/a2a/{target}", token_env = "FAR_TOKEN" }}
concurrency = {slots}
"""
FAR = {name: (name, 1) for name in ("echo", "schema", "curious", "asker", "sender")}
FAR |= {"mirror": ("far_mirror", 8), "narrow": ("far_narrow", 1)}


@pytest.fixture
def far(rig, tmp_path):
    (tmp_path / "far").mkdir()
    far = Rig(tmp_path / "far")
    pairs = (rig, far), (far, rig)
    try:
        for one, _ in pairs:
            one.configure(BOTS)
        for one, other in pairs:
            one.serve({"FAR_TOKEN": other.token("neighbour")})
        for one, other in pairs:
            url = other.url.rstrip("/")
            tables = (
                REMOTE.format(name=n, url=url, target=t, slots=s) for n, (t, s) in FAR.items()
            )
            one.configure(BOTS + "".join(tables)).run("reload")
        yield far
    finally:
        far.close()
        print(far.log)


def ask(rig, to, body="Hello", **options):
    return rig.person.block(
        waiting.wait, rig.person(messages.send, to, body, **options).id, PATIENCE
    )


def test_they_work_for_each_other(rig, far):
    (rig.folder / "map.txt").write_text("north")
    rig.run("ask", "far_echo", "See it", "--file", "map.txt", "--save", "back")
    assert (rig.folder / "back/map.txt").read_text() == "north"
    assert ask(rig, "far_echo", "And again", task="t1").response == "And again"
    assert far.person.block(waiting.wait, 2).task == "t1"
    assert ask(far, "far_echo").response == "Hello"
    eventually(lambda: Peer("far_echo", "Says it back", "a2a") in rig.person(messages.peers))
    schema = {"type": "object"}
    assert json.loads(ask(rig, "far_schema", schema=schema).response) == schema

    for city in ("Paris", None):
        sent = rig.person(messages.send, "far_curious", "Book a trip")
        (question,) = rig.until(lambda: rig.person(questions.decisions))
        assert (question.text, question.choices) == ("Which city?", ["Paris"])
        if city:
            rig.person(questions.decide, question.id, city)
            assert rig.person.block(waiting.wait, sent.id, PATIENCE).response == city
        else:
            rig.person(control.cancel, sent.id)
            far.until(lambda: not far.person(questions.decisions))


def test_a_loop_between_them_is_stopped(rig, far):
    assert "5 hops deep, on this bus and others" in ask(rig, "far_mirror").error
    # These would wait for themselves long before they ran out of hops.
    assert "a cycle in which nobody can finish" in ask(rig, "far_narrow").error
    assert "a cycle in which nobody can finish" in ask(rig, "asker").error

    # Nobody waits in this one, so only the hops can stop it.
    def alerts():
        return [alert.text for one in (rig, far) for alert in one.person(status).alerts]

    before = len(alerts())
    assert ask(rig, "sender").status == "done"
    eventually(lambda: len(alerts()) > before)
    assert sum("limits.max_hops" in text for text in alerts()) == 2
