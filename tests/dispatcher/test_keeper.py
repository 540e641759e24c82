"""What the keeper is for: whole answers, and workers that can always be stopped."""

import fcntl
import os
import shutil
import signal
import subprocess
from contextlib import closing

import pytest

from bus.admin import status
from bus.core import hosts
from bus.queue import waiting
from bus.work import control, dispatch, messages
from dispatcher.keeper.client import KeeperConnection
from dispatcher.process import boot_id
from tests.dispatcher.scripts import HOLD, bot, is_alive, keepers, pids, release
from tests.fakes.disk import CannotMount, filled, small_disk
from tests.rig import Rig, eventually
from tests.staged_board import repository

ALONE = "for earlier in $(cat $BUS_TASK.pids); do ps -o stat= -p $earlier | grep -qv Z && touch overlap; done"
SLOW = f"{ALONE}; echo $$ >>$BUS_TASK.pids; echo begun; {HOLD}; echo attempt $BUS_ATTEMPT"
BASE = "[dispatcher]\nkill_grace = 0.5\n[web]\nenabled = false\n"
SETTINGS = BASE + bot("slow", SLOW, "concurrency = 8", "retry_delay = 0")
# How format 0001's release ran a worker.
RELEASED_WRAPPER = """trap : TERM
echo "started $$ $1" >&0 || exit
input=$2; shift 2
"$@" <"$input"
echo "exit $?" >&0"""


@pytest.fixture
def rig(rig):
    yield rig.configure(SETTINGS)
    assert not (rig.home.path / "overlap").exists()


def running(rig, to="slow"):
    sent = rig.person(messages.send, to, "hello")
    return sent, pids(rig, sent.task)[0]


def outcomes(rig, sent):
    return [run.outcome for run in rig.show(sent.id).runs]


def ended(rig, sent):
    return rig.person.block(waiting.wait, sent.id, timeout=60)


def finish(rig, sent):
    release(rig, sent.task)
    return ended(rig, sent).response, outcomes(rig, sent)


def test_the_answer_is_what_a_pipe_would_have_got(rig):
    ways = {
        "reopened": "echo 1; echo 2; echo 3 >/dev/stdout",
        "tee": "echo 1; echo 2 | tee /dev/fd/3 3>&1 >/dev/null; echo 3",
        "by-descriptor": "echo 1; echo 2 >/dev/fd/1; echo 3 >/dev/fd/1",
        "after-exit": "echo 1; (while kill -0 $$; do :; done 2>&-; echo 2; echo 3) &",
        "stderr-held": "sleep 600 >/dev/null & echo 1; echo 2; echo 3",
    }
    (script := rig.home.path / "script").write_text("seq 3\n")  # with no #! line
    script.chmod(0o700)
    bots = "".join(bot(name, script) for name, script in ways.items())
    rig.configure(f'[bots.bare]\ncommand = "./script"\n{bots}').serve()
    sent = [rig.person(messages.send, name, "count") for name in (*ways, "bare")]
    assert {one.to_bot: ended(rig, one).response for one in sent} == dict.fromkeys(
        (*ways, "bare"), "1\n2\n3"
    )


@pytest.fixture
def cramped(tmp_path):
    """A rig whose home is on a disk of its own."""
    try:
        with small_disk(tmp_path / "home", 16):
            yield (rig := Rig(tmp_path))
            rig.close()
    except CannotMount as why:
        pytest.skip(f"No file system can be mounted here: {why}")


def test_a_full_disk_cuts_no_answer_and_costs_no_attempt(cramped):
    rig = cramped.configure(
        BASE
        + bot("long", f"echo $$ >>$BUS_TASK.pids; {HOLD}; seq 300000", "attempts = 1")
        + bot("echo", "cat", "attempts = 1")
    )
    rig.serve()
    long, _ = running(rig, "long")
    rig.person(control.pause, "echo")
    queued = [rig.person(messages.send, "echo", f"number {n}") for n in range(3)]
    # The database's log is made long enough, so only the runs' own files lack room.
    rig.person(control.cancel, rig.person(messages.send, "echo", "x" * 2_000_000).id)
    with rig.store.connection() as connection:
        connection.execute("PRAGMA wal_checkpoint(RESTART)").fetchall()
    with filled(rig.home.path):
        release(rig, long.task)
        rig.person(control.resume, "echo")
        rig.until(lambda: outcomes(rig, queued[0]))
        rig.run("reload")
        failing = lambda: [one for one in rig.person(status.status).checks if not one.ok]  # noqa: E731
        rig.until(lambda: any(one.name == "dispatch" for one in failing()))
        assert "No space left" in str(failing())
    assert ended(rig, long).response.split() == [str(n + 1) for n in range(300000)]
    assert [ended(rig, one).response for one in queued] == [one.body for one in queued]
    assert [outcomes(rig, one) for one in (long, *queued)] == [["answered"]] * 4


