"""Seeing one run through, on a thread of its own.

Each step starts its process only if the folder shows that it never started, so adopting a run
is doing the same steps again.
"""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bus import dispatch
from bus.caller import Caller
from bus.dispatch import Assignment
from bus.errors import BusError, StoreError
from bus.runs import Result
from bus.states import Outcome, Stage
from bus.times import span
from dispatcher import launching, results, workspaces
from dispatcher.agents.contract import Launch
from dispatcher.process import Process

log = logging.getLogger("bus")


class Stopped(Exception):
    """The order to stop came before the process had started."""


class Worker:
    def __init__(self, caller: Caller, job: Assignment, base_env: dict[str, str]) -> None:
        self.job = job
        self.stopping = job.stop
        self.stuck = False
        self._caller = caller
        self._home = caller.store.home
        self._settings = caller.store.settings
        self._env = launching.environment(self._home, job, base_env)
        self._process = Process(self._home.run_folder(job.token))
        self._cwd: Path | None = None
        self._starting = threading.Lock()
        # The monotonic clock stands still while a laptop sleeps, and so does the timeout.
        # A command that finished while no daemon ran is not late, and `verify` is yet to come.
        self._began = time.monotonic() - (
            job.age if job.age and not self._process.has_exited() else 0
        )
        self._kill_at: float | None = None

    def start(self, report: Callable[[str, Result], None]) -> None:
        threading.Thread(target=lambda: report(self.job.token, self._result()), daemon=True).start()

    @property
    def timeout(self) -> float:
        return (self.job.stage_settings or self.job.settings).timeout

    def is_overdue(self, waited: float) -> bool:
        return time.monotonic() - self._began - waited > self.timeout

    def floods(self) -> bool:
        return bool(results.flood(self.job, self._process, self._settings.limits))

    def stop(self, outcome: Outcome) -> None:
        """TERM, and KILL after a grace. Call it again and again until the run has ended."""
        with self._starting:
            self.stopping = self.stopping or outcome
        if self.stopping is Outcome.UNUSABLE:  # a flood, which would fill the disk meanwhile
            self._process.signal(signal.SIGKILL)
        elif self._kill_at is None and self._process.signal(signal.SIGTERM):
            self._kill_at = time.monotonic() + self._settings.dispatcher.kill_grace
        elif self._kill_at is not None and time.monotonic() > self._kill_at:
            self._process.signal(signal.SIGKILL)

    def _result(self) -> Result:
        try:
            result = self._work()
        except Stopped:
            result = self._cut_short()
        except (OSError, StoreError) as error:
            result = Result(Outcome.FAILED, f"The worker could not be run: {error}")
        except (BusError, ValueError) as error:
            result = Result(Outcome.UNUSABLE, str(error))
        except Exception as error:
            log.exception("%s could not be run", self.job.task)
            result = Result(Outcome.FAILED, f"The worker could not be run: {error!r}")
        if result.outcome is not Outcome.ANSWERED and self._process.has_survivors():
            self._outwait_survivors()
        return result

    def _work(self) -> Result:
        job, limits = self.job, self._settings.limits
        status, setback = self._step(
            lambda: launching.launch(self._home, job, self._folder(), self._env)
        )
        if job.agent:
            result = results.of_agent(job, self._process, None if setback else status, limits)
        else:
            result = setback or results.of_command(self._process, status)
        if not setback or setback.outcome is Outcome.TIMEOUT:
            setback = self._changed_repository() or setback
        if not setback and result.outcome is Outcome.ANSWERED:
            setback = self._verify()
        return replace(setback, usage=result.usage) if setback else result

    def _verify(self) -> Result | None:
        stage = self.job.stage_settings
        reads_only = self.job.stage in (Stage.REFINE, Stage.SPLIT)
        command = (stage and stage.verify) or (None if reads_only else self.job.settings.verify)
        if not command:
            return None
        self._process = Process(self._process.folder / "verify")
        status, setback = self._step(lambda: Launch(command))
        return setback or results.of_verify(self._process, status)

    def _step(self, plan: Callable[[], Launch]) -> tuple[int | None, Result | None]:
        """Gives the process's exit status, and the result if that was not left to the process."""
        process = self._process
        if not (self.job.age and process.has_started()):  # a run claimed just now has not
            launch = plan()
            argv, env = launching.resolve(launch, self._folder(), self._env)
            self._note_repository()
            with self._starting:
                if self.stopping:
                    raise Stopped
                process.start(argv, launch.stdin, self._folder(), env)
        status = process.wait(self._settings.dispatcher.kill_grace)
        if why := results.flood(self.job, process, self._settings.limits):
            for file in (process.stdout, process.stderr):
                os.truncate(file, min(file.stat().st_size, self._settings.limits.max_message_bytes))
            return status, Result(Outcome.UNUSABLE, why)
        # One that ended by itself, before any signal of ours, has the last word.
        signalled = self._kill_at is not None or self.job.stop or status is None
        return status, self._cut_short() if self.stopping and signalled else None

    def _cut_short(self) -> Result:
        why = {
            Outcome.TIMEOUT: f"The worker timed out after {span(self.timeout)}",
            Outcome.RELEASED: "The dispatcher was stopped",
            Outcome.UNUSABLE: "The worker printed too much",
        }
        outcome = self.stopping or Outcome.CANCELLED
        return Result(outcome, why.get(outcome, "It was cancelled"))

    def _folder(self) -> Path:
        if not self._cwd:
            if workspaces.wants_worktree(self.job):
                self._cwd, branch = workspaces.make_worktree(self._home, self.job)
                if str(self._cwd) != self.job.worktree:
                    self._caller(dispatch.report_worktree, self.job.task, str(self._cwd), branch)
            else:
                self._cwd = workspaces.folder(self._home, self.job)
        return self._cwd

    def _fingerprint(self) -> str:
        return workspaces.snapshot(self._home, self.job, self._folder())

    def _note_repository(self) -> None:
        if self.job.stage in (Stage.REFINE, Stage.SPLIT):
            self._process.folder.mkdir(parents=True, exist_ok=True)
            (self._process.folder / "repository").write_text(self._fingerprint())

    def _changed_repository(self) -> Result | None:
        if self.job.stage not in (Stage.REFINE, Stage.SPLIT):
            return None
        if (self._process.folder / "repository").read_text() == self._fingerprint():
            return None
        return Result(
            Outcome.UNUSABLE,
            f"The repository changed during a {self.job.stage} run, which may only read it. See "
            f"`git status` in {self._folder()}. If something else changed it, Continue; "
            "`worktree = true` keeps runs apart.",
        )

    def _outwait_survivors(self) -> None:
        """Another attempt must not overlap what is left of this one."""
        self.stuck = True
        why = "a process that its worker started has left the process group, and is still alive"
        with suppress(StoreError):
            self._caller(dispatch.report_stuck, self.job.token, why)
        self._process.has_survivors(wait=True)
