"""Starting a keeper, and talking to it and to those that earlier daemons left."""

import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from bus.base.home import Home

Event = dict[str, Any]

# Without site-packages, which the keeper has no use for, it starts sooner and stays smaller.
_MAIN = (
    f"import sys; sys.path.append({str(Path(__file__).parents[2])!r}); "
    "from dispatcher.keeper.server import main; main()"
)


class KeeperConnection:
    """One request to a keeper, and the events that answer it."""

    def __init__(self, address: Path, **request: object) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            self._socket.connect(os.fspath(address))
            self._socket.sendall(json.dumps(request).encode() + b"\n")
        except OSError:
            self._socket.close()
            raise
        self._unread = b""

    def read(self) -> Event | None:
        """The next event, or None if the keeper has hung up or died."""
        while b"\n" not in self._unread:
            try:
                data = self._socket.recv(65536)
            except ConnectionError:
                return None
            if not data:
                return None
            self._unread += data
        line, _, self._unread = self._unread.partition(b"\n")
        return json.loads(line)  # type: ignore[no-any-return]

    def close(self) -> None:
        self._socket.close()


class OwnKeeper:
    """The keeper that takes this process's new work. One that has died is replaced."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def ensure_running(self) -> Path:
        """Gives its address."""
        with self._lock:
            if not self._process or self._process.poll() is not None:
                self.close()
                self._spawn()
            return self._address

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def start(self, request: dict[str, Any]) -> KeeperConnection:
        return KeeperConnection(self.ensure_running(), start=request)

    def close(self) -> None:
        """Let it exit once its processes have ended."""
        if self._process and self._process.stdin:
            self._process.stdin.close()
            threading.Thread(target=self._process.wait, daemon=True).start()

    def _spawn(self) -> None:
        home = self._home
        overseer = [sys.executable, "-P", "-m", "dispatcher.keeper.overseer", str(home.path)]
        self._address = home.sockets / f"keeper.{os.urandom(4).hex()}"
        with socket.socket(socket.AF_UNIX) as server:
            server.bind(os.fspath(self._address))
            server.listen(1024)
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _MAIN, str(server.fileno()), *overseer],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[server.fileno()],
                start_new_session=True,
                cwd="/",
            )


def watch(home: Home, folder: Path) -> tuple[KeeperConnection, int] | None:
    """A link to the keeper of the process that runs in `folder`, and that process's pid."""
    for link in _ask_each(home, watch=str(folder)):
        if event := link.read():
            return link, event["pid"]
        link.close()
    return None


def running(home: Home) -> dict[Path, int]:
    """The pid of each process that any of the home's keepers has, by its folder."""
    found: Event = {}
    for link in _ask_each(home, list=True):
        with closing(link):
            found |= link.read() or {}
    return {Path(folder): pid for folder, pid in found.items()}


def _ask_each(home: Home, **request: object) -> Iterator[KeeperConnection]:
    for address in home.sockets.glob("keeper.*"):
        try:
            yield KeeperConnection(address, **request)
        except (ConnectionError, FileNotFoundError):  # it was killed, or has just left
            address.unlink(missing_ok=True)
