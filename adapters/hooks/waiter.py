"""The process that waits beside an idle session, to wake it. A session has at most one."""

import fcntl
import re
import zlib
from collections.abc import Iterator, Sequence

from adapters.client import Client
from adapters.waking import await_wake
from bus.base import processes, session_files
from bus.base.agents import HOOKS
from bus.base.processes import ProcessInfo
from bus.base.session_files import SessionFile
from bus.base.times import countdown

COMMAND_TIMEOUT = 60
OPENING = 5  # seconds for the hook that writes a session's file, which starts with the waiter


def is_headless(session: SessionFile) -> bool:
    wake = HOOKS[session.host].wake
    return bool(wake and re.search(wake.headless, processes.command_line(session.pid)))


def wakes(bus: Client, session: str, program: ProcessInfo) -> Iterator[str]:
    """Yield each prompt to wake a session with, until it ends. Yield none if it has a waiter."""
    opening = countdown(OPENING)

    def is_open() -> bool:
        nonlocal opening
        if not (running := processes.find(program.pid)) or running.born != program.born:
            return False
        file = session_files.load(bus.home, session)
        if file and not file.is_over:
            opening = countdown(0)
            return not is_headless(file)
        return opening() > 0

    (folder := session_files.folder(bus.home)).mkdir(exist_ok=True)
    with (folder / "waiters.lock").open("a") as lock:
        try:  # one byte for each session, so that no file is left to clear away
            byte = zlib.crc32(f"{session} {program.pid}".encode())
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
        except (BlockingIOError, PermissionError):
            return
        while prompt := await_wake(bus, session, is_open):
            yield prompt


def wake_by_command(
    bus: Client, session: str, program: ProcessInfo, command: Sequence[str]
) -> None:
    import subprocess

    for prompt in wakes(bus, session, program):
        argv = [word.format(session=session, prompt=prompt) for word in command]
        subprocess.run(argv, timeout=COMMAND_TIMEOUT, check=False)
