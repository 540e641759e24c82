"""Run the processes of one run in sequence: git, `setup`, the worker, and `verify`.

All go through the keeper, so a timeout or a cancellation stops whichever is running.
"""

import os
import shutil
import signal
import threading
import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from weakref import WeakValueDictionary

from bus.base import run_git
from bus.base.git import project_root
from bus.base.home import Home
from bus.base.states import Outcome
from bus.base.times import countdown, format_duration
from bus.queue.runs import Result
from bus.work.assignments import Assignment
from dispatcher import launching, pinning, results
from dispatcher.agents.contract import Launch
from dispatcher.keeper import client
from dispatcher.keeper.client import OwnKeeper
from dispatcher.live_process import LiveProcess
from dispatcher.process import INPUT, Process

CLEANUP_TIME = 10  # seconds that a stopped run still has to check and commit its work

_LOCKS: "WeakValueDictionary[Hashable, threading.RLock]" = WeakValueDictionary()
_LOCKS_GUARD = threading.Lock()


class RunAborted(Exception):
    """Raised to end a run early, with a result."""

    def __init__(self, outcome: Outcome, why: str) -> None:
        self.result = Result(outcome, why)


class Steps:
    """One run's processes. Only `stop` and `is_overdue` are called from the dispatch thread."""

    def __init__(self, home: Home, job: Assignment, keeper: OwnKeeper, grace: float) -> None:
        self.job = job
        self.env: dict[str, str] = {}
        self.stopping = job.stop
        self.folder = home.run_folder(job.token)
        self.current = Process(self.folder)
        self._home = home
        self._keeper = keeper
        self.grace = grace
        self._deferred_until = 0.0
        # The monotonic clock stands still while a laptop sleeps, and so does the timeout.
        self._elapsed, self._ticked_at = 0.0, time.monotonic()

    def is_overdue(self, waited: float, *, paused: bool) -> bool:
        """Advance the run's clock, unless the host is blocking it, and test it for a timeout."""
        now = time.monotonic()
        if not paused and not self.current.stalled:
            self._elapsed += now - self._ticked_at
        self._ticked_at = now
        return self._elapsed - waited > self.job.timeout

    def count_time_before_adoption(self) -> None:
        self._elapsed = max(self._elapsed, self.job.age)

    def stop(self, outcome: Outcome) -> None:
        """Stop the current process. Call it repeatedly until the run has ended."""
        self.stopping = self.stopping or outcome
        if time.monotonic() > self._deferred_until:
            self.current.stop(self.grace)

    def defer_stop(self) -> None:
        """Let a few more short steps run, even if the run has been told to stop."""
        self._deferred_until = time.monotonic() + CLEANUP_TIME

    def start(self, process: Process, plan: Launch, cwd: Path, *, is_worker: bool = False) -> None:
        argv, env = launching.resolve(plan, cwd, self.env)
        self._start(process, is_worker=is_worker, argv=argv, cwd=str(cwd), env=env)

    def take_over(self, process: LiveProcess) -> None:
        """Make the warm process that `process` names this run's worker."""
        self._start(process, is_worker=True)

    def _start(self, process: Process, *, is_worker: bool, **command: object) -> None:
        self.check_stop()
        self.current = process
        if not is_worker:
            process.folder.mkdir(parents=True, exist_ok=True)
        process.start(
            self._keeper,
            token=self.job.token,
            stdin=str(process.folder / INPUT) if is_worker else os.devnull,
            settings=pinning.dump(self.job) if is_worker else "",
            limits=[limit + 1 for _, limit in self._limits(process).values()],
            grace=self.grace,
            timeout=self.job.timeout - self._elapsed,
            **command,
        )

    def finish(self, process: Process) -> int:
        """Wait for a process and return its exit status. Raise `RunAborted` if it was stopped."""
        self.current = process
        status = process.wait(self.grace)
        if why := results.overflow(process, self._limits(process)):
            raise RunAborted(Outcome.UNUSABLE, why)
        # A process that succeeded before we signalled it keeps its result.
        if process.was_stopped or self.job.stop or status != 0:
            self.check_stop(even_if_deferred=process.was_stopped)
        if status is None:
            raise RunAborted(Outcome.INTERRUPTED, "The worker was interrupted before it finished")
        return status

    def git(self, cwd: Path, *args: str, hooks: bool = False, timeout: float | None = None) -> str:
        process = Process(self.folder / f"git-{os.urandom(4).hex()}")
        plan = Launch(run_git.command(cwd, *args, hooks=hooks), run_git.ENVIRONMENT)
        # git fails if another run is halfway through adding a worktree.
        lists_worktrees = args[0] in ("branch", "worktree", "checkout")
        with self.lock(project_root(cwd)) if lists_worktrees else nullcontext():
            self.start(process, plan, self._home.path)
            with _killed_after(timeout, process) if timeout else nullcontext():
                status = self.finish(process)
        output = process.stdout.read_bytes(), results.tail(process.stderr)
        shutil.rmtree(process.folder, ignore_errors=True)
        return run_git.output(cwd, args, status, *output)

    def run(self, name: str, command: Sequence[str], cwd: Path) -> tuple[Process, int]:
        """Run a user's command, unless this run has started it already. Return its exit status."""
        process = Process(self.folder / name)
        if not process.adopt(self._home):
            self.start(process, Launch(command), cwd)
        return process, self.finish(process)

    def finish_leftovers(self, *, has_worker: bool) -> None:
        """Wait for an earlier daemon's steps. With a worker, `verify` is left for `run` to adopt."""
        live = [one for one in client.running(self._home) if one.parent == self.folder]
        kept = {*self.folder.glob("setup-*")}  # so that it runs once
        for folder in {*live, *kept, *self.folder.glob("git-*"), self.folder / "verify"}:
            process = Process(folder)
            if not (has_worker and folder.name == "verify") and process.adopt(self._home):
                self.current = process
                process.wait(self.grace)
                if folder not in kept:
                    shutil.rmtree(folder, ignore_errors=True)

    def _limits(self, process: Process) -> dict[str, tuple[str, int]]:
        answers = process.folder == self.folder and not self.job.agent  # an agent's stdout is a log
        return results.output_limits(self.job, answers=answers)

    def check_stop(self, *, even_if_deferred: bool = False) -> None:
        """Raise if the run has been told to stop."""
        if self.stopping and (even_if_deferred or time.monotonic() > self._deferred_until):
            why = {
                Outcome.TIMEOUT: f"The worker timed out after {format_duration(self.job.timeout)}",
                Outcome.RELEASED: "The dispatcher was stopped",
                Outcome.UNUSABLE: "The worker printed too much",
            }
            raise RunAborted(self.stopping, why.get(self.stopping, "It was cancelled"))

    @contextmanager
    def lock(self, name: Hashable) -> Iterator[None]:
        """Take turns with this daemon's other runs at a worktree or a repository."""
        with _LOCKS_GUARD:
            lock = _LOCKS.setdefault(name, threading.RLock())
        while not lock.acquire(timeout=0.1):
            self.check_stop()
        try:
            yield
        finally:
            lock.release()


@contextmanager
def _killed_after(seconds: float, process: Process) -> Iterator[None]:
    left = countdown(seconds)
    (timer := threading.Timer(seconds, process.signal, [signal.SIGKILL])).start()
    try:
        yield
    except RunAborted as aborted:
        if aborted.result.outcome is Outcome.INTERRUPTED and left() <= 0:
            raise run_git.TooSlow(f"git took over {seconds:g} s.") from None
        raise
    finally:
        timer.cancel()