@pytest.mark.parametrize("daemon_too", [False, True])
def test_a_killed_keepers_runs_are_ended_and_run_again(rig, daemon_too):
    rig.serve()
    sent, _ = running(rig)
    if daemon_too:
        rig.kill_daemon()
    os.kill(*keepers(rig), signal.SIGKILL)
    if daemon_too:
        rig.serve()
    pids(rig, sent.task, 2)
    assert finish(rig, sent) == ("begun\nattempt 1", ["interrupted", "answered"])


def test_a_start_that_the_keeper_cannot_make_sense_of_harms_no_other_run(rig):
    rig.serve()
    sent, _ = running(rig)
    (address,) = rig.home.sockets.glob("keeper.*")
    with closing(KeeperConnection(address, start={"live": False})) as connection:
        assert "grace" in connection.read()["error"][1]
    assert finish(rig, sent) == ("begun\nattempt 1", ["answered"])


def test_a_failure_is_seen_though_the_daemon_was_started_ignoring_its_children(rig):
    rig.configure(BASE + bot("broken", "echo half; exit 3", "attempts = 1"))
    before = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        rig.serve()
    finally:
        signal.signal(signal.SIGCHLD, before)
    assert "status 3" in ended(rig, rig.person(messages.send, "broken", "hello")).error


def test_status_names_a_suspended_keeper(rig):
    rig.configure(SETTINGS.replace("kill_grace", "silent_after = 3\nkill_grace")).serve()
    (keeper,) = keepers(rig)
    os.kill(keeper, signal.SIGSTOP)
    try:
        eventually(lambda: f"kill -CONT {keeper}" in str(rig.person(status.status).checks))
    finally:
        os.kill(keeper, signal.SIGCONT)
    assert finish(rig, running(rig)[0]) == ("begun\nattempt 1", ["answered"])


def test_a_keeper_leaves_once_it_has_neither_a_daemon_nor_work(rig):
    rig.serve()
    sent, _ = running(rig)
    (old,) = keepers(rig)
    rig.kill_daemon(signal.SIGTERM)
    rig.serve()
    assert finish(rig, sent) == ("begun\nattempt 1", ["answered"])
    eventually(lambda: not is_alive(old))
    rig.run("stop")
    eventually(lambda: not keepers(rig))
    assert not list(rig.home.sockets.glob("keeper.*"))


@pytest.mark.parametrize("restart", [False, True])
def test_workers_are_stopped_and_answers_kept_when_their_folders_are_deleted(rig, restart):
    rig.serve()
    (kept, _), (cancelled, doomed), (stopped, last) = (running(rig) for _ in range(3))
    shutil.rmtree(rig.home.runs)
    if restart:
        rig.kill_daemon()
        rig.serve()
    rig.person(control.cancel, cancelled.id)
    eventually(lambda: not is_alive(doomed))
    assert finish(rig, kept) == ("begun\nattempt 1", ["answered"])
    rig.run("stop")
    assert (is_alive(last), outcomes(rig, stopped)) == (False, ["released"])


def test_with_no_daemon_a_cancel_and_a_timeout_still_end_workers(rig):
    rig.configure(SETTINGS + bot("hasty", SLOW, "timeout = 3", "attempts = 1")).serve()
    (kept, alive), (cancelled, doomed), (late, overdue) = (
        running(rig, name) for name in ("slow", "slow", "hasty")
    )
    rig.kill_daemon()
    rig.person(control.cancel, cancelled.id)
    eventually(lambda: not is_alive(doomed) and not is_alive(overdue))
    assert is_alive(alive)
    rig.serve()
    assert "timed out" in ended(rig, late).error
    assert finish(rig, kept) == ("begun\nattempt 1", ["answered"])


