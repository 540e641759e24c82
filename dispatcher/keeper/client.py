"""Start a keeper, and send requests to it and to those that earlier daemons left running."""

import json
import os
import select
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

# The keeper runs without site-packages, so it starts sooner and uses less memory.
_MAIN = (
    f"import sys; sys.path.append({str(Path(__file__).parents[2])!r}); "
    "from dispatcher.keeper.server import main; main()"
)


class KeeperConnection:
    """One request to a keeper, any later orders, and the events that answer them."""

    def __init__(self, address: Path, **request: object) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            self._socket.connect(os.fspath(address))
            self.send(**request)
        except OSError:
            self._socket.close()
            raise
        self._unread = b""

    def send(self, **request: object) -> None:
        self._socket.sendall(json.dumps(request).encode() + b"\n")

    def has_event(self, timeout: float | None, unless: socket.socket | None = None) -> bool:
        """Wait until `read` would not block. The wait also ends if `unless` becomes readable."""
        if self._unread:
            return True
        poller = select.poll()
        for source in filter(None, (self._socket, unless)):
            poller.register(source, select.POLLIN)
        ready = poller.poll(None if timeout is None else max(timeout, 0) * 1000)
        return self._socket.fileno() in dict(ready)

    def read(self) -> Event | None:
        """Return the next event, or None if the keeper has hung up or died."""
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
    """The keeper that spawns this daemon's new processes. It is restarted if it dies."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def ensure_running(self) -> Path:
        """Start the keeper unless it is running, and return its socket's path."""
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
    """Return a connection to the keeper of the process in `folder`, and that process's pid."""
    for connection in _ask_each(home, watch=str(folder)):
        if event := connection.read():
            return connection, event["pid"]
        connection.close()
    return None


def running(home: Home) -> dict[Path, int]:
    """Return the pid of each process that any of the home's keepers has, by its folder."""
    found: Event = {}
    for connection in _ask_each(home, list=True):
        with closing(connection):
            found |= connection.read() or {}
    return {Path(folder): pid for folder, pid in found.items()}


def _ask_each(home: Home, **request: object) -> Iterator[KeeperConnection]:
    for address in home.sockets.glob("keeper.*"):
        try:
            yield KeeperConnection(address, **request)
        except (ConnectionError, FileNotFoundError):  # it was killed, or has just exited
            address.unlink(missing_ok=True)
