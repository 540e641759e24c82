"""`bus wait` puts the decisions of its work to the person who waits."""

import os
import select
import signal

import pytest

from bus.board import questions
from bus.work import messages
from tests.asking import Run, command
from tests.rig import PATIENCE

BOTS = '[bots.coder]\nagent = "claude"\n[bots.helper]\nagent = "claude"'


@pytest.fixture
def terminal():
    ours, theirs = os.openpty()
    yield ours, theirs
    os.close(ours), os.close(theirs)


def read_until(fd, text):
    seen = ""
    while text not in seen:
        assert select.select([fd], [], [], PATIENCE)[0], seen
        seen += (more := os.read(fd, 65536)).decode(errors="replace")
        assert more, seen
    return seen


def test_a_terminal_prompts_for_delegated_work_too(rig, terminal):
    ours, theirs = terminal
    lead = Run(rig.configure(BOTS), "Build it")
    lead.agent(messages.send, "helper", "Test it")
    helper = Run(rig, bot="helper")
    os.write(ours, b"allow\n")  # typed too early to count
    helper.ask(request := command("make test"))
    waiter = rig.start("wait", lead.job.message_id, stdin=theirs, stdout=theirs, stderr=theirs)
    shown = read_until(ours, "and why: ")
    assert "Run: make test" in shown
    assert "covers: Bash(make test)" in shown
    assert "Always saves that in bots.helper.allowed_tools." in shown
    assert "\\x1b" not in shown  # a colour, spelt out
    os.write(ours, b"alow\n")
    assert "not one of the choices" in read_until(ours, "and why: ")
    os.write(ours, b"Deny: use pytest\n")
    rig.until(lambda: not rig.person(questions.decisions))
    assert helper.ask(request).reason.endswith("said: use pytest")

    helper.ask(command("pytest", "2"))
    read_until(ours, "and why: ")
    rig.person(questions.decide, 2, "task")
    read_until(ours, "operator: task")

    helper.agent(questions.question, "Which colour?")
    read_until(ours, "Your answer: ")
    os.write(ours, b"Teal\n")
    assert rig.until(lambda: rig.person(questions.decision, 3).answer) == "Teal"
    helper.agent(questions.question, "Anything else?")
    read_until(ours, "Your answer: ")
    rig.run("cancel", lead.job.task)
    assert waiter.wait(PATIENCE) == 1


def test_without_a_terminal_it_says_what_waits(rig):
    run = Run(rig.configure(BOTS), "Build it")
    run.ask(request := command("make test", detail="Outside the sandbox"))
    waiter = rig.start("wait", run.job.message_id)
    assert "Run: make test" in read_until(waiter.stderr.fileno(), "`bus decide 1 ANSWER`")
    assert "make test\n    Outside the sandbox\n    allow | task" in rig.run("decisions").stdout
    rig.run("decide", 1, "allow", env={"BUS_BOT": "coder", "BUS_RUN": run.job.token}, status=1)
    assert "Added Bash(make test) to bots.coder" in rig.run("decide", 1, "always").stdout
    assert run.ask(request).allowed
    run.end()
    assert waiter.communicate(timeout=PATIENCE)[0] == "Done.\n"


def test_a_wait_for_several_shows_each_and_prompts_for_any(rig, terminal):
    ours, theirs = terminal
    first, second = Run(rig.configure(BOTS), "Build it"), Run(rig, "Test it", bot="helper")
    waiter = rig.start("wait", 1, 2, stdin=theirs, stderr=theirs, env={"TERM": "xterm"})
    assert "coder on t1" in read_until(ours, "helper on t2")
    first.end()
    read_until(ours, "Waiting for 1 of 2")
    second.ask(request := command("make test"))
    read_until(ours, "and why: ")
    os.write(ours, b"allow\n")
    rig.until(lambda: not rig.person(questions.decisions))
    assert second.ask(request).allowed
    waiter.send_signal(signal.SIGINT)
    read_until(ours, "`bus wait 1 2` picks it up")
    assert waiter.wait(PATIENCE) == 130
