"""Threads that are used again, as starting one costs more than a short run does."""

import threading
from collections.abc import Callable
from queue import SimpleQueue

MOST_IDLE = 8


class Threads:
    """Unlike ThreadPoolExecutor, it never queues work, and never keeps the process from exiting."""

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
            del work  # and the run that it refers to
            if len(self._idle) >= MOST_IDLE:
                return
            self._idle.append(inbox)
            work = inbox.get()
