"""Look up processes and their ancestors, through /proc or `ps`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

PROC = Path("/proc")


class ProcessInfo(NamedTuple):
    pid: int
    born: str  # its start time, which tells it from a later process with the same pid
    parent: int
    name: str


def ancestors() -> Iterator[ProcessInfo]:
    """Yield this process's ancestors, the parent first."""
    pid = os.getppid()
    while pid and (process := find(pid)):
        yield process
        pid = process.parent


def find(pid: int) -> ProcessInfo | None:
    """Return a process, or None if it has exited, even if it is still a zombie."""
    state, process = _look_up(pid)
    return None if state.startswith("Z") else process


def is_suspended(pid: int) -> bool:
    """Whether another process is stopped, as by Ctrl-Z or SIGSTOP."""
    return pid != os.getpid() and _look_up(pid)[0].startswith("T")


def command_line(pid: int) -> str:
    if (PROC / "self").exists():
        return os.fsdecode((PROC / f"{pid}/cmdline").read_bytes()).replace("\0", " ")
    return _ps(pid, "args=")


def _look_up(pid: int) -> tuple[str, ProcessInfo | None]:
    try:
        return _from_proc(pid) if (PROC / "self").exists() else _from_ps(pid)
    except (FileNotFoundError, ProcessLookupError, PermissionError, ValueError):
        return "", None


def namespace() -> str:
    """Return this process's pid namespace. A container or a sandbox has its own."""
    link = PROC / "self/ns/pid"
    return str(link.readlink()) if link.is_symlink() else ""


def _from_proc(pid: int) -> tuple[str, ProcessInfo]:
    head, _, tail = os.fsdecode((PROC / f"{pid}/stat").read_bytes()).rpartition(")")
    state, parent, *rest = tail.split()
    return state, ProcessInfo(pid, rest[17], int(parent), head.partition("(")[2])


def _ps(pid: int, columns: str) -> str:
    import subprocess

    command = ["/bin/ps", "-o", columns, "-p", str(pid)]
    listed = subprocess.run(command, capture_output=True, env={"TZ": "UTC"}, check=False)
    return os.fsdecode(listed.stdout).strip()


def _from_ps(pid: int) -> tuple[str, ProcessInfo]:
    state, parent, *born, name = _ps(pid, "state=,ppid=,lstart=,comm=").split(maxsplit=7)
    return state, ProcessInfo(pid, " ".join(born), int(parent), Path(name).name.lstrip("-"))
