"""The loop of `Bus.work`. Handlers run on the caller's thread, or a spare while that is stuck."""

import logging
import re
import threading
from collections.abc import Callable

from bus.api import interrupts
from bus.api.batches import Batches, describe
from bus.api.common import BaseJob, current_job
from bus.base.states import Topic
from bus.core.caller import Alarm, Caller
from bus.work.leases import Claim

# How sqlite3, asyncio, greenlet and signal say that something belongs to another thread.
_WRONG_THREAD = re.compile(r"\b(same|different|main|loop in) thread\b")

log = logging.getLogger("bus")


class HandlerLoop:
    """The thread that holds `_serving` takes the messages. A timeout releases that lock."""

    def __init__(
        self,
        caller: Caller,
        job: Callable[[Caller, Claim], BaseJob],
        handler: Callable[..., object],
        stop: threading.Event,
    ) -> None:
        self._caller = caller
        self._job = job
        self._handler = handler
        self._stop = stop
        self._batches = Batches(caller, self._on_timeout)
        self._serving = threading.Lock()
        self._spare_must_stop = threading.Event()
        self._interruptible = interrupts.enable()

    def run(self) -> None:
        with self._batches:
            try:
                self._serving.acquire()
                while not self._serve(until=self._stop):
                    self._spare_must_stop.set()
                    self._serving.acquire()
                    self._spare_must_stop.clear()
            finally:
                self._spare_must_stop.set()

    def _serve(self, until: threading.Event) -> bool:
        """Handle messages. Return False if this thread lost `_serving` to a timeout."""
        batches, spare = self._batches, until is self._spare_must_stop
        with Alarm(self._caller.store, Topic.WORK) as alarm:
            while not (until.is_set() or self._stop.is_set()):
                if not (claim := batches.next()):
                    if idle_for := batches.fetch():
                        alarm.sleep(idle_for, unless=until)
                    continue
                job, answer, error = self._job(self._caller, claim), None, None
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
                if not batches.finish(claim, answer, error, job.settled):
                    return False
        return True

    def _on_timeout(self, claim: Claim) -> None:
        self._serving.release()
        if self._interruptible:
            interrupts.interrupt(claim)
        spare = threading.Timer(
            interrupts.GRACE if self._interruptible else 0, self._serve_as_spare
        )
        spare.daemon = True
        spare.start()

    def _serve_as_spare(self) -> None:
        if self._spare_must_stop.is_set() or not self._serving.acquire(blocking=False):
            return
        try:
            if not self._serve(until=self._spare_must_stop):
                return
        except Exception:
            log.exception("The thread that stood in for a stuck handler has failed")
        self._serving.release()
