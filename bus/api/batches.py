"""The engine of `work`: claims and answers in batches while the handler is quick."""

import logging
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Self

from bus import leases
from bus.caller import Caller
from bus.errors import Stale, StoreError
from bus.leases import Claim
from bus.runs import Result
from bus.states import Outcome

LARGEST_BATCH = 256
BATCH_TIME = 0.05  # seconds for which an answer, or a claim that is not yet begun, is held back

log = logging.getLogger("bus")


class Batches:
    """A keeper thread renews the lease, and breaks up a batch that turns out to be slow."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._lock = threading.Lock()
        self._claims: deque[Claim] = deque()
        self._results: list[tuple[str, Result]] = []
        self._current: Claim | None = None
        self._size = 1
        self._fetched_at = self._renewed_at = 0.0
        self._busy = threading.Event()
        self._closed = threading.Event()
        self._keeper = threading.Thread(target=self._keep, daemon=True)

    def __enter__(self) -> Self:
        self._keeper.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._busy.set()
        self._keeper.join()
        if self._current:
            self._claims.append(self._current)
        self._hand_back()

    def next(self) -> Claim | None:
        """From the batch in hand."""
        with self._lock:
            self._current = self._claims.popleft() if self._claims else None
            return self._current

    def fetch(self) -> float:
        """Commit the answers so far and claim more. Gives the seconds to sleep, if there are none."""
        with self._lock:
            quick = time.monotonic() - self._fetched_at < BATCH_TIME / 2
            self._size = min(self._size * 4, LARGEST_BATCH) if quick and self._results else 1
            try:
                claims, idle_for = self._caller(leases.exchange, self._results, self._size)
            except StoreError as error:
                log.warning("%s Trying again.", error)
                return 1
            self._results = []
            self._claims.extend(claims)
            self._fetched_at = self._renewed_at = time.monotonic()
            (self._busy.set if claims else self._busy.clear)()
            return 0 if claims else max(idle_for, 0.001)

    def finish(self, claim: Claim, answer: object, error: Exception | None, settled: bool) -> None:
        if error:
            log.error("The handler failed on message %d", claim.id, exc_info=error)
            result = Result(Outcome.FAILED, f"{type(error).__name__}: {error}")
        else:
            result = leases.checked_answer(self._caller.store.settings, answer)
        with self._lock:
            self._current = None
            if not settled:
                self._results.append((claim.run, result))

    def _keep(self) -> None:
        while self._busy.wait() and not self._closed.wait(BATCH_TIME):
            with self._lock, suppress(StoreError, Stale):
                now = time.monotonic()
                if not self._current or now - self._fetched_at < BATCH_TIME:
                    continue
                self._hand_back()
                if now - self._renewed_at > self._current.lease / 3:
                    self._renewed_at = now
                    self._caller(leases.renew, self._current.run)

    def _hand_back(self) -> None:
        unbegun = Result(Outcome.RELEASED, "it was claimed, and handed back unanswered")
        self._results += [(claim.run, unbegun) for claim in self._claims]
        self._claims.clear()
        if self._results:
            self._caller(leases.exchange, self._results, 0)
            self._results = []
