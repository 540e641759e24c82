"""Reusable threads, as starting a thread costs more than a short run does."""

import threading
from collections.abc import Callable
from queue import SimpleQueue

MAX_IDLE = 8


class ThreadPool:
    """A thread pool that, unlike ThreadPoolExecutor, never queues work or delays the exit."""

    def __init__(self) -> None:
        self._idle: list[SimpleQueue[Callable[[], object]]] = []

    def run(self, work: Callable[[], object]) -> None:
        """Start `work` on another thread. Call this from one thread only."""
        if self._idle:
            self._idle.pop().put(work)
        else:
            threading.Thread(target=self._serve, args=[work], daemon=True).start()

    def _serve(self, work: Callable[[], object]) -> None:
        inbox: SimpleQueue[Callable[[], object]] = SimpleQueue()
        while True:
            work()
            del work  # so that an idle thread does not keep the run in memory
            if len(self._idle) >= MAX_IDLE:
                return
            self._idle.append(inbox)
            work = inbox.get()
