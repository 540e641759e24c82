"""File locks. The kernel releases one when its holder dies, so none is ever stale."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bus.errors import StoreError


class LockTimeout(StoreError):
    """Another process kept the lock for too long."""


def acquire(descriptor: int, patience: float) -> bool:
    """Try to take the lock within `patience` seconds. On failure, the caller closes the file."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        # flock has no timeout, so a thread does the waiting. Its duplicate shares our lock, and
        # if we have given up by the time it is granted, closing the duplicate lets go of it.
        waiter = threading.Thread(target=_lock_and_close, args=[os.dup(descriptor)], daemon=True)
        waiter.start()
        waiter.join(patience)
        return not waiter.is_alive()
    return True


def _lock_and_close(descriptor: int) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    finally:
        os.close(descriptor)


@contextmanager
def locked(path: Path, patience: float) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        if not acquire(descriptor, patience):
            raise LockTimeout(f"Another process has held {path} for over {patience:g} seconds.")
        try:
            yield descriptor
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a child forked meanwhile must not keep it
    finally:
        os.close(descriptor)


def is_held(path: Path, *, wait: bool = False) -> bool:
    """Whether anything holds the lock. With `wait`, returns once nothing does."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False
