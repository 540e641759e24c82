"""A process that outlives the daemon, and can be adopted from its keeper or its folder.

A pid can be reused, so two file locks show what is alive. Whoever waits for the process holds the
lock on `status` until it ends. Every descendant inherits the lock on the folder.
"""

import os
import re
import signal
import subprocess
import time
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from heapq import nlargest
from pathlib import Path
from typing import Any

from bus.base.home import Home
from bus.base.locks import is_held
from dispatcher.keeper import client
from dispatcher.keeper.client import Event, KeeperConnection, OwnKeeper
from dispatcher.keeper.groups import end_group, signal_group

RECENT_RUNS = 5000  # folders searched for orphans, so that a week of logs does not slow a start
INPUT = "input"  # the file in a run's folder that is its worker's stdin
ORIGIN = "origin"  # in a later turn's folder, a link to that of the process's first

_STATUS = re.compile(r"started (\d+) (\S+)\n(?:exit (\d+)\n)?")


@cache
def boot_id() -> str:
    linux = Path("/proc/sys/kernel/random/boot_id")
    if linux.exists():
        return linux.read_text().strip()
    macos = ["/usr/sbin/sysctl", "-n", "kern.bootsessionuuid"]
    return subprocess.check_output(macos, text=True).strip()


class Process:
    live = False

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.stdout = folder / "stdout"
        self.stderr = folder / "stderr"
        self.stalled: str | None = None  # why its keeper cannot save its output just now
        self._status = folder / "status"
        self._connection: KeeperConnection | None = None
        self._group: int | None = None  # set only while the group id is surely this process's
        self._kill_at: float | None = None
        self._exit: Event | None = None  # its keeper's last event

    @property
    def was_stopped(self) -> bool:
        return self._kill_at is not None

    @property
    def pid(self) -> int | None:
        return self._group

    @property
    def origin(self) -> Path:
        """The folder of the run that spawned it, which is an earlier one if it was warm."""
        link = self.folder / ORIGIN
        return self.folder.with_name(link.readlink().name) if link.is_symlink() else self.folder

    def start(self, keeper: OwnKeeper, **request: Any) -> None:
        """Ask the keeper to spawn it, with the keys that `Child` reads. `wait` raises if not."""
        self._exit = None
        where = {"folder": str(self.folder), "boot": boot_id(), "live": self.live}
        self._connection = keeper.start(request | where)

    def adopt(self, home: Home) -> bool:
        """Attach to the process. Return False if it was never started."""
        self.detach()
        if found := client.watch(home, self.folder):
            self._connection, self._group = found
        return bool(found) or self.has_started()

    def has_started(self) -> bool:
        # Test the lock first: whoever holds it has recorded the pid, or soon will.
        alive, record = is_held(self._status), self._record()
        if alive and record:
            self._group = int(record[1])
        return alive or record is not None

    def has_exited(self) -> bool:
        return bool((record := self._record()) and record[3])

    def wait(self, grace: float) -> int | None:
        """Wait for it, and end its group. Return the exit status, or None if it was interrupted."""
        if connection := self._connection:
            try:
                while self._listen() is not None:
                    pass
            finally:
                self.detach()
        if self._exit:
            return self._exit["status"]  # type: ignore[no-any-return]
        # No keeper reported the exit, so read it from the folder.
        is_held(self._status, wait=True)
        record = self._record()
        if record and record[2] != boot_id():
            return None  # after a power cut even a finished run's output may be torn
        if record and not self._group:  # the pid is current if its keeper has just died
            self._group = int(record[1]) if connection else self._own_group(int(record[1]))
        if self._group:
            end_group(self._group, grace)
        self._group = None
        return int(record[3]) if record and record[3] else None

    def detach(self) -> None:
        """Hang up on its keeper. The process goes on."""
        if self._connection:
            self._connection.close()
        self._connection = self.stalled = None

    def stop(self, grace: float) -> None:
        """Send SIGTERM, and SIGKILL after the grace. Call it repeatedly until the process ends."""
        if self._kill_at is None:
            if self._group:
                self._kill_at = time.monotonic() + grace  # first, as its waiter may wake at once
                self.signal(signal.SIGTERM)
        elif time.monotonic() > self._kill_at:
            self.signal(signal.SIGKILL)

    def signal(self, number: signal.Signals) -> bool:
        """Signal the whole group. Return False if it has not started or has ended."""
        return bool((group := self._group) and signal_group(group, number))

    def kill(self) -> None:
        """Kill the group of a process that this daemon is not waiting for."""
        if (record := self._record()) and not record[3] and record[2] == boot_id():
            self.has_started()
            if group := self._group or self._own_group(int(record[1])):
                end_group(group, 0)

    def has_survivors(self, *, wait: bool = False) -> bool:
        return is_held(self.origin, wait=wait)

    def _listen(self) -> Event | None:
        """Take in the keeper's next event. Return None if it has no more to say."""
        if self._exit or not self._connection or (event := self._connection.read()) is None:
            return None
        if "error" in event:
            raise OSError(*event["error"])
        self._group = event.get("pid", self._group)
        self.stalled = event.get("stalled", self.stalled)
        if "status" in event:
            self._exit, self._group = event, None
            return None
        return event

    def _record(self) -> re.Match[str] | None:
        try:
            with self._status.open("rb", buffering=0) as file:
                return _STATUS.match(file.read(256).decode(errors="replace"))
        except FileNotFoundError:
            return None

    def _own_group(self, recorded: int) -> int | None:
        # A group's id is not reused while it has members. So the id belongs to something else
        # only if the run ended unobserved, and a process now has the dead leader's pid.
        return recorded if self.has_survivors() or not _exists(recorded) else None


def kill_all(home: Home, keep: Collection[Path] = ()) -> None:
    """Kill the processes of all the home's runs, except those under the run folders in `keep`."""
    spared = set(keep)
    for folder, group in client.running(home).items():
        if not spared & {folder, folder.parent}:
            end_group(group, 0)
    # The rest have no keeper: it was killed, or an earlier release started them.
    for run in nlargest(RECENT_RUNS, home.runs.glob("*-*"), key=lambda run: run.name.zfill(32)):
        for process in (Process(run), Process(run / "verify")):
            if run not in spared and process.has_survivors():
                process.kill()


def _exists(pid: int) -> bool:
    with suppress(ProcessLookupError):
        os.getpgid(pid)
        return True
    return False
