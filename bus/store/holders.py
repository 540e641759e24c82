"""Find and describe the process that holds the write lock."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

from bus.base import processes
from bus.base.files import inode
from bus.base.locks import is_held

STALL_SECONDS = 3.0  # seconds that a writer may hold the lock before it counts as stalled
_SQLITE_WRITE_BYTE = 120  # of the -shm file
# Of a database with no WAL. A writer locks the byte after it, and this one too when it commits.
_SQLITE_PENDING_BYTE = 2**30
_TABLE = processes.PROC / "locks"
_HELD = re.compile(r"^\d+: \w+ +ADVISORY +WRITE +(\d+) +\w+:\w+:(\d+) +(\d+)", re.MULTILINE)


def describe(pid: int) -> str:
    """Return a message that names a local holder of the write lock, with the remedy."""
    process = processes.find(pid)
    who = f"Process {pid} ({process.name})" if process else f"Process {pid}"
    if processes.is_suspended(pid):
        return (
            f"{who} is suspended while it holds the write lock. "
            f"Resume it with `kill -CONT {pid}`, or end it with `kill -KILL {pid}`."
        )
    return f"{who} is holding the write lock. If it hangs, end it with `kill -KILL {pid}`."


def stalled(lock: Path, database: Path) -> int | None:
    """Return the pid of another holder, if it is suspended or keeps the lock too long."""
    holder, deadline = find(lock, database), time.monotonic() + STALL_SECONDS
    while holder and holder != os.getpid():
        if processes.is_suspended(holder):
            return holder
        if (inode(database), _SQLITE_PENDING_BYTE) in _write_locks():
            break  # it is waiting for the readers to finish, and we are one
        if time.monotonic() > deadline:
            return holder
        time.sleep(0.01)
        if find(lock, database) != holder:
            break
    return None


def find(lock: Path, database: Path) -> int | None:
    """Return the pid of the lock's holder. Asks the kernel, so writers need record nothing."""
    if not _TABLE.exists():
        return _suspended_with_open(lock) if is_held(lock) else None
    held = _write_locks()
    # Another program takes only SQLite's own lock, and a writer of ours then waits behind it.
    inner = held.get((inode(f"{database}-shm"), _SQLITE_WRITE_BYTE))
    inner = inner or held.get((inode(database), _SQLITE_PENDING_BYTE + 1))
    # Inode numbers are unique only within a disk, so test the lock too.
    return inner or (held.get((inode(lock), 0)) if is_held(lock) else None)


def _write_locks() -> dict[tuple[int, int], int]:
    """Return the holder of each write lock on this machine, by its inode and its first byte."""
    rows = _HELD.findall(_TABLE.read_text()) if _TABLE.exists() else []
    return {(int(number), int(start)): int(pid) for pid, number, start in rows}


def _suspended_with_open(lock: Path) -> int | None:
    """For macOS, which lists only who has a file open. A writer does so only while writing."""
    import subprocess

    with suppress(OSError):
        listed = subprocess.run(["lsof", "-t", lock], capture_output=True, check=False)
        return next(filter(processes.is_suspended, map(int, listed.stdout.split())), None)
    return None
