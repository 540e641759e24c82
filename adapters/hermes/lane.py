"""Calls to the bus, made in order and out of a turn's way."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any

from bus.base.home import Home

PATIENCE = 1.0
PATIENCE_WITHOUT_DAEMON = 4.0  # each call then starts a Python
LONGEST_LINE = 1000

log = logging.getLogger("crossbus")


class Lane:
    """Unlike an executor, it takes work while Python exits, and never holds the exit up."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._line: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        self._overdue: Future[Any] | None = None
        self._complaint = ""
        threading.Thread(target=self._work, name="crossbus", daemon=True).start()

    def post(self, call: Callable[[], Any]) -> Future[Any]:
        """The result is None if the call fails, which is logged."""
        future: Future[Any] = Future()
        if self._line.qsize() < LONGEST_LINE:
            self._line.put((call, future))
        else:
            future.set_result(None)
        return future

    def linger(self, future: Future[Any]) -> None:
        """Wait a moment for it, unless the bus has yet to answer what was last waited for."""
        if not self._overdue or self._overdue.done():
            wait([future], PATIENCE if self._home.socket.exists() else PATIENCE_WITHOUT_DAEMON)
            self._overdue = future

    def _work(self) -> None:
        while True:
            call, future = self._line.get()
            try:
                result, self._complaint = call(), ""
            except Exception as error:
                if str(error) != self._complaint:
                    log.warning("Going on without the bus: %s", error)
                result, self._complaint = None, str(error)
            future.set_result(result)
