"""The commands as they are typed, against one daemon."""

import json
import os
import pty
import resource
import signal
from contextlib import closing

import pytest

from adapters.cli.monitoring import event_line
from bus.work import messages
from tests.dispatcher.scripts import HOLD, bot, release
from tests.rig import Rig, eventually

SETTINGS = (
    '[bots.count]\ncommand = ["wc", "-w"]\n[bots.echo]\ncommand = "cat"\n[bots.alice]\n[bots.bob]\n'
    + bot("broken", "echo no luck >&2; exit 1", "attempts = 1")
    + bot("slow", f"echo first; echo $$ >$BUS_TASK.pids; {HOLD}; echo second")
)


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("commands")).configure(SETTINGS)
    rig.serve()
    yield rig
    rig.close()


def test_ask_prints_just_the_answer_and_status_shows_it(rig):
    done = rig.run("ask", "count", input="one two three\n")
    assert (done.stdout.strip(), done.stderr) == ("3", "")
    report = rig.json("status")
    assert (report["healthy"], len(report["dispatchers"]), report["stuck"]) == (True, 1, [])
    assert [bot["done"] for bot in report["bots"] if bot["name"] == "count"] == [1]
    assert str(rig.home.path) in rig.run("status").stdout


def test_a_long_answer_is_whole_in_every_command(rig):
    text = "".join(f"line {number} ✓\r\n" for number in range(2000)) + "end"
    id = rig.run("send", "echo", input=text.encode()).stdout.decode().strip()
    assert rig.run("wait", id, input=b"").stdout == f"{text}\n".encode()
    assert (
        rig.json("wait", id)["response"] == rig.json("show", id)["messages"][0]["response"] == text
    )
    assert (
        rig.json("logs", id)["stdout"]
        == rig.json("history", "--bot", "echo")[0]["response"]
        == text
    )
    assert "line 1999" in rig.run("show", id).stdout


@pytest.mark.parametrize(
    ("args", "stdin", "status", "complaint"),
    [
        (["ask", "broken", "x"], b"", 1, "no luck"),
        (["ask", "alice", "x", "--timeout", "0.05s"], b"", 3, "the work goes on"),
        (["move", "t1", "done"], b"", 2, "The id comes last: bus move done t1"),
        (["note", "t1", "all well"], b"", 2, "bus note 'all well' t1"),
        (["rename", "t1", "New"], b"", 2, "bus rename New t1"),
        (["send", "ecoh", "x"], b"", 1, "Did you mean 'echo'"),
        (["send", "echo"], b"", 1, "empty"),
        (["send", "echo"], b"caf\xe9", 1, "not UTF-8 text (at byte 3)"),
        (["send", "echo", "caf\udce9"], b"", 1, "nicode"),
        (["send", "echo"], "huge", 1, "max_message_bytes"),
        (["send", "echo", "x", "--at", "whenever"], b"", 1, "not a time"),
        (["send-many"], b'{"to": "echo", "body": "x"}\nnonsense', 1, "Line 2"),
        (["wait", "t999"], b"", 1, "no task"),
        (["wait", "1", "--timeout", "soon"], b"", 2, "not a duration"),
        (["stauts"], b"", 2, "Did you mean 'status'"),
    ],
)
def test_each_kind_of_trouble_has_its_exit_status_and_its_cause(
    rig, args, stdin, status, complaint
):
    done = rig.run(*args, input=b"x" * (8 * 2**20 + 1) if stdin == "huge" else stdin, status=status)
    assert (done.stdout, complaint in done.stderr.decode()) == (b"", True), done.stderr


def test_a_bot_reads_its_own_inbox(rig):
    lines = "".join(
        json.dumps({"to": "bob", "body": body}) + "\r\n" for body in ("one", "two", "three")
    )
    one, two, three = rig.run("send-many", "--from", "alice", input=lines).stdout.split()
    assert [message["from_bot"] for message in rig.json("inbox", "--bot", "bob")] == ["alice"] * 3
    rig.run("reply", one, "--bot", "bob", input="uno\n")
    id, token, body = rig.run("claim", "--bot", "bob").stdout.split()
    rig.run("reply", id, body.upper(), "--run", token)
    rig.run("fail", rig.json("claim", "--bot", "bob")["run"], "cannot", "--final")
    assert [rig.run("wait", id).stdout for id in (one, two)] == ["uno\n", "TWO\n"]
    assert "cannot" in rig.run("wait", three, status=1).stderr
    rig.run("claim", "--bot", "bob", status=3)


def test_a_paused_message_is_cancelled_and_retried(rig):
    rig.run("pause", "echo")
    id = rig.run("send", "echo", "later").stdout.strip()
    assert "bus resume echo" in rig.run("status", "echo").stdout
    assert "bus resume echo" in rig.run("wait", id, "--timeout", "0", status=3).stderr
    rig.run("cancel", id)
    rig.run("resume", "echo")
    assert rig.run("wait", rig.run("retry", id).stdout.strip()).stdout == "later\n"


