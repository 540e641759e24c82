"""A command that outlives the daemon, and can be picked up again from its folder alone.

Two locks tell what is alive, since a pid can be reused. The shell that wraps the command alone
keeps the one on `status`, so free means finished. Every descendant inherits the one on the folder.
"""

import fcntl
import os
import re
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from bus.store.locks import is_held
from bus.times import countdown

# The status file is the shell's stdin, which the command's own input then replaces.
WRAPPER = """trap : TERM
echo "started $$ $1" >&0 || exit
input=$2; shift 2
"$@" <"$input"
echo "exit $?" >&0"""
_STATUS = re.compile(r"started (\d+) (\S+)\n(?:exit (\d+)\n)?")


@cache
def boot_id() -> str:
    linux = Path("/proc/sys/kernel/random/boot_id")
    if linux.exists():
        return linux.read_text().strip()
    return subprocess.check_output(
        ["/usr/sbin/sysctl", "-n", "kern.bootsessionuuid"], text=True
    ).strip()


class Process:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.stdout = folder / "stdout"
        self.stderr = folder / "stderr"
        self._status = folder / "status"
        self._child: subprocess.Popen[bytes] | None = None
        self._seen_alive = False
        self._over = False

    def has_started(self) -> bool:
        # In this order: a shell that holds the lock has, or soon will have, recorded itself.
        self._seen_alive = is_held(self._status)
        return self._seen_alive or self._record() is not None

    def has_exited(self) -> bool:
        return bool((record := self._record()) and record[3])

    def start(self, argv: Sequence[str], stdin: str, cwd: Path, env: Mapping[str, str]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (source := self.folder / "input").write_bytes(stdin.encode())
        with ExitStack() as files:

            def opened(path: Path, flags: int) -> int:
                descriptor = os.open(path, flags, 0o600)
                files.callback(os.close, descriptor)
                return descriptor

            output = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
            status, family = opened(self._status, output), opened(self.folder, os.O_RDONLY)
            fcntl.flock(status, fcntl.LOCK_EX)
            fcntl.flock(family, fcntl.LOCK_EX)
            self._child = subprocess.Popen(
                ["/bin/sh", "-c", WRAPPER, "bus-worker", boot_id(), source, *argv],
                stdin=status,
                stdout=opened(self.stdout, output),
                stderr=opened(self.stderr, output),
                pass_fds=[family],
                start_new_session=True,
                cwd=cwd,
                env=env,
            )
        self._seen_alive = True

    def wait(self, grace: float) -> int | None:
        """The exit status, or None if it was interrupted. Its process group is emptied too."""
        if self._child:
            self._child.wait()
        else:
            is_held(self._status, wait=True)
        self._over = True
        record = self._record()
        if not record or record[2] != boot_id():
            return None  # after a power cut even a finished run's output may be torn
        self._empty_group(int(record[1]), grace)
        return int(record[3]) if record[3] else None

    def signal(self, number: signal.Signals) -> bool:
        """To the whole group. False if there is not yet, or no longer, one to signal."""
        record = self._record() if self._seen_alive and not self._over else None
        return bool(record and _signal_group(int(record[1]), number))

    def has_survivors(self, *, wait: bool = False) -> bool:
        return is_held(self.folder, wait=wait)

    def _record(self) -> re.Match[str] | None:
        try:
            with self._status.open("rb", buffering=0) as file:
                return _STATUS.match(file.read(256).decode(errors="replace"))
        except FileNotFoundError:
            return None

    def _empty_group(self, group: int, grace: float) -> None:
        # While a group has members its number is not given out again. So it is someone else's
        # only if the run ended unobserved, and a process now has the dead shell's pid.
        if not self._seen_alive and not self.has_survivors() and _exists(group):
            return
        for number, patience in ((signal.SIGTERM, grace), (signal.SIGKILL, 1)):
            left = countdown(patience)
            if not _signal_group(group, number):
                return
            while _signal_group(group, 0) and left() > 0:
                time.sleep(0.01)


def _signal_group(group: int, number: int) -> bool:
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _exists(pid: int) -> bool:
    with suppress(ProcessLookupError):
        os.getpgid(pid)
        return True
    return False
