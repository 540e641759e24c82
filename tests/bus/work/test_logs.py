"""What an agent says and does can be watched, in its log and on its card."""

import json
from contextlib import closing
from random import Random

import pytest

from bus.admin.status import status
from bus.base.states import Outcome
from bus.errors import NotFound
from bus.work import logs, messages
from tests.bus.privacy import ANN, SETTINGS, World
from tests.rig import Rig


@pytest.fixture
def world(rig):
    return World(rig)


@pytest.fixture
def turn(rig, world):
    return world.start(rig.person(messages.send, "lead", "Build it").task)


def line(kind, text):
    return json.dumps({"at": 1, "kind": kind, "text": text}) + "\n"


def write(turn, *texts, file="transcript"):
    (folder := turn.store.home.run_folder(turn.actor.run)).mkdir(parents=True, exist_ok=True)
    with (folder / file).open("a") as stream:
        stream.writelines(texts)


def test_the_log_is_readable_and_control_codes_are_inert(rig, turn):
    write(turn, '{"type": "assistant"}\n', file="stdout")
    assert rig.run("logs", "t1").stdout == '{"type": "assistant"}\n'  # an earlier release's run
    write(
        turn,
        line("text", "I will "),
        line("text", "look\x1b[2J\ud800"),
        line("tool", "Bash: seq 20"),
        line("result", "\n".join(map(str, range(20)))),
        line("error", "No\nluck"),
        line("text", "Done"),
    )
    numbers = "".join(f"  {number}\n" for number in range(8))
    assert rig.run("logs", "t1").stdout == (
        f"I will look\\x1b[2J?\n▸ Bash: seq 20\n{numbers}  [12 more lines]\n✗ No\n  luck\nDone\n"
    )
    assert rig.run("logs", "t1", "--raw").stdout == '{"type": "assistant"}\n'
    assert rig.json("logs", "t1")["transcript"][-1] == {"at": 1, "kind": "text", "text": "Done"}


def test_following_a_message_passes_through_its_attempts_and_ends_with_it(rig, world, turn):
    rig.person(messages.send, "lead", "A follow-up that nobody starts", task="t1")
    write(turn, line("tool", "Read: a"))
    follower = rig.start("logs", 1, "--follow")
    assert follower.stdout.readline() == "▸ Read: a\n"
    world.finish(turn, "Killed", Outcome.INTERRUPTED)
    write(again := world.start("t1"), line("text", "Built"))
    world.finish(again, "Built")
    assert follower.stdout.read() == "Built\n"
    assert "run 2 of lead" in follower.stderr.read()


@pytest.mark.parametrize("seed", range(5))
def test_each_entry_is_read_once_however_writes_and_reads_are_cut(rig, turn, seed, monkeypatch):
    monkeypatch.setattr(logs, "MAX_CHUNK", 150)
    chance, texts, offset = Random(seed), [], 0
    written = [f"é{number}" * chance.randint(1, 60) for number in range(30)]
    left = "".join(line("tool", text) for text in written)
    while left or len(texts) < len(written):
        write(turn, left[: (cut := chance.randint(0, 900))])
        left = left[cut:]
        found = rig.person(logs.logs, "t1", transcript_at=offset).transcript
        texts, offset = texts + [entry.text for entry in found.entries], found.next
    assert texts == written


def test_the_card_shows_the_step_until_the_run_ends(rig, world, turn):
    assert rig.show("t1").step is None
    write(
        turn, line("text", "x" * logs.STEP_TAIL), line("tool", "Bash: make"), line("result", "ok")
    )
    for command in (["show", "t1"], ["board", "--all"], ["status"]):
        assert "Bash: make" in rig.run(*command, status=None).stdout
    write(turn, line("text", "It built.\nNow the "), line("text", "tests"), '{"at": 1, "ki')
    assert rig.show("t1").step == "Now the tests"
    world.finish(turn, "Built")
    assert rig.show("t1").step is None


def test_a_private_run_is_not_watched_from_outside(rig, world):
    write(world.start(world.write(ANN, "lead", "Hello")), line("tool", "Read: zebra"))
    rig.person(messages.send, "puller", "Have a look", task="t1")
    outsider = rig.agent("puller")
    assert "zebra" in str(rig.person(status))
    assert "zebra" not in str(outsider(status))
    with pytest.raises(NotFound, match="no log"):
        outsider(logs.logs, "t1", transcript_at=0)


@pytest.mark.postgres_only
def test_another_host_sees_the_end_of_the_transcript_and_the_step(rig, turn, tmp_path):
    write(turn, line("text", "x" * logs.SHARED_TAIL), line("tool", "Bash: make"))
    rig.system(logs.share, turn.actor.run)
    with closing(Rig(tmp_path / "other", rig.database_url).configure(SETTINGS)) as other:
        gap, tool = other.person(logs.logs, "t1", transcript_at=0).transcript.entries
        assert "can be read only on" in gap.text
        assert tool.text == other.show("t1").step == "Bash: make"
