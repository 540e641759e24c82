"""Call an operation by name: through the daemon if it answers, and otherwise in this process.

Importing the database's libraries takes several times as long as a whole call to the daemon, and
even `http.client` takes longer than one, so the socket's HTTP is written by hand.
"""

import gc
import json
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bus.base import processes, wire
from bus.base.actor import Actor, identify
from bus.base.home import Home
from bus.base.times import countdown
from bus.base.version import __version__
from bus.base.wire import NO_ANSWER, READ_TIMEOUT, UNKNOWN_OUTCOME, WAIT_SLICE, WRITE_TIMEOUT
from bus.errors import BusError, Busy, NoResponse, StoreError, Unreachable

if TYPE_CHECKING:
    from bus.store.engine import Store

ACTOR_HEADER = "Bus-Actor"

Response = tuple[int, str, str | None, bytes]  # status, reason, content type and body

_loading = threading.Lock()  # a waiting command has two threads, and both may fall back at once


class Client:
    """Calls operations with JSON arguments and results. With BUS_URL set, it has no fallback."""

    def __init__(
        self, actor: Actor, home: Home | None = None, store: "Store | None" = None
    ) -> None:
        self.actor = actor
        self.home = home or Home()
        self.url = None if home else os.environ.get("BUS_URL")
        self.checkpoint: Callable[[], None] | None = None  # may raise, to end a wait in `local`
        self._store = store
        self._has_connected = False

    def read(self, name: str, /, **args: Any) -> Any:
        try:
            return self.remote(name, args, WRITE_TIMEOUT if self.url else READ_TIMEOUT)
        except (Unreachable, NoResponse):
            if self.url:
                raise
        self.home.require()
        return self.local(name, args)

    def write(self, name: str, /, **args: Any) -> Any:
        try:
            return self.remote(name, args, WRITE_TIMEOUT)
        except NoResponse as error:
            raise NoResponse(f"{error} {UNKNOWN_OUTCOME}") from None
        except Unreachable:
            if self.url:
                raise
        return self.local(name, args)

    def send(self, **args: Any) -> Any:
        """Send a message under an idempotency key, so that it is safe to retry after no response."""
        keyed = args | {"key": args.get("key") or os.urandom(12).hex()}
        try:
            return self.remote("send", keyed, READ_TIMEOUT)
        except Unreachable:
            return self.write("send", **args) if self.url else self.local("send", args)
        except NoResponse:
            return self.write("send", **keyed) if self.url else self.local("send", keyed)

    def wait(
        self, name: str, done: Callable[[Any], object], timeout: float | None, /, **args: Any
    ) -> Any:
        """Repeat a waiting operation until its result is `done`, across restarts of the daemon."""
        left = countdown(timeout)
        while True:
            try:
                result = self._wait_one_slice(name, args, left)
            except StoreError:
                # If the bus has answered before, assume that it will be back.
                if not self._has_connected or left() <= 0:
                    raise
                time.sleep(1)
            else:
                if done(result) or left() <= 0:
                    return result

    def _wait_one_slice(self, name: str, args: dict[str, Any], left: Callable[[], float]) -> Any:
        seconds = max(0, min(left(), WAIT_SLICE))
        try:
            return self.remote(name, args | {"timeout": seconds}, seconds + READ_TIMEOUT)
        except (Unreachable, NoResponse):
            if self.url:
                raise
        self.home.require()
        return self.local(name, args | {"timeout": max(0, min(left(), WAIT_SLICE))})

    def remote(self, name: str, args: dict[str, Any], timeout: float) -> Any:
        request = json.dumps(args).encode()
        try:
            if self.url:
                run, agent = os.environ.get("BUS_RUN"), self.actor.is_agent
                answer = self.server.call(name, request, timeout, run=run, agent=agent)
            else:
                answer = wire.decode(*self._post_to_socket(name, request, timeout))
        except Busy as error:  # nothing was done, so it is safe to fall back or retry
            self._has_connected = True
            raise Unreachable(str(error)) from None
        self._has_connected = True
        return answer

    @cached_property
    def server(self) -> wire.Remote:
        return wire.Remote(self.url or "")

    def local(self, name: str, args: dict[str, Any]) -> Any:
        gc.disable()  # imports make no garbage, and the collector slows them by a fifth
        try:
            with _loading:
                from bus.app import operation_named
                from bus.core.caller import Caller
                from bus.core.invoke import invoke

                function = operation_named(name)
            if not self._store:
                gc.freeze()
        finally:
            gc.enable()
        with _loading:
            caller = Caller(self.store(), self.actor, checkpoint=self.checkpoint)
        result = invoke(caller, function, args)
        self._has_connected = True
        return result

    def store(self) -> "Store":
        if not self._store:
            from bus.app import open_store

            self._store = open_store(self.home, follow=True)
            if (self.home.path / "sessions").is_dir():  # no daemon is there to reap dead sessions
                from bus.integrations.sessions import sweep

                with suppress(StoreError):
                    sweep(self._store)
        return self._store

    def _post_to_socket(self, name: str, request: bytes, timeout: float) -> Response:
        head = (
            f"POST {wire.PREFIX}/{name} HTTP/1.1\r\nHost: bus\r\nContent-Type: application/json\r\n"
            f"{ACTOR_HEADER}: {json.dumps(self.actor._asdict())}\r\n"
            f"Content-Length: {len(request)}\r\n\r\n"
        )
        with connect(self.home, self.home.socket, timeout) as daemon, suppress(OSError, ValueError):
            with suppress(ConnectionError):  # the daemon may answer without reading to the end
                daemon.sendall(head.encode() + request)
            with daemon.makefile("rb") as response:
                _, status, reason = response.readline().decode().split(" ", 2)
                lines = iter(lambda: response.readline().decode().strip().lower(), "")
                headers = dict(line.split(": ", 1) for line in lines)
                length = int(headers.get("content-length", ""))
                if len(body := response.read(length)) == length:
                    return int(status), reason.strip(), headers.get("content-type"), body
        raise NoResponse(NO_ANSWER)


def other_release() -> str | None:
    """Say what to do if this home's daemon is not of this release, as just after an upgrade."""
    with suppress(BusError, OSError):
        client = Client(identify())
        if not client.url:
            theirs = client.remote("status", {}, READ_TIMEOUT)["version"]
            if theirs != __version__:
                both = f"The daemon is Crossbus {theirs}, and this command is {__version__}."
                return f"{both} {client.home.how_to_restart()}"
    return None


def connect(home: Home, path: Path, timeout: float) -> socket.socket:
    """Connect to one of the daemon's Unix sockets."""
    daemon = socket.socket(socket.AF_UNIX)
    try:
        daemon.settimeout(timeout)
        daemon.connect(str(path))
    except OSError:
        daemon.close()
        raise Unreachable(f"No daemon is running for {home.path}.") from None
    if pid := _suspended_daemon(home):
        daemon.close()
        raise Unreachable(f"The daemon is suspended. Resume it with `kill -CONT {pid}`.")
    return daemon


def _suspended_daemon(home: Home) -> int | None:
    """Return the daemon's pid if it is suspended, when its socket still accepts calls."""
    with suppress(OSError, ValueError):
        pid = int(home.daemon_lock.read_bytes())
        if processes.PROC.exists() and processes.is_suspended(pid):  # too slow without /proc
            return pid
    return None
