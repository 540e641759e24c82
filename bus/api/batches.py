"""Claim messages and store their answers for `work`, in batches while the handler is quick."""

import logging
import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from time import monotonic
from typing import Self

from bus.api import endings
from bus.api.jobs import BaseJob
from bus.api.links import Link
from bus.base.states import Outcome
from bus.errors import Forbidden, Invalid, NotFound, Refused, Stale, StoreError, TooLarge
from bus.work import leases, pulling
from bus.work.leases import Claim
from bus.work.pulling import Ending

BATCH_TIME = 0.05  # seconds that an answer, or a claim with no free slot, may be held back
START_TIME = 1.0  # and a claim that has one
RECHECK = 0.5  # the minimum seconds between checks of a job that is near its timeout
RETRY_AFTER = 1.0

log = logging.getLogger("bus")


@dataclass(slots=True)
class _Running:
    claim: Claim
    on_timeout: Callable[[Claim], None]
    started_at: float
    renewed_at: float
    deadline: float


class _Whenever(threading.Event):
    """An event that is set while a condition holds, for an alarm to poll."""

    def __init__(self, condition: Callable[[], bool]) -> None:
        self.is_set = condition  # type: ignore[method-assign]


class Batches:
    """The claims in hand, which `concurrency` threads or tasks share.

    A thread of its own renews the leases, enforces the timeout and ends a slow batch.
    """

    def __init__(self, link: Link, concurrency: int | None) -> None:
        self._bot = link.bot
        self.concurrency = self._bot.concurrency if concurrency is None else concurrency
        if not isinstance(self.concurrency, int) or self.concurrency < 1:
            raise Invalid("concurrency is a whole number, 1 or more.")
        self.claims: deque[Claim] = deque()  # not yet started
        self.endings: list[Ending] = []  # not yet stored
        self._running: dict[str, _Running] = {}
        self._state = threading.Lock()  # for those three. An event loop takes it, so it is brief.
        self._calling = threading.Lock()
        self._sleeping = threading.Lock()  # so that a new message wakes only one free slot
        self._patient_link, self._link = link, link.within(0)
        self._size, self._spent = 1, 0.0
        self._fetched_at = self._idle_until = 0.0
        self._lost_key = self._last_error = ""
        self._busy = threading.Event()
        self._closed = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        self._alarm = self._resources.enter_context(self._link.work_alarm())
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Store the answers so far, and hand back every message that has none."""
        with self._state:
            self._closed.set()
            self._busy.set()
        self._watcher.join()
        with self._sleeping, self._resources, self._calling:
            with self._state:
                self.claims.extend(job.claim for job in self._running.values())
                self._running.clear()
            if any(ending.outcome is not Outcome.RELEASED for ending in self.endings):
                self._link = self._patient_link
                self._flush()
            else:
                with suppress(StoreError):  # their leases lapse, so no work is lost
                    self._flush()

    def next(self, on_timeout: Callable[[Claim], None]) -> Claim | None:
        """Start and return the next claim, or None if the batch is used up. It does not block."""
        with self._state:
            if not self.claims or self._closed.is_set():
                return None
            claim, now = self.claims.popleft(), monotonic()
            deadline = now + self._bot.timeout
            self._running[claim.run] = _Running(claim, on_timeout, now, now, deadline)
            return claim

    def finish(self, job: BaseJob, answer: object, error: BaseException | None) -> bool:
        """Record a handler's result. Return False if the attempt has already timed out."""
        if error is not None:
            log.error("The handler failed on message %d", job.id, exc_info=error)
        ending = None if job.settled else endings.of(job, answer, error, self._bot)
        return self._end(job._claim, ending)

    def release(self, claim: Claim) -> bool:
        """Put a claim and the rest of its batch back in the queue, without using an attempt."""
        in_time = self._end(claim, endings.released(claim))
        with self._calling, suppress(StoreError):
            self._flush()
        return in_time

    def store(self) -> None:
        """Store the answers so far, and claim more in the same commit."""
        with self._calling:
            if self.endings:
                self._fetch()

    def wait(self, stopped: Callable[[], bool] = bool) -> None:
        """Block until there is a claim to start."""
        over = _Whenever(lambda: bool(self.claims) or self._closed.is_set() or stopped())
        with self._sleeping:
            while not over.is_set():
                if (idle_for := self._idle_until - monotonic()) <= 0:
                    with self._calling:
                        self._fetch()
                elif self._last_error:
                    self._closed.wait(BATCH_TIME)
                else:
                    self._alarm.sleep(idle_for, over)
                    self._idle_until = 0

    def _end(self, claim: Claim, ending: Ending | None) -> bool:
        with self._state:
            if not (job := self._running.pop(claim.run, None)):
                return False
            self._spent += monotonic() - job.started_at
            if ending:
                self.endings.append(ending)
            return True

    def _fetch(self) -> None:
        if self.claims or self._closed.is_set():
            return None
        quick = self.endings and self._spent < BATCH_TIME / 2
        self._size = min(self._size * 4, pulling.MAX_BATCH_SIZE) if quick else 1
        self._spent = 0
        try:
            batch = self._exchange(max(self._size, self.concurrency - len(self._running)))
        except Forbidden:  # the token has been revoked
            raise
        except StoreError as error:
            return self._back_off(error)
        except (NotFound, Refused) as error:  # bus.toml no longer lists it as a pulling bot
            if not self._fetched_at:
                raise
            with suppress(StoreError):
                self._flush()
            return self._back_off(error)
        self._bot, self._last_error, self._fetched_at = batch.bot, "", monotonic()
        self._idle_until = 0 if batch.claims else self._fetched_at + max(batch.idle_for, 0.001)
        with self._state:
            self.claims.extend(batch.claims)
            busy = self.claims or self._running or self.endings or self._closed.is_set()
            (self._busy.set if busy else self._busy.clear)()
        return None

    def _flush(self, *, release: bool = True) -> None:
        """Store the answers so far, and release the claims that were not started."""
        if release:
            with self._state:
                self.endings += map(endings.released, self.claims)
                self.claims.clear()
        if self.endings or self._lost_key:
            self._exchange(0)

    def _exchange(self, count: int) -> pulling.Batch:
        """Store the endings, in as many calls as their size takes. The last call claims."""
        most = None
        while True:
            some = endings.one_call_of(waiting := self.endings[:])[:most]
            is_last, again = len(some) == len(waiting), bool(self._lost_key)
            key = self._lost_key = self._lost_key or os.urandom(4).hex()
            wanted = count if is_last else 0
            try:
                batch = self._link.block(pulling.claim_batch, some, wanted, key, again)
            except TooLarge as error:  # send fewer, and fail an answer that is too large by itself
                if len(some) > 1:
                    most = len(some) // 2
                elif some and some[0].text != str(error):
                    self.endings[0] = Ending(some[0].run, Outcome.UNUSABLE, str(error))
                else:
                    raise
                continue
            self._lost_key = ""
            with self._state:
                del self.endings[: len(some)]
            if is_last:
                return batch

    def _watch(self) -> None:
        while self._busy.wait() and not self._closed.wait(BATCH_TIME):
            try:
                with self._calling:
                    if (age := monotonic() - self._fetched_at) >= BATCH_TIME:
                        is_full = len(self._running) >= self.concurrency
                        self._flush(release=is_full or age >= START_TIME)
                with self._state:
                    running = list(self._running.values())
                for job in running:
                    self._check(job)
            except Exception as error:
                self._back_off(error)
                self._closed.wait(RETRY_AFTER)

    def _check(self, job: _Running) -> None:
        claim, left = job.claim, 0.0
        if (now := monotonic()) >= job.deadline:
            with suppress(Stale):
                left = self._link(pulling.time_out, claim.run)
            if not left:
                if self._end(claim, None):
                    log.error("The handler timed out on message %d.", claim.id)
                    job.on_timeout(claim)
                return
            job.deadline = now + max(left, RECHECK)
        if now - job.renewed_at > claim.lease / 3:
            with suppress(Stale):
                self._link(leases.renew, claim.run, claim.lease)
            job.renewed_at = now

    def _back_off(self, error: Exception) -> None:
        """Put off the next try, and log the error unless it repeats the last."""
        self._idle_until = monotonic() + RETRY_AFTER
        if (text := endings.describe(error)) != self._last_error:
            self._last_error = text
            log.warning("%s Trying again.", text)
