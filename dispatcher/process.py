"""A command that outlives the daemon, and can be picked up again from its keeper or its folder.

Two locks tell what is alive, since a pid can be reused. Whoever waits for the command keeps the
one on `status`, so free means finished. Every descendant inherits the one on the folder.
"""

import os
import re
import signal
import subprocess
import time
from collections.abc import Collection
from contextlib import closing, suppress
from functools import cache
from heapq import nlargest
from pathlib import Path
from typing import Any

from bus.base.home import Home
from bus.base.locks import is_held
from dispatcher.keeper import client
from dispatcher.keeper.client import KeeperConnection, OwnKeeper
from dispatcher.keeper.groups import end_group, signal_group

RECENT_RUNS = 5000  # folders searched for strays, so that a week of logs does not slow a start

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
        self.stalled: str | None = None  # why its keeper cannot save its output just now
        self._status = folder / "status"
        self._link: KeeperConnection | None = None
        self._group: int | None = None  # known only while it is certain to be this process's
        self._kill_at: float | None = None

    @property
    def was_stopped(self) -> bool:
        return self._kill_at is not None

    def start(self, keeper: OwnKeeper, **request: Any) -> None:
        """Ask for it to be spawned, with the keys that `Child` reads. `wait` raises if it is not."""
        self._link = keeper.start(request | {"folder": str(self.folder), "boot": boot_id()})

    def adopt(self, home: Home) -> bool:
        """Pick it up, if it was ever started."""
        if found := client.watch(home, self.folder):
            self._link, self._group = found
        return bool(found) or self.has_started()

    def has_started(self) -> bool:
        # In this order: whoever holds the lock has, or soon will have, recorded the pid.
        alive, record = is_held(self._status), self._record()
        if alive and record:
            self._group = int(record[1])
        return alive or record is not None

    def has_exited(self) -> bool:
        return bool((record := self._record()) and record[3])

    def wait(self, grace: float) -> int | None:
        """The exit status, or None if it was interrupted. Its process group is emptied too."""
        link, self._link = self._link, None
        if link:
            with closing(link):
                while (event := link.read()) is not None:
                    if "error" in event:
                        raise OSError(*event["error"])
                    self._group = event.get("pid", self._group)
                    self.stalled = event.get("stalled", self.stalled)
                    if "status" in event:
                        self._group = None
                        return event["status"]  # type: ignore[no-any-return]
            self.stalled = None
        # No keeper saw it end, so the folder is all there is to go by.
        is_held(self._status, wait=True)
        record = self._record()
        if record and record[2] != boot_id():
            return None  # after a power cut even a finished run's output may be torn
        if record and not self._group:  # if its keeper has only just died, the pid is still its own
            self._group = int(record[1]) if link else self._own_group(int(record[1]))
        if self._group:
            end_group(self._group, grace)
        self._group = None
        return int(record[3]) if record and record[3] else None

    def stop(self, grace: float) -> None:
        """Send SIGTERM, and SIGKILL after the grace. Call it repeatedly until the process ends."""
        if self._kill_at is None:
            if self._group:
                self._kill_at = time.monotonic() + grace  # first, as its waiter may wake at once
                self.signal(signal.SIGTERM)
        elif time.monotonic() > self._kill_at:
            self.signal(signal.SIGKILL)

    def signal(self, number: signal.Signals) -> bool:
        """Signal the whole group. False if there is not yet, or no longer, one to signal."""
        return bool((group := self._group) and signal_group(group, number))

    def kill(self) -> None:
        """End the group of a process that nobody here is waiting for."""
        if (record := self._record()) and not record[3] and record[2] == boot_id():
            self.has_started()
            if group := self._group or self._own_group(int(record[1])):
                end_group(group, 0)

    def has_survivors(self, *, wait: bool = False) -> bool:
        return is_held(self.folder, wait=wait)

    def _record(self) -> re.Match[str] | None:
        try:
            with self._status.open("rb", buffering=0) as file:
                return _STATUS.match(file.read(256).decode(errors="replace"))
        except FileNotFoundError:
            return None

    def _own_group(self, recorded: int) -> int | None:
        # While a group has members its number is not given out again. So it is someone else's
        # only if the run ended unobserved, and a process now has the dead leader's pid.
        return recorded if self.has_survivors() or not _exists(recorded) else None


def kill_all(home: Home, keep: Collection[Path] = ()) -> None:
    """End every process of the home's runs, but for those under the run folders in `keep`."""
    spared = set(keep)
    for folder, group in client.running(home).items():
        if not spared & {folder, folder.parent}:
            end_group(group, 0)
    # Others have no keeper, as it was killed or an earlier release started them.
    for run in nlargest(RECENT_RUNS, home.runs.glob("*-*"), key=lambda run: run.name.zfill(32)):
        for process in map(Process, () if run in spared else (run, run / "verify")):
            if process.has_survivors():
                process.kill()


def _exists(pid: int) -> bool:
    with suppress(ProcessLookupError):
        os.getpgid(pid)
        return True
    return False