def test_tail_and_logs_follow_a_task(rig):
    rig.run("ask", "echo", "so that there is an event")
    tail = rig.start("tail", "--json", "-n", "1")
    tail.stdout.readline()
    task = rig.json("send", "slow", "hello")["task"]
    log = rig.start("logs", task, "--follow")
    assert log.stdout.readline() == "first\n"
    release(rig, task)
    assert log.stdout.read() == "second\n"
    assert [json.loads(tail.stdout.readline())["kind"] for _ in range(3)] == [
        "created",
        "started",
        "answered",
    ]


def test_an_events_time_does_not_round_up_past_its_second():
    event = {"at": 59.9997, "task": "t1", "kind": "sent", "actor": "a", "title": "", "detail": ""}
    assert event_line(event).split()[0].endswith(":59.999")


def test_on_a_terminal_a_wait_says_why_and_an_answer_cannot_take_over_the_screen(rig):
    sent = rig.person(messages.send, "alice", "hello")
    ours, theirs = pty.openpty()
    waiter = rig.start(
        "wait", sent.id, stdout=theirs, stderr=theirs, env={"TERM": "xterm", "COLUMNS": "200"}
    )
    screen = b""
    while b"alice has not read its inbox" not in screen:
        screen += os.read(ours, 4096)
    rig.person(messages.reply, sent.id, "\x1b]0;title\x07the end")
    while b"the end" not in screen:
        screen += os.read(ours, 4096)
    assert (waiter.wait(60), b"\x1b]0;" in screen) == (0, False)
    os.close(ours)
    os.close(theirs)


def test_a_silent_daemon_is_worked_around_and_doubles_nothing(rig):
    rig.daemon.send_signal(signal.SIGSTOP)
    try:
        sending, reading = rig.start("send", "echo", "despite it"), rig.start("history", "--json")
        id = sending.communicate(timeout=60)[0].strip()
        assert json.loads(reading.communicate(timeout=60)[0])
    finally:
        rig.daemon.send_signal(signal.SIGCONT)
    assert rig.run("wait", id).stdout == "despite it\n"
    assert [one["body"] for one in rig.json("history")].count("despite it") == 1


def test_with_a_daemon_nothing_heavy_is_imported(rig):
    for command in (["send", "echo", "hello"], ["status"], ["context"]):
        imported = rig.run(*command, env={"PYTHONPROFILEIMPORTTIME": "1"}, status=None).stderr
        assert not [
            name for name in ("sqlalchemy", "pydantic", "rich", "anyio") if name in imported
        ]


def test_bot_names_complete(rig):
    env = {"_BUS_COMPLETE": "bash_complete", "COMP_WORDS": "bus ask co", "COMP_CWORD": "2"}
    assert rig.run(env=env).stdout.split() == ["plain,count"]


def test_completion_prints_a_shell_script(rig):
    assert "_BUS_COMPLETE" in rig.run("completion", "zsh").stdout


def test_an_answer_that_cannot_be_written_whole_is_no_success(rig):
    id = rig.run("send", "echo", input="x" * 300_000).stdout.strip()
    with (rig.folder / "answer").open("w") as file:
        waiter = rig.start(
            "wait",
            id,
            stdout=file,
            env={"PYTHONUNBUFFERED": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        )
    assert ("too large" in waiter.communicate(timeout=60)[1], waiter.returncode) == (True, 1)


def test_status_and_the_log_say_where_the_web_board_is(rig):
    address = rig.run("open", "--print").stdout.split("/")[2]
    assert f"Web board   http://{address}" in rig.run("status", status=None).stdout
    assert f"The web board is at http://{address}" in rig.log


def test_status_says_when_a_change_awaits_a_reload(rig):
    def is_said():
        return "`bus reload` applies it" in rig.run("status", status=None).stdout

    rig.run("config", "bots.echo.attempts", "2")
    eventually(is_said)
    rig.run("reload")
    eventually(lambda: not is_said())


def test_a_no_break_space_in_a_command_is_spelt_out(tmp_path):
    with closing(Rig(tmp_path).configure('[bots.count]\ncommand = "wc\\u00a0-w"')) as rig:
        rig.serve()
        assert "wc<U+00A0>-w is missing" in rig.run("doctor", status=1).stdout
        assert "wc<U+00A0>-w was not found" in rig.run("ask", "count", "hi", status=1).stderr


def test_a_script_with_windows_line_ends_is_told_from_a_missing_one(tmp_path):
    script = tmp_path / "greet"
    script.write_bytes(b"#!/bin/sh\r\necho hello\r\n")
    script.chmod(0o755)
    with closing(Rig(tmp_path).configure(f'[bots.greet]\ncommand = ["{script}"]')) as rig:
        rig.serve()
        assert "Windows line ends" in rig.run("doctor", status=1).stdout
        assert "Windows line ends" in rig.run("ask", "greet", "hi", status=1).stderr
        script.write_bytes(b"#!/bin/sh\necho hello\n")
        assert rig.run("ask", "greet", "hi").stdout == "hello\n"
