"""The thread that claims this host's merges, and enforces their timeouts and cancellations."""

import logging
import select
import shutil
import threading
import time
from contextlib import closing

from bus.base.states import MergeState, Outcome, Topic
from bus.core import hosts
from bus.core.caller import Caller
from bus.errors import StoreError
from bus.store.engine import Store
from bus.work import merge_jobs
from bus.work.merge_jobs import Claimed, Job
from dispatcher import environment
from dispatcher.git.watching import Watch
from dispatcher.keeper.client import OwnKeeper
from dispatcher.merge_worker import MergeWorker
from dispatcher.steps import Steps

CHECK_INTERVAL = 0.2  # seconds between checks on jobs and obstacles, which use no git or database
RETRY_DELAY = 1.0

log = logging.getLogger("bus")


class MergeQueue:
    def __init__(self, store: Store, keeper: OwnKeeper) -> None:
        self._store, self._keeper = store, keeper
        self._caller = Caller(store)
        self._workers: dict[str, MergeWorker] = {}
        self._blocked: dict[int, Watch] = {}  # by task; a restart tries each again
        self._wanted: set[str] = set()
        self._stopping = False

    def start(self) -> None:
        threading.Thread(target=self._run, daemon=True).start()

    def shut_down(self, *, stop_workers: bool) -> None:
        """Start nothing more. The next daemon starts each unfinished job over."""
        self._stopping = True
        for worker in list(self._workers.values()) if stop_workers else ():
            if not worker.moving:
                worker.steps.stop(Outcome.RELEASED)

    def _run(self) -> None:
        with closing(self._store.backend.listen(Topic.MERGE)) as listener:
            poller = select.poll()
            poller.register(listener, select.POLLIN)
            claim_at = 0.0
            while not self._stopping:
                for task, watch in list(self._blocked.items()):
                    if watch.has_changed():
                        del self._blocked[task]
                        claim_at = 0
                if time.monotonic() >= claim_at:
                    claim_at = time.monotonic() + self._claim()
                self._check_workers()
                busy = self._workers or self._blocked
                rest = CHECK_INTERVAL if busy else max(0, claim_at - time.monotonic())
                if poller.poll(rest * 1000):
                    listener.drain()
                    claim_at = 0

    def _claim(self) -> float:
        """Start what can start. Return the seconds until the next try, if nothing wakes it."""
        try:
            if self._caller(merge_jobs.is_idle):
                claimed = Claimed()
                self._blocked.clear()
            else:
                claimed = self._caller(merge_jobs.claim, [*self._workers], [*self._blocked])
            self._wanted = claimed.wanted
            for job in claimed.new:
                self._start(job)
        except Exception as error:
            log.error("%s Trying again.", error, exc_info=not isinstance(error, StoreError))
            return RETRY_DELAY
        return min(claimed.again_in, hosts.heartbeat_interval(self._store.settings))

    def _start(self, job: Job) -> None:
        home, settings = self._store.home, self._store.settings
        steps = Steps(home, job.run, self._keeper, settings.dispatcher.kill_grace)
        steps.env = environment.for_run(home, job.run, environment.inherited(home, settings))
        worker = self._workers[job.run.token] = MergeWorker(self._caller, job, steps)
        threading.Thread(target=self._work, args=[worker], daemon=True).start()

    def _work(self, worker: MergeWorker) -> None:
        job = worker.job
        try:
            report = worker.run()
            if report.state is MergeState.WAITING and worker.obstacle:
                self._blocked[job.row.id] = worker.obstacle
            if not self._stopping:
                self._caller(merge_jobs.finish, job, report)
                shutil.rmtree(worker.steps.folder, ignore_errors=True)
                log.info("%s merge, %s: %s", job.run.task, report.state, report.why.split("\n")[0])
        except Exception as error:  # it is claimed again, and starts over
            log.error("%s Trying again.", error, exc_info=not isinstance(error, StoreError))
            time.sleep(RETRY_DELAY)
        finally:
            del self._workers[job.run.token]

    def _check_workers(self) -> None:
        for token, worker in list(self._workers.items()):
            if worker.steps.is_overdue(0, paused=False):
                worker.steps.stop(Outcome.TIMEOUT)
            elif not worker.moving and (token not in self._wanted or worker.job.run.stop):
                worker.steps.stop(Outcome.CANCELLED)
