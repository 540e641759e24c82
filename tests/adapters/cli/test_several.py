"""Fan-out and typed answers, from the command line to real workers."""

import json

import pytest

from bus.work import messages

SCHEMA = {"type": "object", "required": ["n"]}
BOTS = r"""
    [bots.echo]
    command = ["cat"]
    [bots.upper]
    command = ["tr", "a-z", "A-Z"]
    [bots.broken]
    command = ["sh", "-c", "echo No disk >&2; exit 1"]
    attempts = 1
    [bots.slow]
    [bots.learner]
    command = ["sh", "-c", '''
        grep -q "required property" && bus reply $BUS_MESSAGE "{\"n\": $BUS_SCHEMA}"; echo {}
    ''']
    retry_delay = 0
"""


@pytest.fixture
def bus(rig):
    rig.configure(BOTS).serve()
    (rig.folder / "n.json").write_text(f"\ufeff{json.dumps(SCHEMA)}\r\n")
    return rig


def endings(found):
    return [(one["to_bot"], one["response"] or one["status"]) for one in found]


def test_asking_several_prints_every_answer_whatever_fails(bus):
    done = bus.run("ask", "upper,broken,echo", "- hi", "--key", "k", status=1)
    assert done.stdout == "## upper (message 1)\n- HI\n\n## echo (message 3)\n- hi\n"
    assert "Message 2 to broken: failed. The worker exited with status 1: No disk" in done.stderr
    again = bus.json("ask", "upper,broken,echo", "- hi", "--key", "k", status=1)
    assert again == bus.json("wait", "t4", status=1)
    assert endings(bus.json("wait", 3, 1)) == [("echo", "- hi"), ("upper", "- HI")]
    assert "nobody" in bus.run("ask", "echo,nobody", "hi", status=1).stderr
    assert len(bus.person(messages.history)) == 3
    assert "no message 99" in bus.run("wait", 99, status=1).stderr


def test_any_ends_at_the_first_answer_and_a_timeout_keeps_what_came(bus):
    assert bus.run("ask", "slow,broken,upper", "hi", "--any").stdout == "HI\n"
    late = bus.run("wait", 1, 3, "--timeout", "0", status=3)
    assert (late.stdout, "`bus wait 1 3`" in late.stderr) == ("## upper (message 3)\nHI\n", True)
    found = bus.json("wait", 1, 3, "--any", "--cancel-rest")
    assert endings(found) == [("slow", "cancelled"), ("upper", "HI")]
    bus.run("wait", 1, 2, "--any", status=1)
    bus.run("ask", "echo,upper", "hi", "--cancel-rest", status=2)


def test_a_command_finds_the_schema_and_is_told_why_its_answer_failed(bus):
    learner, echo = bus.json("ask", "learner,echo", '{"n": 1}', "--schema", "n.json")
    assert (json.loads(learner["response"]), echo["response"]) == ({"n": SCHEMA}, '{"n": 1}')
    assert [run.outcome for run in bus.show(1).runs] == ["unverified", "answered"]
    assert "not JSON" in bus.run("send", "echo", "x", "--schema", "-", input="{", status=1).stderr

    id = bus.run(
        "send-many", input=json.dumps({"to": "slow", "body": "x", "schema": SCHEMA})
    ).stdout
    assert '"required": ["n"]' in bus.run("inbox", "--bot", "slow").stdout
    assert "'n' is a required" in bus.run("reply", id, "{}", "--bot", "slow", status=1).stderr
