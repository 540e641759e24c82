"""Runs calls to the bus in order on a background thread, so that they do not delay a turn."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any

from bus.base.home import Home

TIMEOUT = 1.0
TIMEOUT_WITHOUT_DAEMON = 4.0  # each call then starts a Python process
MAX_QUEUED = 1000

log = logging.getLogger("crossbus")


class CallQueue:
    """Unlike an executor, it accepts work while Python exits, and never delays the exit."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._queue: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        self._last_awaited: Future[Any] | None = None
        self._last_error = ""
        threading.Thread(target=self._work, name="crossbus", daemon=True).start()

    def submit(self, call: Callable[[], Any]) -> Future[Any]:
        """Queue a call. The result is None if the queue is full, or on an error, which is logged."""
        future: Future[Any] = Future()
        if self._queue.qsize() < MAX_QUEUED:
            self._queue.put((call, future))
        else:
            future.set_result(None)
        return future

    def wait_briefly(self, future: Future[Any]) -> None:
        """Wait a moment for a result, unless the last call that was waited for is still running."""
        if not self._last_awaited or self._last_awaited.done():
            wait([future], TIMEOUT if self._home.socket.exists() else TIMEOUT_WITHOUT_DAEMON)
            self._last_awaited = future

    def _work(self) -> None:
        while True:
            call, future = self._queue.get()
            try:
                result, self._last_error = call(), ""
            except Exception as error:
                if str(error) != self._last_error:
                    log.warning("Going on without the bus: %s", error)
                result, self._last_error = None, str(error)
            future.set_result(result)
