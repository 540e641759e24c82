"""The loop of `Bus.work`. The caller's thread fills the first slot, and new threads the others."""

import logging
import re
import threading
import time
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

from bus.api import interrupts
from bus.api.batches import BATCH_TIME, Batches
from bus.api.endings import describe
from bus.api.jobs import BaseJob, current_job
from bus.work.leases import Claim

# How sqlite3, asyncio, greenlet and signal say that something belongs to another thread.
_WRONG_THREAD = re.compile(r"\b(same|different|main|loop in) thread\b")

log = logging.getLogger("bus")


class HandlerLoop:
    """The thread that holds `_first_slot` takes its messages. A timeout releases that lock.

    If the caller's thread is stuck, a spare takes its messages, and `work` cannot return until
    the handler does. A handler that needs its own thread, as for a sqlite3 connection, fails on
    the spare, so the messages then wait without using an attempt.
    """

    def __init__(
        self,
        batches: Batches,
        job: Callable[[Claim], BaseJob],
        handler: Callable[[Any], object],
        stop: threading.Event,
    ) -> None:
        self._batches = batches
        self._job = job
        self._handler = handler
        self._stop = stop
        self._context = copy_context()
        self._first_slot = threading.Lock()
        self._spare_must_stop = False
        self._interruptible = interrupts.enable()
        self._others: set[threading.Thread] = set()
        self._failure: BaseException | None = None
        self._is_over = False

    def run(self) -> None:
        with self._batches:
            try:
                for _ in range(self._batches.concurrency - 1):
                    self._fill_another_slot()
                self._first_slot.acquire()
                while not self._serve(self._on_first_timeout):
                    self._spare_must_stop = True
                    self._first_slot.acquire()
                    self._spare_must_stop = False
                while self._others:  # not joined, as one that times out is left behind
                    time.sleep(BATCH_TIME / 5)
            finally:
                self._is_over = True
        if self._failure:
            raise self._failure

    def _serve(self, on_timeout: Callable[[Claim], None], *, spare: bool = False) -> bool:
        """Handle messages until told to stop. Return False if a timeout took the slot away."""

        def stopped() -> bool:
            return self._is_over or self._stop.is_set() or (spare and self._spare_must_stop)

        batches = self._batches
        while not stopped():
            if not (claim := batches.next(on_timeout)):
                batches.store()
                if not batches.claims:
                    batches.wait(stopped)
                continue
            job, answer, error = self._job(claim), None, None
            try:
                outer = current_job.set(job)
                try:
                    answer = self._handler(job)
                finally:
                    current_job.reset(outer)
            except BaseException as raised:
                if not (spare or isinstance(raised, Exception | interrupts.TimedOut)):
                    raise
                error = raised
            if spare and error is not None and _WRONG_THREAD.search(describe(error)):
                log.error("Messages wait for the handler's own thread. %s", describe(error))
                return batches.release(claim)
            if not batches.finish(job, answer, error):
                return False
        return True

    def _fill_another_slot(self) -> None:
        def serve() -> None:
            try:
                self._serve(on_timeout)
            except BaseException as error:  # such as SystemExit, which ends `work` on any thread
                if thread in self._others:
                    self._failure, self._is_over = error, True
            finally:
                self._others.discard(thread)

        def on_timeout(_: Claim) -> None:
            self._fill_another_slot()
            self._others.discard(thread)

        thread = threading.Thread(target=self._context.copy().run, args=[serve], daemon=True)
        self._others.add(thread)
        thread.start()

    def _on_first_timeout(self, claim: Claim) -> None:
        self._first_slot.release()
        if self._interruptible:
            interrupts.interrupt(claim)
        spare = threading.Timer(
            interrupts.GRACE if self._interruptible else 0, self._serve_as_spare
        )
        spare.daemon = True
        spare.start()

    def _serve_as_spare(self) -> None:
        if self._spare_must_stop or not self._first_slot.acquire(blocking=False):
            return
        try:
            if not self._serve(self._on_first_timeout, spare=True):
                return
        except Exception:
            log.exception("The thread that stood in for a stuck handler has failed")
        self._first_slot.release()
