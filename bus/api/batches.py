"""The engine of `work`: claims and answers in batches while the handler is quick."""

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

LARGEST_BATCH = 256
BATCH_TIME = 0.05  # seconds for which an answer, or a claim that is not yet begun, is held back
RECHECK = 0.5  # the least time between looks at a job that is near its timeout
_UNBEGUN = Result(Outcome.RELEASED, "it was claimed, and handed back unanswered")

log = logging.getLogger("bus")


class Batches:
    """A thread renews the lease, enforces the timeout, and breaks up a batch that turns out slow."""

    def __init__(self, caller: Caller, on_timeout: Callable[[Claim], None]) -> None:
        self._caller = caller
        self._on_timeout = on_timeout
        self._lock = threading.Lock()
        self._claims: deque[Claim] = deque()
        self._results: list[tuple[str, Result]] = []
        self._current: Claim | None = None
        self._size = 1
        self._fetched_at = self._renewed_at = self._timeout = self._due = 0.0
        self._trouble = ""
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
            self._hand_back()

    def must_read(self) -> bool:
        """Whether `next` would use the database."""
        with suppress(IndexError):
            return isinstance(self._claims[0], leases.Unread)
        return False

    def next(self) -> Claim | None:
        """From the batch in hand."""
        while True:
            with self._lock:
                claim = self._claims.popleft() if self._claims else None
                if not isinstance(claim, leases.Unread):
                    return self._begin(claim)
                if isinstance(read := claim.read(self._caller), Claim):
                    return self._begin(read)
                self._results.append((claim.run, read))

    def fetch(self) -> float:
        """Commit the answers so far and claim more. Gives the seconds to sleep, if there are none."""
        with self._lock:
            if self._closed.is_set():
                return 0
            quick = time.monotonic() - self._fetched_at < BATCH_TIME / 2
            self._size = min(self._size * 4, LARGEST_BATCH) if quick and self._results else 1
            try:
                claims, idle_for = self._exchange(self._size)
            except StoreError as error:
                return self._wait_out(error)
            except (NotFound, Refused) as error:  # bus.toml no longer has it as a bot that pulls
                if not self._fetched_at:
                    raise
                with suppress(StoreError):
                    self._hand_back()
                return self._wait_out(error)
            self._claims.extend(claims)
            self._trouble = ""
            self._timeout = self._caller.store.settings.bot(self._caller.actor.name).timeout
            self._fetched_at = self._renewed_at = time.monotonic()
            (self._busy.set if claims else self._busy.clear)()
            return 0 if claims else max(idle_for, 0.001)

    def finish(
        self, claim: Claim, answer: object, error: BaseException | None, settled: bool
    ) -> bool:
        """False if the attempt has timed out, and so this comes too late."""
        if error is None:
            result = leases.checked_answer(self._caller.store.settings, answer)
        else:
            log.error("The handler failed on message %d", claim.id, exc_info=error)
            result = Result(Outcome.FAILED, describe(error))
        return self._end(claim, None if settled else result)

    def release(self, claim: Claim) -> bool:
        """Put it back in the queue at no charge, with the rest of its batch."""
        in_time = self._end(claim, _UNBEGUN)
        with self._lock, suppress(StoreError):
            self._hand_back()
        return in_time

    def _begin(self, claim: Claim | None) -> Claim | None:
        self._current, self._due = claim, time.monotonic() + self._timeout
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
                        self._attend(self._current)
            except Exception as error:
                self._closed.wait(self._wait_out(error))

    def _attend(self, claim: Claim) -> None:
        self._hand_back()
        if (now := time.monotonic()) >= self._due:
            if not (left := self._caller(leases.time_out, claim.run, self._timeout)):
                log.error("The handler timed out on message %d.", claim.id)
                self._current = None
                self._on_timeout(claim)
                return
            self._due = now + max(left, RECHECK)
        if now - self._renewed_at > claim.lease / 3:
            with suppress(Stale):
                self._caller(leases.renew, claim.run, claim.lease)
            self._renewed_at = now

    def _hand_back(self) -> None:
        self._results += [(claim.run, _UNBEGUN) for claim in self._claims]
        self._claims.clear()
        if self._results:
            self._exchange(0)

    def _exchange(self, count: int) -> tuple[list[Claim], float]:
        taken = leases.safely(self._caller, leases.exchange, self._results, count)
        self._results = []
        return taken

    def _wait_out(self, error: Exception) -> float:
        """Report trouble, once for as long as it lasts. Gives the seconds until the next try."""
        if (trouble := describe(error)) != self._trouble:
            self._trouble = trouble
            log.warning("%s Trying again.", trouble)
        return 1


def describe(error: BaseException) -> str:
    """Even an error whose `__str__` raises."""
    return f"{type(error).__name__}: {TracebackException(type(error), error, None)}"
