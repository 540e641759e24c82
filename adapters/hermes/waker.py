"""Wakes the idle session of Hermes's terminal."""

import threading
import time
from collections.abc import Callable

from adapters.client import Client
from adapters.waking import await_wake

TURN_END = 0.5  # seconds. Hermes reports a turn's end early, and a prompt would interrupt the rest.


class Waker:
    def __init__(self, inject: Callable[[str], bool]) -> None:
        self._inject = inject
        self._session: str | None = None
        self._thread: threading.Thread | None = None
        self._idle_at = 0.0

    def turn_ended(self, client: Client, session: str) -> None:
        """Wake this session from now on, in place of any other."""
        self._idle_at = time.monotonic() + TURN_END
        if session != self._session:
            self._session = session
            self._thread = threading.Thread(target=self._run, args=[client, session], daemon=True)
            self._thread.start()

    def stop(self) -> None:
        self._session = self._thread = None

    def _run(self, client: Client, session: str) -> None:
        me = threading.current_thread()
        while prompt := await_wake(client, session, lambda: self._thread is me):
            time.sleep(max(0, self._idle_at - time.monotonic()))
            if not self._inject(prompt):  # it has no terminal
                return
