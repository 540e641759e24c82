"""The dispatch loop, which claims work, records results and enforces timeouts."""

import logging
import select
import socket
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import partial
from queue import SimpleQueue

from bus.admin import checks
from bus.base import processes
from bus.base.states import Outcome, Topic
from bus.base.text import one_line
from bus.core import hosts
from bus.core.caller import Caller
from bus.core.hosts import WarmProcess
from bus.errors import StoreError
from bus.queue.runs import Result
from bus.store.engine import Store
from bus.store.models import RunRow
from bus.store.transaction import Tx
from bus.work import dispatch, logs
from bus.work.assignments import Assignment
from bus.work.dispatch import CycleResult
from dispatcher import environment
from dispatcher.keeper.client import OwnKeeper
from dispatcher.keeper.threads import ThreadPool
from dispatcher.process import kill_all
from dispatcher.remote import RemoteCalls, RemoteWorker
from dispatcher.steps import Steps
from dispatcher.warm import WarmPool
from dispatcher.worker import Worker

CHECK_INTERVAL = 0.1  # seconds between checks on running workers, which do not touch the database
WARM_CHECK_INTERVAL = 1.0
RETRY_DELAY = 1.0

log = logging.getLogger("bus")


class DispatchLoop:
    def __init__(self, store: Store) -> None:
        self.workers: dict[str, Worker | RemoteWorker] = {}
        self.remote_calls = RemoteCalls(self.reconfigure)
        self.keeper = OwnKeeper(store.home)
        self._warm = WarmPool(store.settings)
        self._listed: list[WarmProcess] = []  # as the database has them
        self._trouble: str | None = None
        self.looped_at = time.monotonic()
        self._store = store
        self._threads = ThreadPool()
        self._caller = Caller(store)
        self._runs: Mapping[str, RunRow] = {}
        self._finished: SimpleQueue[tuple[str, Result]] = SimpleQueue()
        self._results: dict[str, Result] = {}
        self._started_at: dict[str, float] = {}
        self._cycle_at = self._check_at = 0.0
        self._stopping = self._draining = False
        self._wake_reader, self._wake_writer = socket.socketpair()
        for end in (self._wake_reader, self._wake_writer):
            end.setblocking(False)
        environment.install_shim(store.home)
        self.reconfigure()

    @property
    def trouble(self) -> str | None:
        """The problem that keeps work from starting or finishing on this host, if any."""
        if (pid := self.keeper.pid) and processes.is_suspended(pid):
            return f"The keeper, process {pid}, is suspended. Resume it with `kill -CONT {pid}`."
        held_up = (worker.trouble for worker in list(self.workers.values()))
        return self._trouble or next(filter(None, held_up), None)

    def reconfigure(self) -> None:
        self._env = environment.inherited(self._store.home, self._store.settings)
        self._warm.settings = self._store.settings
        self.check_bots()
        self.wake()

    def check_bots(self) -> None:
        """Serve the bots that can run here. A single host tries all, and so reports why not."""
        store = self._store
        found = checks.bot_checks(store.settings, store.home.path, self._env["PATH"])
        served = {name: one for name, one in found.items() if one.ok or hosts.is_single_host(store)}
        remote = store.settings.remote_bots if self.remote_calls.make else ()
        self.served, self.bot_checks = frozenset((*served, *remote)), list(served.values())

    def wake(self) -> None:
        with suppress(OSError):
            self._wake_writer.send(b"!")

    def shut_down(self, *, stop_workers: bool) -> None:
        self._draining = self._draining or stop_workers
        self._stopping = True
        self.wake()

    def prepare(self) -> None:
        """Start the keeper, and kill workers whose runs are no longer live in the database."""
        home = self._store.home
        kill_all(home, keep=[*map(home.run_folder, self._caller(dispatch.live_tokens))])
        self.keeper.ensure_running()

    def run(self) -> None:
        with (
            closing(self._store.backend.listen(Topic.WORK)) as listener,
            closing(self.keeper),
            closing(self._warm),
            self._wake_reader,
            self._wake_writer,
        ):
            poller = select.poll()
            poller.register(listener, select.POLLIN)
            poller.register(self._wake_reader, select.POLLIN)
            while True:
                self.looped_at = now = time.monotonic()
                stopping = self._stopping
                self._warm.prune()
                warm = self._warm.listed()
                if now >= self._cycle_at or (warm != self._listed and not self._trouble):
                    self._run_cycle(warm)
                if now >= self._check_at:
                    self._check_workers()
                busy = any(not worker.stuck for worker in self.workers.values())
                if stopping and not (self._draining and busy and not self.trouble):
                    return
                rest = WARM_CHECK_INTERVAL if self._warm else 60
                until = min(self._cycle_at, self._check_at if self.workers else now + rest)
                if poller.poll(max(0, until - time.monotonic()) * 1000):
                    listener.drain()
                    with suppress(BlockingIOError):
                        self._wake_reader.recv(4096)
                    self._cycle_at = 0

    def _worker_for(self, job: Assignment) -> Worker | RemoteWorker:
        if not job.settings.a2a:
            return Worker(self._caller, job, self.keeper, self._warm, self._env)
        grace = self._store.settings.dispatcher.kill_grace
        return RemoteWorker(Steps(self._store.home, job, self.keeper, grace), self.remote_calls)

    def _run(self, worker: Worker | RemoteWorker) -> None:
        self._finished.put((worker.job.token, worker.run()))
        self.wake()

    def _run_cycle(self, warm: list[WarmProcess]) -> None:
        while not self._finished.empty():
            token, self._results[token] = self._finished.get()
        try:
            work = self._caller(self._cycle, warm)
            self._listed = warm
            self._runs, self._cycle_at = work.live, time.monotonic() + work.idle_for
            self._forget_results()
            for job in work.new:
                worker = self._worker_for(job)
                self._threads.run(partial(self._run, worker))
                self.workers[job.token] = worker
                self._started_at[job.bot] = time.monotonic()
            for token, run in work.live.items():
                self.workers[token].see_nudges(run.nudges)
        except Exception as error:
            # Results are kept, and a run with no worker is given out again, so nothing is lost.
            if str(error) != self._trouble:
                log.error("%s Trying again.", error, exc_info=not isinstance(error, StoreError))
            self._trouble, self._cycle_at = (
                str(error) or repr(error),
                time.monotonic() + RETRY_DELAY,
            )
        else:
            self._trouble = None

    def _cycle(self, tx: Tx, warm: list[WarmProcess]) -> CycleResult:
        if warm != self._listed:
            hosts.list_warm(tx, warm)
        for token in self._results:
            logs.share(tx, token)
        served = () if self._stopping else self.served
        return dispatch.cycle(tx, self._results, self.workers, served, self._started_at)

    def _forget_results(self) -> None:
        for token, result in self._results.items():
            job = self.workers.pop(token).job
            why = "" if result.outcome is Outcome.ANSWERED else f": {one_line(result.text, 200)}"
            log.info("%s %s, attempt %d, %s%s", job.task, job.bot, job.attempt, result.outcome, why)
        self._results.clear()

    def _check_workers(self) -> None:
        self._check_at = time.monotonic() + CHECK_INTERVAL
        for token, worker in self.workers.items():
            run, steps = self._runs.get(token), worker.steps
            if not run:  # it was reassigned, so its result would be refused
                steps.stop(Outcome.CANCELLED)
            elif outcome := steps.stopping or run.stop:
                steps.stop(Outcome(outcome))
            elif self._draining:
                self._request_stop(token, Outcome.RELEASED)
            elif worker.is_overdue(run.waited) and not run.waiting_since:
                self._request_stop(token, Outcome.TIMEOUT)

    def _request_stop(self, token: str, outcome: Outcome) -> None:
        if not self._trouble:
            with suppress(StoreError):
                self._caller(dispatch.request_stop, token, outcome)
                self.workers[token].steps.stop(outcome)