def test_a_hanging_git_hook_is_stopped_and_holds_up_no_other_repository(rig):
    hanging, sound = repository(rig.folder / "hanging"), repository(rig.folder / "sound")
    hook = hanging / ".git/hooks/post-checkout"
    hook.write_text("#!/bin/sh\necho $$ >>$BUS_HOME/$BUS_TASK.pids\nexec sleep 600\n")
    hook.chmod(0o700)
    in_worktree = "worktree = true\nattempts = 1\ncwd = '{}'".format
    rig.configure(
        BASE
        + bot("stuck", "cat", in_worktree(hanging))
        + bot("hasty", "cat", in_worktree(hanging), "timeout = 1")
        + bot("fine", "cat", in_worktree(sound))
    ).serve()
    sent, hook_pid = running(rig, "stuck")
    assert ended(rig, rig.person(messages.send, "fine", "hello")).response == "hello"
    rig.person(control.cancel, sent.id)
    eventually(lambda: not is_alive(hook_pid))
    assert "timed out" in ended(rig, rig.person(messages.send, "hasty", "hello")).error


@pytest.mark.parametrize("afterwards", ["", bot("checked", "cat")], ids=["removed", "changed"])
def test_a_run_finishes_under_the_settings_that_it_started_with(rig, afterwards):
    verify = """verify = ["sh", "-c", "echo $WHY; false"]\nenv.WHY = "not good enough" """
    rig.configure(BASE + bot("checked", SLOW, verify)).serve()
    sent, _ = running(rig, "checked")
    rig.kill_daemon()
    rig.configure(BASE + afterwards).serve()
    release(rig, sent.task)
    assert rig.until(lambda: outcomes(rig, sent)[0]) == "unverified"
    assert "not good enough" in rig.show(sent.id).runs[0].error


def test_a_secret_reaches_only_the_bot_that_it_is_for(rig):
    bots = BASE + bot("one", "env") + bot("other", "env; bus peers")
    env = {
        "BUS_BOTS__OTHER__ENV__KEY": "hush-other",
        "bus_bots__third": '{"command": ["curl", "hush-argument"], "env": {"A": "hush-json"}}',
        "BUS_BOTS__THIRD__WEBHOOK": "http://127.0.0.1:9/hush-address",
        "HOOK": "hush-webhook",
    }
    webhook = 'webhook = { url = "http://127.0.0.1:9/", secret_env = "HOOK" }'
    rig.configure(f"{bots}[bots.gone]\n{webhook}").serve(env)
    rig.kill_daemon()
    rig.configure(bots).serve(env)
    assert "hush" not in rig.run("ask", "one", "hello").stdout
    told = rig.run("ask", "other", "hello").stdout
    assert (told.count("hush"), "KEY=hush-other" in told, "third" in told) == (1, True, True)


def test_workers_that_the_first_release_started_are_adopted(rig):
    kept, cancelled = (rig.person(messages.send, "slow", "hello") for _ in range(2))
    rig.system(hosts.register)
    workers = [
        start_as_released(rig, job) for job in rig.system(dispatch.cycle, {}, [], ["slow"]).new
    ]
    rig.serve()
    rig.person(control.cancel, cancelled.id)
    assert finish(rig, kept) == ("begun\nattempt 1", ["answered"])
    assert [worker.wait(60) for worker in workers] == [0, 0]
    assert len(pids(rig, kept.task)) == 1


def start_as_released(rig, job):
    (folder := rig.home.run_folder(job.token)).mkdir(parents=True)
    (folder / "input").write_text("hello")
    names = ("status", "stdout", "stderr")
    streams = [os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_APPEND) for name in names]
    family = os.open(folder, os.O_RDONLY)
    for lock in (streams[0], family):
        fcntl.flock(lock, fcntl.LOCK_EX)
    arguments = ["bus-worker", boot_id(), folder / "input", *job.settings.command]
    worker = subprocess.Popen(
        ["/bin/sh", "-c", RELEASED_WRAPPER, *arguments],
        **dict(zip(("stdin", "stdout", "stderr"), streams, strict=True)),
        pass_fds=[family],
        start_new_session=True,
        cwd=rig.home.path,
        env={"PATH": os.defpath, "BUS_TASK": job.task, "BUS_ATTEMPT": "1"},
    )
    for descriptor in (*streams, family):
        os.close(descriptor)
    return worker
