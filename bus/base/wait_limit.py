"""A limit on how many calls may wait at once, as each holds file descriptors while it does."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Semaphore

from bus.errors import Busy

# A server sets this for the calls that it runs. Elsewhere there is no limit.
slots: ContextVar[Semaphore | None] = ContextVar("places", default=None)


@contextmanager
def slot() -> Iterator[None]:
    """Hold one of the limited slots for the length of a wait, or raise `Busy`."""
    free = slots.get()
    if free and not free.acquire(blocking=False):
        raise Busy(
            "The daemon has as many waiting callers as its limit on open files allows. "
            "The work goes on: wait again in a moment, or raise the daemon's `ulimit -Hn`."
        )
    try:
        yield
    finally:
        if free:
            free.release()
