"""Finding the process that keeps a lock from everyone else, and saying what to do about it."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

from bus.base import processes
from bus.base.locks import is_held

LONGEST_TURN = 3.0  # seconds that a writer may hold the lock before it counts as stalled
_SQLITE_WRITE_BYTE = "120"  # of the -shm file
_HELD = re.compile(r"^\d+: \w+ +ADVISORY +WRITE +(\d+) +\w+:\w+:(\d+) +(\d+)", re.MULTILINE)


def describe(pid: int) -> str:
    """A sentence that names a local holder of the write lock, with the remedy."""
    process = processes.find(pid)
    who = f"Process {pid} ({process.name})" if process else f"Process {pid}"
    if processes.is_suspended(pid):
        return (
            f"{who} is suspended while it holds the write lock. "
            f"Resume it with `kill -CONT {pid}`, or end it with `kill -KILL {pid}`."
        )
    return f"{who} is holding the write lock. If it hangs, end it with `kill -KILL {pid}`."


def stalled(lock: Path, database: Path) -> int | None:
    """Another process that holds the lock, and is suspended or keeps it for a whole long turn."""
    holder, deadline = find(lock, database), time.monotonic() + LONGEST_TURN
    while holder and holder != os.getpid():
        if processes.is_suspended(holder) or time.monotonic() > deadline:
            return holder
        time.sleep(0.01)
        if find(lock, database) != holder:
            break
    return None


def find(lock: Path, database: Path) -> int | None:
    """The kernel is asked, so that writers need record nothing."""
    table = processes.PROC / "locks"
    if not table.exists():
        return _suspended_with_open(lock) if is_held(lock) else None
    held = {(inode, start): int(pid) for pid, inode, start in _HELD.findall(table.read_text())}
    # Another program takes only SQLite's own lock, and a writer of ours then waits behind it.
    inner = held.get((_inode(f"{database}-shm"), _SQLITE_WRITE_BYTE))
    # An inode's number is unique only on its own disk, so the lock is tested too.
    return inner or (held.get((_inode(lock), "0")) if is_held(lock) else None)


def _inode(file: Path | str) -> str:
    try:
        return str(Path(file).stat().st_ino)
    except FileNotFoundError:
        return ""


def _suspended_with_open(lock: Path) -> int | None:
    """macOS tells only who has the file open, which a writer does for its turn alone."""
    import subprocess

    with suppress(OSError):
        listed = subprocess.run(["lsof", "-t", lock], capture_output=True, check=False)
        return next(filter(processes.is_suspended, map(int, listed.stdout.split())), None)
    return None
