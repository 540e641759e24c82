"""The daemon's life: every way of stopping it, at every step of a run."""

import os
import random
import resource
import signal
import socket
import sys
from collections import Counter
from contextlib import closing

import pytest

from bus.admin import status
from bus.base.states import Outcome
from bus.core import hosts
from bus.queue import waiting
from bus.queue.outbox import Draft
from bus.work import control, dispatch, logs, messages, schedules
from dispatcher.agents.contract import Launch
from dispatcher.keeper.client import OwnKeeper
from dispatcher.process import Process
from dispatcher.steps import Steps
from tests.dispatcher.scripts import HOLD, bot, is_alive, pids, release
from tests.rig import Rig, eventually

SLOW = bot(
    "slow",
    f"echo $$ >>$BUS_TASK.pids; echo begun >&2; {HOLD}; echo attempt $BUS_ATTEMPT",
    "concurrency = 8\nretry_delay = 0",
)
SETTINGS = "[dispatcher]\nkill_grace = 0.3\n[web]\nenabled = false\n" + SLOW


@pytest.fixture
def rig(rig):
    return rig.configure(SETTINGS)


def running(rig):
    rig.serve()
    sent = rig.person(messages.send, "slow", "hello")
    return sent, pids(rig, sent.task)[0]


def start_by_hand(rig, job, argv):
    """Start a run's process as a daemon that then died would have."""
    with closing(OwnKeeper(rig.home)) as keeper:
        steps = Steps(rig.home, job, keeper, grace=1)
        steps.env = {"PATH": os.defpath}
        steps.start(process := Process(steps.folder), Launch(argv), rig.folder)
    return process


def finish(rig, sent):
    release(rig, sent.task)
    answer = rig.person.block(waiting.wait, sent.id, timeout=60).response
    return answer, [run.outcome for run in rig.show(sent.id).runs]


def test_a_task_outlives_the_daemon_twice_and_finishes_once(rig):
    sent, worker = running(rig)
    waiter = rig.start("wait", sent.id)
    rig.kill_daemon()
    assert not rig.person(status.status).healthy
    rig.serve()
    assert rig.kill_daemon(signal.SIGTERM) == 0
    assert "will adopt 1 running worker" in rig.log
    rig.serve()
    assert finish(rig, sent) == ("attempt 1", ["answered"])
    assert pids(rig, sent.task) == [worker]
    assert waiter.communicate()[0] == "attempt 1\n"


def test_when_daemon_and_worker_both_die_the_task_runs_again_uncharged(rig):
    sent, worker = running(rig)
    eventually(lambda: rig.person(logs.logs, sent.id).stderr.text)
    rig.kill_daemon()
    os.killpg(os.getpgid(worker), signal.SIGKILL)
    rig.serve()
    assert finish(rig, sent) == ("attempt 1", ["interrupted", "answered"])
    assert rig.person(logs.logs, sent.id, run=1).stderr.text == "begun\n"


@pytest.mark.parametrize("how", ["ctrl-c", "bus stop"])
def test_stopping_by_hand_stops_the_workers_and_requeues_them(rig, how):
    sent, worker = running(rig)
    rig.run("stop") if how == "bus stop" else rig.daemon.send_signal(signal.SIGINT)
    assert rig.daemon.wait(60) == 0
    task = rig.show(sent.id)
    assert (is_alive(worker), task.state, task.runs[0].outcome) == (False, "queued", "released")


def test_a_daemon_that_died_between_any_commit_and_its_effect_is_made_good(rig):
    """Each run is left as a daemon killed in one such window would leave it."""
    windows = [
        "claimed",
        "folder made",
        "finished",
        "rebooted",
        "cancel ordered",
        "timeout ordered",
    ]
    sent = dict(
        zip(
            windows,
            rig.person(messages.send_many, [Draft("slow", name) for name in windows]),
            strict=True,
        )
    )
    rig.system(hosts.register)
    jobs = {rig.prompt(job): job for job in rig.system(dispatch.cycle, {}, [], ["slow"]).new}
    left = {name: Process(rig.home.run_folder(job.token)) for name, job in jobs.items()}
    left["folder made"].folder.mkdir(parents=True)
    (left["folder made"].folder / "status").touch()
    for name in windows[2:]:
        argv = ["/bin/sleep", "600"] if "ordered" in name else ["/bin/echo", "from before"]
        left[name] = start_by_hand(rig, jobs[name], argv)
    assert left["finished"].wait(1) == left["rebooted"].wait(1) == 0
    (left["rebooted"].folder / "status").write_text("started 999999999 another-boot\nexit 0\n")
    rig.person(control.cancel, sent["cancel ordered"].id)
    rig.system(dispatch.request_stop, jobs["timeout ordered"].token, Outcome.TIMEOUT)

    rig.serve()
    assert [left[name].wait(1) for name in windows[4:]] == [128 + signal.SIGTERM] * 2
    rig.until(lambda: all(rig.show(sent[name].id).runs[0].outcome for name in windows[4:]))
    assert {name: finish(rig, message) for name, message in sent.items()} == {
        "claimed": ("attempt 1", ["answered"]),
        "folder made": ("attempt 1", ["answered"]),
        "finished": ("from before", ["answered"]),
        "rebooted": ("attempt 1", ["interrupted", "answered"]),
        "cancel ordered": (None, ["cancelled"]),
        "timeout ordered": ("attempt 2", ["timeout", "answered"]),
    }


