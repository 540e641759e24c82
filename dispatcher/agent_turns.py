"""Run an agent's turn, on a new process or a warm one, and keep it in touch with the bus."""

import json
import socket
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bus.base import transcript
from bus.base.files import inode
from bus.base.permissions import PermissionRequest, Verdict
from bus.base.states import Outcome
from bus.core import agent_sessions
from bus.core.agent_sessions import Usage
from bus.core.caller import Caller
from bus.queue.runs import Result
from bus.work import files, permissions, steering
from dispatcher import environment, launching, results, run_folders
from dispatcher.agents import AGENTS
from dispatcher.agents.events import Ended
from dispatcher.live_process import LiveProcess
from dispatcher.process import INPUT
from dispatcher.steps import RunAborted, Steps
from dispatcher.talk import CALLS, Talk
from dispatcher.warm import Warm, WarmPool

OPENING = "turn"  # the file with what a turn's driver was made from


class AgentTurn:
    """Only `see_nudges` is called from the dispatch thread."""

    def __init__(self, caller: Caller, steps: Steps, pool: WarmPool) -> None:
        self.process = LiveProcess(steps.folder)
        self._caller = caller
        self._steps = steps
        self._pool = pool
        self._nudges = 0
        self._is_new = False
        self._wake_writer: socket.socket | None = None
        self._talk: Talk | None = None

    def see_nudges(self, count: int) -> None:
        """Wake the turn if its run has been nudged again."""
        before, self._nudges = self._nudges, count
        if count != before and (writer := self._wake_writer):
            with suppress(OSError):
                writer.send(b"!")

    def start(self, cwd: Path) -> None:
        steps, job, folder = self._steps, self._steps.job, self._steps.folder
        self._is_new = True
        prompt = launching.agent_prompt(self._caller, job)
        for name in (CALLS, INPUT, transcript.FILE):
            (folder / name).write_bytes(b"")
        warm = self._pool.take(job, self._setup(cwd))
        try:
            opening = {"prompt": prompt, "cwd": str(cwd), "memo": warm.memo if warm else {}}
            (folder / OPENING).write_text(json.dumps(opening))
            if warm:
                self._caller(agent_sessions.take_over, job.token, warm.job.token)
                self.process.warm = warm.process
                steps.take_over(self.process)
            else:
                turn = launching.turn(self._caller.store.home, job, prompt, folder, cwd, steps.env)
                plan = AGENTS[str(job.agent)].launch(turn)
                env = environment.lasting(job) | dict(plan.env)
                steps.start(self.process, replace(plan, env=env), cwd, is_worker=True)
        except BaseException:
            if warm:
                self._pool.put(warm, keep=False)
            raise

    def finish(self) -> Result:
        """Follow the turn to its end. The process may live on, until `release`."""
        steps = self._steps
        if not (steps.folder / CALLS).exists() and self.process.stdout.exists():
            steps.finish(self.process)
            return results.of_earlier_release(self.process)
        with self._open() as talk:
            return results.of_agent(steps.job, talk, self._follow(talk))

    @property
    def usage(self) -> Usage | None:
        """Its session, and what it has used so far."""
        return results.usage_of(self._talk) if self._talk else None

    def release(self, outcome: Outcome) -> None:
        """Keep the process for a follow-up if all went well, or else end it."""
        talk, process = self._talk, self.process
        if outcome is Outcome.ANSWERED and talk and talk.ended and not process.was_stopped:
            setup = self._setup(talk.driver.turn.cwd)
            warm = Warm(process, self._steps.job, setup, talk.session, talk.driver.memo)
            self._pool.put(warm, keep=talk.ended.reusable)
        else:
            process.end(self._steps.grace)

    def _open(self) -> Talk:
        steps, job, home = self._steps, self._steps.job, self._caller.store.home
        opening = json.loads((steps.folder / OPENING).read_text())
        prompt, cwd = opening["prompt"], Path(opening["cwd"])
        turn = launching.turn(home, job, prompt, self.process.origin, cwd, steps.env)
        self._talk = Talk(AGENTS[str(job.agent)].drive(turn, opening["memo"]), steps.folder)
        return self._talk

    def _follow(self, talk: Talk) -> Ended:
        steps, process = self._steps, self.process
        self._converse(talk)
        if not talk.ended:
            process.wait(steps.grace)
            talk.read()
        if not (ended := talk.ended):
            status = steps.finish(process)
            if process.origin != process.folder and not talk.offset:
                raise RunAborted(Outcome.RELEASED, "Its warm process had ended")
            return talk.exited(status, results.tail(process.stderr))
        talk.mark()
        talk.dropped |= talk.requests
        self._settle_dropped(talk)
        if ended.outcome != "answered" or process.was_stopped or steps.job.stop:
            steps.check_stop()
        return ended

    def _converse(self, talk: Talk) -> None:
        """Pass messages both ways, until the turn has ended or the process has."""
        wake_reader, self._wake_writer = map(talk.enter_context, socket.socketpair())
        self._wake_writer.setblocking(False)
        wake_reader.setblocking(False)
        if not self.process.stdout.exists():  # it died before it could be taken over
            self.process.stdout.touch()
        talk.replay()
        due: dict[str, float] = {}  # when each request that waits for a person lapses
        # An adopted turn looks for news first, as a message may have joined just before the break.
        seen, self._is_new = 0 if self._is_new else -1, False
        while not talk.ended:
            if self._nudges != seen:
                seen = self._nudges
                due.clear()
                self._join_messages(talk)
            talk.read()
            if talk.ended:
                return
            self._settle_dropped(talk)
            due = self._settle_requests(talk, due)
            timeout = min(due.values()) - time.monotonic() if due else None
            if talk.ended or not self.process.await_output(talk.bytes_read, timeout, wake_reader):
                return
            with suppress(BlockingIOError):
                wake_reader.recv(4096)

    def _join_messages(self, talk: Talk) -> None:
        joined = self._caller(steering.take, self._steps.job.token, can_join=talk.driver.can_steer)
        for id in sorted(joined.keys() - talk.told):
            given = dict.fromkeys(self._caller(files.files, id).files)
            talk.steer(id, joined[id] + run_folders.add(self._caller, self._steps.job, given))

    def _settle_requests(self, talk: Talk, due: dict[str, float]) -> dict[str, float]:
        """Answer the requests that have a verdict, and return when to ask about the others."""
        waiting = {id: at for id, at in due.items() if at > time.monotonic()}
        while not talk.ended and (
            id := next((id for id in talk.requests if id not in waiting), "")
        ):
            if isinstance(found := self._ask(talk.requests[id]), Verdict):
                talk.answer(id, *found)
                continue
            waiting[id] = time.monotonic() + found.seconds
            if id not in talk.referred:
                talk.refer(id)
        return waiting

    def _settle_dropped(self, talk: Talk) -> None:
        """Leave with a person what the program has given up on, as a later allow still counts."""
        for id, request in talk.dropped.items():
            if id not in talk.referred:  # it asked and gave up while no daemon ran
                if isinstance(self._ask(request), Verdict):
                    talk.denied.append(request)
                    continue
                talk.refer(id)
            self._caller(permissions.give_up, self._steps.job, request)
        talk.dropped.clear()

    def _ask(self, request: PermissionRequest) -> Verdict | permissions.Pending:
        return self._caller(permissions.ask, self._steps.job, request)

    def _setup(self, cwd: Path) -> object:
        job = self._steps.job
        env = self._steps.env | {"BUS_RUN": "", "BUS_MESSAGE": "", "BUS_KEY": ""}
        return job.settings, job.stage_settings, cwd, inode(cwd), env  # it may have been made anew
