"""The waiter as a process, started by the command that `bus install claude` writes."""

import json
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from adapters.hooks import claude
from bus.base import processes
from bus.work import messages
from tests.adapters.hooks.test_hook import event, hook
from tests.adapters.hooks.test_installing import user as user
from tests.rig import PATIENCE, eventually


@pytest.fixture
def start(rig, user):
    """Open a session, and give a function that starts a waiter for it."""
    rig.configure()
    claude.install(rig.home.path)
    hook(rig, "SessionStart")
    _, group = json.loads((user / ".claude/settings.json").read_text())["hooks"]["Stop"]

    def start(**env):
        waiter = subprocess.Popen(
            group["hooks"][0]["command"],
            shell=True,
            env=os.environ | {"CLAUDE_CODE_SESSION_ATTENDED": "1"} | env,
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        stack.enter_context(waiter)
        with waiter.stdin:
            waiter.stdin.write(event("Stop"))
        return waiter

    with ExitStack() as stack:
        yield start
        hook(rig, "SessionEnd")


def waiting(rig):
    """The pid of the process that holds the waiters' lock, once one does."""
    if not processes.PROC.exists():
        pytest.skip("it reads /proc")
    lock = rig.home.path / "sessions/waiters.lock"
    inode = f":{eventually(lambda: lock.exists() and lock.stat().st_ino)} "
    locks = Path("/proc/locks")
    line = eventually(lambda: [one for one in locks.read_text().split("\n") if inode in one])[0]
    return int(line.split()[4])


def test_one_small_waiter_outlasts_daemons_and_wakes_the_session(rig, start):
    first = start()
    pid = waiting(rig)
    assert start().wait(PATIENCE) == 0
    rig.serve()
    rig.kill_daemon()
    rig.person(messages.send, rig.show("one").handle, "Hello")
    assert "sqlite" not in Path(f"/proc/{pid}/maps").read_text()
    rig.serve()
    assert first.wait(PATIENCE) == 2
    prompt = first.stderr.read()
    assert "operator, a person, sent you message 1" in prompt
    assert "Hello" in hook(rig, "UserPromptSubmit", prompt=prompt).stdout


def test_a_waiter_ends_with_its_session_even_if_that_ended_first(rig, start):
    waiter = start()
    waiting(rig)
    hook(rig, "SessionEnd")
    assert (waiter.wait(PATIENCE), waiter.stderr.read()) == (0, "")
    assert start().wait(PATIENCE) == 0


@pytest.mark.parametrize(
    "env", [{"CLAUDE_CODE_SESSION_ATTENDED": "0"}, {"BUS_RUN": "1-x"}, {"BB_THREAD_ID": "thr"}]
)
def test_a_run_that_nobody_attends_does_not_wait(start, env):
    assert start(**env).wait(PATIENCE) == 0


def test_doctor_says_when_installing_again_would_bring_waking(rig, user):
    def advice():
        checks = rig.json("doctor")["checks"]
        return [check["name"] for check in checks if "wake an idle" in check["detail"]]

    rig.configure().run("install", "claude")
    rig.run("install", "copilot")
    assert advice() == []
    file = user / ".claude/settings.json"
    settings = json.loads(file.read_text())
    for name in claude.WAITER_EVENTS:
        settings["hooks"][name].pop()
    file.write_text(json.dumps(settings))
    (user / ".copilot/extensions/crossbus/extension.mjs").unlink()
    assert advice() == ["claude", "copilot"]
    rig.run("install", "claude")
    rig.run("install", "copilot", "--remove")
    assert advice() == []
