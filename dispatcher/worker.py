"""Take one run from its start to its result, on its own thread.

Each step starts its process only if that never started. So adopting a run, or continuing after the
host ran out of a resource, just repeats the steps.
"""

import errno
import logging
import shutil
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bus.base.states import Outcome
from bus.core.caller import Caller
from bus.errors import BusError, Refused, StoreError
from bus.queue import bases, delegation
from bus.queue.runs import Result
from bus.work import assignments, dispatch
from bus.work.assignments import Assignment
from dispatcher import (
    environment,
    launching,
    media_lines,
    pinning,
    results,
    run_folders,
    workspaces,
)
from dispatcher.agent_turns import AgentTurn
from dispatcher.git.commits import NotCommitted
from dispatcher.git.worktree import Worktree
from dispatcher.keeper.client import OwnKeeper
from dispatcher.process import Process
from dispatcher.steps import RunAborted, Steps
from dispatcher.warm import WarmPool

RETRY_DELAY = 0.5
MIN_FREE_BYTES = 2**20  # bytes; with less, the disk counts as full
# The host ran out of a resource, which is not the message's fault.
_SHORTAGES = {errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN}

log = logging.getLogger("bus")


class Worker:
    def __init__(
        self,
        caller: Caller,
        job: Assignment,
        keeper: OwnKeeper,
        pool: WarmPool,
        base_env: dict[str, str],
    ) -> None:
        self.stuck = False
        self._caller = caller
        self._home = caller.store.home
        self._base_env = base_env
        self._delegated = False  # `verify` and the last commit are left for a later turn
        self._shortage: str | None = None
        self._adopting = bool(job.age)  # a newly claimed run has no process to adopt
        self.steps = Steps(self._home, job, keeper, caller.store.settings.dispatcher.kill_grace)
        self._worktree = Worktree(self.steps, caller)
        self._turn = AgentTurn(caller, self.steps, pool) if job.agent else None

    def see_nudges(self, count: int) -> None:
        if self._turn:
            self._turn.see_nudges(count)

    @property
    def job(self) -> Assignment:
        return self.steps.job

    @property
    def trouble(self) -> str | None:
        """The host's problem that is blocking this run, if any."""
        return self._shortage or self.steps.current.stalled

    def is_overdue(self, waited: float) -> bool:
        return self.steps.is_overdue(waited, paused=bool(self._shortage))

    def run(self) -> Result:
        """Run to the end and return the result. Never raises, or the run would keep its slot."""
        result = None
        while True:
            try:
                result = result or self._attempt()
                if self._turn:
                    result.usage = result.usage or self._turn.usage  # of a turn that broke off
                    self._turn.release(result.outcome)
                if result.outcome is not Outcome.ANSWERED:
                    self._wait_for_survivors()
                run_folders.discard_given(self._caller, self.job)
                return replace(result, outcome=Outcome.DELEGATED) if self._delegated else result
            except Exception as error:
                if _is_shortage(error):
                    self._shortage, self._adopting = str(error), True
                    time.sleep(RETRY_DELAY)
                elif result:
                    return result
                else:
                    result = self._failure(error)

    def _failure(self, error: Exception) -> Result:
        if isinstance(error, RunAborted):
            return error.result
        if isinstance(error, BusError | ValueError):
            return Result(Outcome.UNUSABLE, str(error), unstarted=isinstance(error, Refused))
        missing = error.filename if isinstance(error, FileNotFoundError) else None
        lost_file = missing and Path(missing).is_relative_to(self._home.runs)
        if lost_file or isinstance(error, ConnectionError):
            return Result(Outcome.INTERRUPTED, f"Its folder or its keeper was lost: {error}")
        if not isinstance(error, OSError):
            log.error("%s could not be run", self.job.task, exc_info=error)
        return Result(Outcome.FAILED, f"The worker could not be run: {error}")

    def _attempt(self) -> Result:
        process = self._turn.process if self._turn else Process(self.steps.folder)
        if not (self._adopting and self._adopt(process)):
            self._start(process)
        self._shortage = None
        try:
            if self._turn:
                result = self._turn.finish()
            else:
                result = results.of_command(self.job, process, self.steps.finish(process))
        except RunAborted as aborted:
            result = aborted.result
        try:
            result = self._check(result)
            if result.outcome is Outcome.ANSWERED:
                if self._turn:  # a command may just be repeating its sender's text
                    where = self._workdir(), self.steps.env
                    result = media_lines.attach(self._caller, self.job, result, *where)
                result = run_folders.collect(self._caller, self.job, result)
                self._delegated &= result.outcome is Outcome.ANSWERED
            if self.job.schema and result.outcome is Outcome.ANSWERED:
                result.fit = self._caller(assignments.fit_of, self.job.token, result.text)
        except RunAborted as aborted:
            result = replace(aborted.result, usage=result.usage)
        failed = result.outcome in (Outcome.FAILED, Outcome.UNVERIFIED)
        if failed and shutil.disk_usage(self._home.path).free < MIN_FREE_BYTES:
            why = f"It failed while the disk was full. {result.text}"
            return Result(Outcome.INTERRUPTED, why, result.usage)
        return result

    def _adopt(self, process: Process) -> bool:
        steps = self.steps
        if not process.adopt(self._home):
            steps.finish_leftovers(has_worker=False)
            return False
        steps.finish_leftovers(has_worker=True)
        steps.current = process
        if pinned := pinning.load(self.job, process.folder):
            steps.job = pinned
        elif not self.job.settings.spawned:
            if self._turn:
                self._turn.process.end(steps.grace)
            steps.finish(process)
            why = "Its bot was removed, so its answer cannot be checked"
            raise RunAborted(Outcome.RELEASED, why)
        # A command that finished while no daemon ran is not late, and `verify` is yet to come.
        if not process.has_exited():
            steps.count_time_before_adoption()
        steps.env = environment.for_run(self._home, self.job, self._base_env)
        return True

    def _start(self, process: Process) -> None:
        job, steps = self.job, self.steps
        self._adopting = False
        steps.check_stop()
        steps.env = environment.for_run(self._home, job, self._base_env)
        if job.worktree or bases.follows_sender(job.settings, job.board):
            try:
                made = self._worktree.prepare()
            except Refused as error:  # the message's trouble, and no sign of a broken bot
                raise RunAborted(Outcome.UNUSABLE, str(error)) from None
            steps.job = job = replace(job, worktree=str(made) if made else None)
        cwd = self._workdir()
        if job.read_only:
            fingerprint = self._fingerprint()
            process.folder.mkdir(parents=True, exist_ok=True)
            (process.folder / "repository").write_text(fingerprint)
        if self._turn:
            self._turn.start(cwd)
        else:
            plan = launching.command(self._caller, job)
            steps.start(process, plan, cwd, is_worker=True)

    def _check(self, result: Result) -> Result:
        """Commit the work. Raise if a read-only run made any, or if a hook or `verify` objects."""
        job, steps, outcome = self.job, self.steps, result.outcome
        if job.read_only and outcome not in (Outcome.CANCELLED, Outcome.RELEASED):
            steps.defer_stop()
            if (steps.folder / "repository").read_text() != self._fingerprint():
                raise RunAborted(
                    Outcome.UNUSABLE,
                    f"The repository changed during a {job.stage} run, which may only read it. See "
                    f"`git status` in {self._workdir()}. If something else changed it, Continue; "
                    "`worktree = true` keeps runs apart.",
                )
        stage = job.stage_settings
        command = (stage and stage.verify) or (None if job.read_only else job.settings.verify)
        final = outcome is Outcome.ANSWERED
        if final and job.agent and (command or job.worktree):
            self._delegated = self._caller(delegation.will_resume, job.token)
            final = not self._delegated
        if job.worktree and not job.read_only and outcome is not Outcome.RELEASED:
            self._commit(result, final=final)
        if job.worktree:
            self._worktree.end_run()
        if command and final:
            run = self._worktree.run if job.worktree else steps.run
            process, status = run("verify", command, self._workdir())
            if status:
                why = results.command_failure("verify", process, status)
                raise RunAborted(Outcome.UNVERIFIED, why)
        if notices := [f"[{text}]" for text in dict.fromkeys(self._worktree.notices)]:
            return replace(result, review=True, notice=" ".join([result.notice, *notices]).strip())
        return result

    def _commit(self, result: Result, *, final: bool) -> None:
        """Commit what the worker left. Only a final answer can fail over that."""
        if self.steps.stopping:
            self.steps.defer_stop()
        try:
            self._worktree.commit(result.text if final else None)
        except NotCommitted as error:
            if final and error.fixable:
                raise RunAborted(Outcome.UNVERIFIED, str(error)) from None
            if self._delegated and error.fixable:
                with suppress(Refused, RunAborted):
                    self._worktree.checkpoint()
            if final:
                where = f"The work is in {self._worktree.root}, and is not committed"
                self._worktree.notices.append(f"{where}: {error}")
        except (Refused, RunAborted):
            if final:
                raise

    def _workdir(self) -> Path:
        return workspaces.folder(self._home, self.job)

    def _fingerprint(self) -> str:
        return workspaces.snapshot(self._home, self.job, self._workdir(), self.steps.git)

    def _wait_for_survivors(self) -> None:
        """Wait for processes that left the group, so that the next attempt cannot overlap them."""
        for process in map(Process, (self.steps.folder, self.steps.folder / "verify")):
            if process.has_survivors():
                self.stuck = True
                why = "a process that its worker started has left the process group, and is still alive"
                with suppress(StoreError):
                    self._caller(dispatch.report_stuck, self.job.token, why)
                process.has_survivors(wait=True)


def _is_shortage(error: Exception) -> bool:
    return isinstance(error, StoreError) or getattr(error, "errno", None) in _SHORTAGES