def test_kills_at_random_lose_and_repeat_nothing(rig):
    rig.configure(SETTINGS + bot("quick", "echo $BUS_MESSAGE >>ran; cat", "concurrency = 4"))
    sent = rig.person(messages.send_many, [Draft("quick", str(n)) for n in range(600)])
    done = lambda: rig.person(status.status).messages["done"]  # noqa: E731
    for mark in sorted(random.Random(1).sample(range(500), 4)):
        daemon = rig.start("serve")
        rig.until(lambda mark=mark: done() > mark)
        daemon.kill()
        daemon.wait()
    rig.serve()
    rig.until(lambda: done() == len(sent))
    assert all(one.response == one.body for one in rig.person(messages.history, limit=600))
    assert Counter(map(int, (rig.home.path / "ran").read_text().split())) == Counter(
        one.id for one in sent
    )


def test_reloading_takes_good_settings_and_keeps_the_old_over_bad_ones(rig):
    sent, _ = running(rig)
    assert "already running" in rig.run("serve", status=1).stderr
    rig.configure(SETTINGS + '[bots.new]\ncommand = "cat"\n')
    assert "bus reload" in rig.run("send", "new", "hello", status=1).stderr
    rig.daemon.send_signal(signal.SIGHUP)
    eventually(lambda: "Reloaded" in rig.log)
    rig.home.config.write_text("[bots.new]\ncomand = 'cat'\n")
    assert "Did you mean 'command'" in rig.run("reload", status=1).stderr
    assert "not reloaded" in rig.run("status", status=1).stdout
    assert rig.run("ask", "new", "hello").stdout == "hello\n"
    assert finish(rig, sent) == ("attempt 1", ["answered"])


def test_systemd_hears_that_it_is_ready_alive_and_stopping(rig, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(path := str(rig.home.sockets / "notify"))
        systemd.settimeout(60)
        rig.start("serve", env={"NOTIFY_SOCKET": path, "WATCHDOG_USEC": "200000"})
        heard = Counter()
        while not heard["READY=1"] or heard["WATCHDOG=1"] < 3:
            heard.update(systemd.recv(4096).decode().splitlines())
        assert rig.home.socket.exists()
        stopping = rig.start("stop")
        while "STOPPING=1" not in systemd.recv(4096).decode():
            pass
    assert stopping.wait(60) == 0


def test_a_schedule_that_came_due_during_a_restart_fires_once(rig):
    rig.configure(SETTINGS + '[schedules.yearly]\ncron = "@yearly"\nto = "slow"\nbody = "hello"\n')
    rig.skip_ahead(-2 * 366 * 86400)
    rig.system(schedules.fire, "yearly")
    rig.skip_ahead(2 * 366 * 86400)
    rig.serve()
    pids(rig, "t1")
    rig.kill_daemon()
    rig.serve()
    assert finish(rig, rig.person(messages.history)[0]) == ("attempt 1", ["answered"])
    assert len(rig.person(messages.history)) == 1


def test_a_home_whose_path_is_too_long_for_a_socket_works(tmp_path):
    (folder := tmp_path / ("deep " * 30)).mkdir()
    rig = Rig(folder).configure('[bots.echo]\ncommand = "cat"\n')
    try:
        rig.serve()
        assert rig.run("ask", "echo", "hello").stdout == "hello\n"
        rig.run("stop")
    finally:
        rig.close()


def test_work_that_finished_while_no_daemon_ran_is_not_late(rig):
    rig.configure(SETTINGS + 'verify = "true"\ntimeout = "1h"\n')
    rig.skip_ahead(-7200)
    sent = rig.person(messages.send, "slow", "hello")
    (job,) = rig.system(dispatch.cycle, {}, [], ["slow"]).new
    rig.skip_ahead(7200)
    start_by_hand(rig, job, ["/bin/echo", "from before"]).wait(1)
    rig.serve()
    assert finish(rig, sent) == ("from before", ["answered"])


@pytest.mark.skipif(sys.platform != "linux", reason="It changes a running process's limits")
def test_runs_wait_out_a_lack_of_descriptors_uncharged(rig):
    rig.configure(SETTINGS + bot("once", "cat", "attempts = 1"))
    sent, _ = running(rig)
    limits = resource.prlimit(rig.daemon.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(rig.daemon.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    release(rig, sent.task)
    queued = rig.person(messages.send, "once", "hello")
    eventually(lambda: "Too many open files" in rig.log)
    resource.prlimit(rig.daemon.pid, resource.RLIMIT_NOFILE, limits)
    assert finish(rig, sent) == ("attempt 1", ["answered"])
    assert finish(rig, queued) == ("hello", ["answered"])
