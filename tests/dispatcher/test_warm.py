"""Warm processes, with a scripted stand-in for the agent."""

import os
import shutil
import signal
import subprocess

import pytest

from bus.admin import maintenance, status
from bus.base.actor import Actor
from bus.board import cards
from bus.core.caller import Caller
from bus.errors import Stale
from bus.queue import waiting
from bus.work import control, dispatch, messages
from dispatcher.keeper import client
from dispatcher.process import boot_id
from tests.fakes import scripted_claude
from tests.fakes.agents import write
from tests.rig import PATIENCE, eventually


@pytest.fixture
def serve(rig):
    def serve(settings=""):
        rig.env["PATH"] = scripted_claude.install(rig.folder)
        rig.configure(f'[bots.coder]\nagent = "claude"\nattempts = 1\n{settings}').serve()

    return serve


def ask(rig, body="Hello", task=None):
    """Return the pid of the process that answered, its task, and the rest of its answer."""
    sent = rig.person(messages.send, "coder", body, task=task)
    ended = rig.person.block(waiting.wait, sent.id, PATIENCE)
    assert ended.status == "done", ended.error
    pid, _, rest = ended.response.partition(" ")
    return int(pid), sent.task, rest


def warm(rig):
    return [one.pid for host in rig.person(status.status).hosts for one in host.warm]


def processes(rig):
    return set(client.running(rig.home).values())


def outcomes(rig, task):
    return [run.outcome for run in rig.show(task).runs]


def start_blocked(rig, task):
    """Start a turn that goes on until the file `go` exists."""
    wait = f"touch {rig.folder}/began; until [ -e {rig.folder}/go ]; do sleep 0.01; done"
    sent = rig.person(messages.send, "coder", f"Wait\nrun {wait}", task=task)
    eventually((rig.folder / "began").exists)
    return sent


def test_the_oldest_goes_first_and_a_warm_process_holds_no_slot(rig, serve):
    serve("[dispatcher]\nmax_workers = 1\nmax_warm = 2")
    (first, oldest, _), (second, task, _), (third, _, _) = ask(rig), ask(rig), ask(rig)
    eventually(lambda: warm(rig) == [second, third] and processes(rig) == {second, third})
    assert f"coder for {task}" in rig.run("status").stdout
    assert ask(rig, task=task)[0] == second
    assert ask(rig, task=oldest)[0] not in (first, second, third)
    assert len({run.session for run in rig.show(oldest).runs}) == 1


@pytest.mark.parametrize("keep_warm", ["0", '"200ms"'])
def test_it_ends_after_keep_warm(rig, serve, keep_warm):
    serve(f"keep_warm = {keep_warm}")
    assert ask(rig, "Hi\nrun echo =$BUS_MESSAGE")[2].endswith("=1" if keep_warm == "0" else "=")
    eventually(lambda: not processes(rig) and not warm(rig))


def test_it_ends_when_its_bots_settings_change_and_on_a_chat(rig, serve):
    serve()
    pid, task, _ = ask(rig)
    rig.run("config", "context.events", "3")
    rig.run("reload")
    assert ask(rig, task=task)[0] == pid
    rig.run("config", "bots.coder.model", "bigger")
    rig.run("reload")
    eventually(lambda: not processes(rig))

    ask(rig, task=task)
    rig.run("chat", task)
    assert not processes(rig)
    eventually(lambda: not warm(rig))


def test_its_token_is_refused_between_turns_and_is_the_runs_during_one(rig, serve):
    serve('[bots.other]\ncommand = "cat"')
    _, task, rest = ask(rig, "Hi\nrun echo $BUS_RUN")
    itself = Caller(rig.store, Actor("coder", run=rest.split()[1]))
    for call in (lambda: itself(cards.note, "Late"), lambda: itself(messages.history)):
        with pytest.raises(Stale, match="turn has ended"):
            call()
    ask(rig, task=task)
    third = start_blocked(rig, task)
    assert itself(messages.send, "other", "Help").cause == third.id


def test_losing_it_costs_only_a_cold_start(rig, serve):
    serve()
    pid, task, _ = ask(rig)
    for victim in ("process", "keeper"):
        os.kill(pid if victim == "process" else parent(pid), signal.SIGKILL)
        pid, before = ask(rig, task=task)[0], pid
        assert pid != before
    assert outcomes(rig, task).count("answered") == 3


def parent(pid):
    return int(subprocess.check_output(["ps", "-o", "ppid=", "-p", str(pid)]))


def test_a_cancel_ends_a_process_in_a_later_turn(rig, serve):
    serve()
    _, task, _ = ask(rig)
    rig.person(control.cancel, start_blocked(rig, task).id)
    rig.until(lambda: outcomes(rig, task) == ["answered", "cancelled"])
    assert not processes(rig)


def test_a_turn_survives_the_loss_of_every_folder(rig, serve):
    serve("[maintenance]\nkeep_logs = 0")
    pid, task, _ = ask(rig)
    assert rig.person.block(maintenance.clean).logs == 0
    sent = start_blocked(rig, task)
    shutil.rmtree(rig.home.runs)
    (rig.folder / "go").touch()
    assert rig.person.block(waiting.wait, sent.id, PATIENCE).response.startswith(f"{pid} ")


def test_a_turn_that_ends_with_no_daemon_is_not_taken_again(rig, serve):
    serve()
    pid, task, _ = ask(rig)
    idle = ask(rig)[0]
    sent = start_blocked(rig, task)
    rig.kill_daemon()
    (rig.folder / "go").touch()
    rig.serve()
    assert rig.person.block(waiting.wait, sent.id, PATIENCE).response.startswith(f"{pid} ")
    assert outcomes(rig, task) == ["answered"] * 2
    assert idle not in processes(rig)


def test_a_prompt_far_larger_than_a_pipe_arrives_whole_in_each_turn(rig, serve):
    serve()
    pid, task, size = ask(rig, "é" * 3_000_000)
    again, _, later_size = ask(rig, "x" * 5_000_000, task=task)
    assert (again, int(size) // 10_000, int(later_size) // 10_000) == (pid, 300, 500)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("stdout", '{"type":"system","subtype":"init","cwd":"/","session_id":"theirs"}\n'),
        ("stdout", '{"type":"thread.started","thread_id":"theirs"}\n'),
        ("stderr", "\nsession_id: theirs\n"),
        ("session", "theirs"),
    ],
)
def test_a_run_of_the_first_release_goes_on_in_its_session(rig, serve, file, text):
    rig.configure('[bots.coder]\nagent = "claude"')
    sent = rig.person(messages.send, "coder", "Hello")
    (job,) = rig.system(dispatch.cycle, {}, (), ["coder"]).new
    files = {"stdout": "", "status": f"started {2**22 + 1} {boot_id()}\nexit 0\n", file: text}
    for name, content in files.items():
        write(rig.home.run_folder(job.token) / name, content)
    serve()
    assert rig.person.block(waiting.wait, sent.id, PATIENCE).status == "done"
    runs = [(run.outcome, run.session) for run in rig.show(sent.task).runs]
    assert runs == [("released", "theirs"), ("answered", "theirs")]


def test_a_turn_that_its_driver_cannot_follow_is_still_charged_and_fails_alone(rig, serve):
    serve()
    sent = [rig.person(messages.send, "coder", "Hello\nbabble") for _ in range(4)]
    for message in sent:
        assert rig.person.block(waiting.wait, message.id, PATIENCE).status == "failed"
        assert [run.output_tokens for run in rig.show(message.task).runs] == [1]
    ask(rig)
