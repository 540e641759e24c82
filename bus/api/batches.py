"""Claim messages and store their answers for `work`, in batches while the handler is quick."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from traceback import TracebackException
from typing import Self

from bus.base.states import Outcome
from bus.core.caller import Caller
from bus.errors import NotFound, Refused, Stale, StoreError
from bus.queue.runs import Result
from bus.work import leases
from bus.work.leases import Claim

MAX_BATCH_SIZE = 256
BATCH_TIME = 0.05  # seconds that an answer, or a claim not yet started, may be held back
RECHECK = 0.5  # the minimum seconds between checks of a job that is near its timeout
_NOT_STARTED = Result(Outcome.RELEASED, "it was claimed, and handed back unanswered")

log = logging.getLogger("bus")


class Batches:
    """The batch in hand. A thread renews the lease, enforces the timeout and ends a slow batch."""

    def __init__(self, caller: Caller, on_timeout: Callable[[Claim], None]) -> None:
        self._caller = caller
        self._on_timeout = on_timeout
        self._lock = threading.Lock()
        self._claims: deque[Claim] = deque()
        self._results: list[tuple[str, Result]] = []
        self._current: Claim | None = None
        self._size = 1
        self._fetched_at = self._renewed_at = self._timeout = self._deadline = 0.0
        self._last_error = ""
        self._busy = threading.Event()
        self._closed = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._busy.set()
        self._watcher.join()
        with self._lock:
            if self._current:
                self._claims.append(self._current)
                self._current = None
            self._flush()

    def next_needs_database(self) -> bool:
        with suppress(IndexError):
            return isinstance(self._claims[0], leases.PartialClaim)
        return False

    def next(self) -> Claim | None:
        """Start and return the next claim of the batch, or None if it is used up."""
        while True:
            with self._lock:
                claim = self._claims.popleft() if self._claims else None
                if not isinstance(claim, leases.PartialClaim):
                    return self._begin(claim)
                if isinstance(read := claim.read(self._caller), Claim):
                    return self._begin(read)
                self._results.append((claim.run, read))

    def fetch(self) -> float:
        """Store the answers so far and claim more. Return the seconds to sleep if none came."""
        with self._lock:
            if self._closed.is_set():
                return 0
            quick = time.monotonic() - self._fetched_at < BATCH_TIME / 2
            self._size = min(self._size * 4, MAX_BATCH_SIZE) if quick and self._results else 1
            try:
                claims, idle_for = self._exchange(self._size)
            except StoreError as error:
                return self._log_and_back_off(error)
            except (NotFound, Refused) as error:  # bus.toml no longer lists it as a pulling bot
                if not self._fetched_at:
                    raise
                with suppress(StoreError):
                    self._flush()
                return self._log_and_back_off(error)
            self._claims.extend(claims)
            self._last_error = ""
            self._timeout = self._caller.store.settings.bot(self._caller.actor.name).timeout
            self._fetched_at = self._renewed_at = time.monotonic()
            (self._busy.set if claims else self._busy.clear)()
            return 0 if claims else max(idle_for, 0.001)

    def finish(
        self, claim: Claim, answer: object, error: BaseException | None, settled: bool
    ) -> bool:
        """Record a handler's result. Return False if the attempt has already timed out."""
        if error is None:
            result = leases.result_of_answer(self._caller.store.settings, answer)
        else:
            log.error("The handler failed on message %d", claim.id, exc_info=error)
            result = Result(Outcome.FAILED, describe(error))
        return self._end(claim, None if settled else result)

    def release(self, claim: Claim) -> bool:
        """Put a claim and the rest of its batch back in the queue, without using an attempt."""
        in_time = self._end(claim, _NOT_STARTED)
        with self._lock, suppress(StoreError):
            self._flush()
        return in_time

    def _begin(self, claim: Claim | None) -> Claim | None:
        self._current, self._deadline = claim, time.monotonic() + self._timeout
        return claim

    def _end(self, claim: Claim, result: Result | None) -> bool:
        with self._lock:
            if self._current is not claim:
                return False
            self._current = None
            if result:
                self._results.append((claim.run, result))
            return True

    def _watch(self) -> None:
        while self._busy.wait() and not self._closed.wait(BATCH_TIME):
            try:
                with self._lock:
                    if self._current and time.monotonic() - self._fetched_at >= BATCH_TIME:
                        self._check_slow_claim(self._current)
            except Exception as error:
                self._closed.wait(self._log_and_back_off(error))

    def _check_slow_claim(self, claim: Claim) -> None:
        self._flush()
        if (now := time.monotonic()) >= self._deadline:
            if not (left := self._caller(leases.time_out, claim.run, self._timeout)):
                log.error("The handler timed out on message %d.", claim.id)
                self._current = None
                self._on_timeout(claim)
                return
            self._deadline = now + max(left, RECHECK)
        if now - self._renewed_at > claim.lease / 3:
            with suppress(Stale):
                self._caller(leases.renew, claim.run, claim.lease)
            self._renewed_at = now

    def _flush(self) -> None:
        """Store the results so far, and release the claims that were not started."""
        self._results += [(claim.run, _NOT_STARTED) for claim in self._claims]
        self._claims.clear()
        if self._results:
            self._exchange(0)

    def _exchange(self, count: int) -> tuple[list[Claim], float]:
        taken = leases.call_isolating_failures(self._caller, leases.exchange, self._results, count)
        self._results = []
        return taken

    def _log_and_back_off(self, error: Exception) -> float:
        """Log an error, unless it repeats the last. Return the seconds until the next try."""
        if (text := describe(error)) != self._last_error:
            self._last_error = text
            log.warning("%s Trying again.", text)
        return 1


def describe(error: BaseException) -> str:
    """Return an error's type and message, even if its `__str__` raises."""
    return f"{type(error).__name__}: {TracebackException(type(error), error, None)}"
