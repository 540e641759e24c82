"""Interrupt a handler that has timed out. Python can do that only on the main thread."""

import signal
import threading
from collections import deque
from contextlib import suppress

from bus.api.jobs import current_job
from bus.work.leases import Claim

SIGNAL = signal.SIGURG  # ignored by default and seldom used, so nothing else is disturbed
GRACE = 1.0  # seconds to wait for one way of stopping a handler, before trying the next

_overdue: deque[str] = deque(maxlen=100)


class TimedOut(BaseException):
    """Raised in the handler. Like KeyboardInterrupt, it passes through `except Exception`."""


def enable() -> bool:
    """Install the signal handler, and return whether this thread can be interrupted."""
    if threading.current_thread() is not threading.main_thread():
        return False
    if signal.getsignal(SIGNAL) == signal.SIG_DFL:
        signal.signal(SIGNAL, _raise_in_handler)
    return signal.getsignal(SIGNAL) is _raise_in_handler


def interrupt(claim: Claim) -> None:
    """Raise `TimedOut` in the main thread, if it is running this claim's handler."""
    _overdue.append(claim.run)
    with suppress(ProcessLookupError):
        signal.pthread_kill(threading.main_thread().ident or 0, SIGNAL)


def _raise_in_handler(*_: object) -> None:
    if (job := current_job.get()) and not job.settled and job._claim.run in _overdue:
        _overdue.remove(job._claim.run)
        raise TimedOut
