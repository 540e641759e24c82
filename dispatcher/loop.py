"""The thread that claims work, hands in results, and keeps workers within their limits."""

import logging
import select
import socket
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from queue import SimpleQueue

from bus import checks, dispatch, logs
from bus.caller import Caller
from bus.dispatch import Orders
from bus.errors import StoreError
from bus.hosts import Check
from bus.runs import Result
from bus.states import Outcome, Topic
from bus.store.engine import Store
from bus.store.sql import Row
from bus.store.transaction import Tx
from bus.text import one_line
from dispatcher import launching
from dispatcher.worker import Worker

PATROL = 0.1  # seconds between looks at running workers, none of which touches the database
RETRY = 1.0

log = logging.getLogger("bus")


class Dispatcher:
    def __init__(self, store: Store) -> None:
        self.workers: dict[str, Worker] = {}
        self.trouble: str | None = None
        self.looped_at = time.monotonic()
        self._store = store
        self._caller = Caller(store)
        self._runs: Mapping[str, Row] = {}
        self._finished: SimpleQueue[tuple[str, Result]] = SimpleQueue()
        self._results: dict[str, Result] = {}
        self._started_at: dict[str, float] = {}
        self._turn_at = self._patrol_at = 0.0
        self._leaving = self._draining = False
        self._bell, self._rope = socket.socketpair()
        for end in (self._bell, self._rope):
            end.setblocking(False)
        self.reconfigure()

    def reconfigure(self) -> None:
        self._env = launching.inherited(self._store.home, self._store.settings)
        self.check_bots()
        self.wake()

    def check_bots(self) -> list[Check]:
        """Among several hosts, each serves what it can run. A lone one tries, and so says why not."""
        store = self._store
        found = checks.bot_checks(store.settings, store.home.path, self._env["PATH"])
        self.served = [
            name for name, check in found.items() if check.ok or not store.backend.shared
        ]
        return [found[name] for name in self.served]

    def wake(self) -> None:
        with suppress(OSError):
            self._rope.send(b"!")

    def leave(self, *, stop_workers: bool) -> None:
        self._draining = self._draining or stop_workers
        self._leaving = True
        self.wake()

    def run(self) -> None:
        with closing(self._store.backend.listen(Topic.WORK)) as listener, self._bell, self._rope:
            poller = select.poll()
            poller.register(listener, select.POLLIN)
            poller.register(self._bell, select.POLLIN)
            while True:
                self.looped_at = now = time.monotonic()
                leaving = self._leaving
                if now >= self._turn_at:
                    self._take_turn()
                if now >= self._patrol_at:
                    self._patrol()
                busy = any(not worker.stuck for worker in self.workers.values())
                if leaving and not (self._draining and busy and not self.trouble):
                    return
                until = min(self._turn_at, self._patrol_at if self.workers else now + 60)
                if poller.poll(max(0, until - time.monotonic()) * 1000):
                    listener.drain()
                    with suppress(BlockingIOError):
                        self._bell.recv(4096)
                    self._turn_at = 0

    def _report(self, token: str, result: Result) -> None:
        self._finished.put((token, result))
        self.wake()

    def _take_turn(self) -> None:
        while not self._finished.empty():
            token, self._results[token] = self._finished.get()
        served = (
            []
            if self._leaving
            else sorted(self.served, key=lambda bot: self._started_at.get(bot, 0))
        )
        try:
            orders = self._caller(self._turn, served)
        except Exception as error:
            # The results are kept, and their folders too, so trying again loses nothing.
            if str(error) != self.trouble:
                log.error("%s Trying again.", error, exc_info=not isinstance(error, StoreError))
            self.trouble, self._turn_at = str(error), time.monotonic() + RETRY
            return
        self.trouble, self._runs = None, orders.live
        self._turn_at = time.monotonic() + orders.idle_for
        for job in orders.new:
            worker = self.workers[job.token] = Worker(self._caller, job, self._env)
            self._started_at[job.bot] = time.monotonic()
            worker.start(self._report)
        for token, result in self._results.items():
            job = self.workers.pop(token).job
            why = "" if result.outcome is Outcome.ANSWERED else f": {one_line(result.text, 200)}"
            log.info("%s %s, attempt %d, %s%s", job.task, job.bot, job.attempt, result.outcome, why)
        self._results.clear()

    def _turn(self, tx: Tx, served: list[str]) -> Orders:
        for token in self._results if tx.backend.shared else ():
            logs.share(tx, token)
        return dispatch.turn(tx, self._results, self.workers, served)

    def _patrol(self) -> None:
        self._patrol_at = time.monotonic() + PATROL
        for token, worker in self.workers.items():
            run = self._runs.get(token)
            if not run:  # it was handed on, so its result would be refused
                worker.stop(Outcome.CANCELLED)
            elif outcome := worker.stopping or run.stop:
                worker.stop(Outcome(outcome))
            elif worker.floods():
                self._order_stop(token, Outcome.UNUSABLE)
                worker.stop(Outcome.UNUSABLE)  # even if that could not be recorded
            elif self._draining:
                self._order_stop(token, Outcome.RELEASED)
            elif not run.waiting_since and worker.is_overdue(run.waited):
                self._order_stop(token, Outcome.TIMEOUT)

    def _order_stop(self, token: str, outcome: Outcome) -> None:
        if not self.trouble:
            with suppress(StoreError):
                self._caller(dispatch.order_stop, token, outcome)
                self.workers[token].stop(outcome)
