"""Waits for the daemon to say that an idle session should be woken."""

import time
from collections.abc import Callable

from adapters.client import Client
from bus.base.wire import READ_TIMEOUT
from bus.errors import BusError

SLICE = 5.0  # seconds, and so how long a waiter may outlive its session
PAUSE = 0.1  # between calls, which a busy bus ends early
RETRY = 1.0


def await_wake(bus: Client, session: str, is_open: Callable[[], bool]) -> str:
    """Return the prompt to wake a session with, or "" once the session is over.

    With no daemon it waits for one, as opening the database would make every waiter large.
    """
    while is_open():
        try:
            call = {"id": session, "timeout": SLICE}
            if prompt := bus.remote("next_wake", call, SLICE + READ_TIMEOUT):
                return str(prompt) if is_open() else ""
            time.sleep(PAUSE)
        except BusError:
            time.sleep(RETRY)
    return ""
