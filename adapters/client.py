"""Calling an operation by name: through the daemon if it answers, and otherwise in this process.

Importing the database's libraries takes several times as long as a whole call to the daemon.
"""

import gc
import json
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from bus import errors
from bus.base import processes
from bus.base.actor import Actor
from bus.base.home import Home
from bus.base.times import countdown
from bus.errors import BusError, ConfigError, StoreError

if TYPE_CHECKING:
    from bus.store.engine import Store

ACTOR_HEADER = "Bus-Actor"
READ_PATIENCE = 4.0
WRITE_PATIENCE = 40.0  # longer than a writer waits for its turn
WAIT_SLICE = 10.0


class Unreachable(BusError):
    """The daemon did not take the call, so nothing happened."""


class Silent(BusError):
    """The daemon took the call, and gave no answer."""


class Client:
    """Arguments and results are JSON. With BUS_URL set, the daemon there is the only way."""

    def __init__(self, actor: Actor, home: Home | None = None) -> None:
        self.actor = actor
        self.home = home or Home()
        self.url = None if home else os.environ.get("BUS_URL")
        self._store: Store | None = None
        self._reached = False

    def read(self, name: str, /, **args: Any) -> Any:
        try:
            return self.remote(name, args, WRITE_PATIENCE if self.url else READ_PATIENCE)
        except (Unreachable, Silent):
            if self.url:
                raise
        self.home.require()
        return self.local(name, args)

    def write(self, name: str, /, **args: Any) -> Any:
        try:
            return self.remote(name, args, WRITE_PATIENCE)
        except Silent as silence:
            raise Silent(
                f"{silence} It may or may not have done that; check before repeating it."
            ) from None
        except Unreachable:
            if self.url:
                raise
        return self.local(name, args)

    def send(self, **args: Any) -> Any:
        """Under a key, a second try is safe whatever became of the first."""
        keyed = args | {"key": args.get("key") or os.urandom(12).hex()}
        try:
            return self.remote("send", keyed, READ_PATIENCE)
        except Unreachable:
            return self.write("send", **args) if self.url else self.local("send", args)
        except Silent:
            return self.write("send", **keyed) if self.url else self.local("send", keyed)

    def wait(
        self, name: str, done: Callable[[Any], object], timeout: float | None, /, **args: Any
    ) -> Any:
        """Call a procedure that waits until its result is `done`, across restarts of the daemon."""
        left = countdown(timeout)
        while True:
            try:
                result = self._wait_a_while(name, args, left)
            except (Unreachable, Silent, StoreError):
                # What has answered before is only away for a moment.
                if not self._reached or left() <= 0:
                    raise
                time.sleep(1)
            else:
                if done(result) or left() <= 0:
                    return result

    def _wait_a_while(self, name: str, args: dict[str, Any], left: Callable[[], float]) -> Any:
        stretch = max(0, min(left(), WAIT_SLICE))
        try:
            return self.remote(name, args | {"timeout": stretch}, stretch + READ_PATIENCE)
        except (Unreachable, Silent):
            if self.url:
                raise
        self.home.require()
        return self.local(name, args | {"timeout": max(0, min(left(), WAIT_SLICE))})

    def remote(self, name: str, args: dict[str, Any], patience: float) -> Any:
        connection, prefix, headers = self._connect(patience)
        from http.client import HTTPException

        try:
            headers["Content-Type"] = "application/json"
            with suppress(ConnectionError):  # it may have answered without reading to the end
                request = json.dumps(args).encode()
                connection.request("POST", f"{prefix}/api/v1/{name}", request, headers)
            response = connection.getresponse()
            body = response.read()
        except (OSError, HTTPException):
            raise Silent("The daemon took the call, and did not answer.") from None
        finally:
            connection.close()
        if response.getheader("Content-Type") != "application/json":
            raise Silent(f"The daemon answered {response.status} {response.reason}.")
        answer = json.loads(body)
        if response.status == 200:
            self._reached = True
            return answer
        if answer.get("error") == "Busy":  # nothing was done, so it can be done here, or later
            self._reached = True
            raise Unreachable(answer["message"])
        kind = getattr(errors, answer.get("error", ""), BusError)
        raise kind(
            answer.get("message", f"The daemon answered {response.status}. Is it an older one?")
        )

    def local(self, name: str, args: dict[str, Any]) -> Any:
        gc.disable()  # imports make no garbage, and looking for some slows them by a fifth
        try:
            from bus.app import operation_named
            from bus.core.caller import Caller
            from bus.core.invoke import invoke

            function = operation_named(name)
            if not self._store:
                gc.freeze()
        finally:
            gc.enable()
        result = invoke(Caller(self.store(), self.actor), function, args)
        self._reached = True
        return result

    def store(self) -> "Store":
        if not self._store:
            from bus.app import open_store

            self._store = open_store(self.home, follow=True)
            if (self.home.path / "sessions").is_dir():  # with no daemon, we notice those that died
                from bus.integrations.sessions import sweep

                with suppress(StoreError):
                    sweep(self._store)
        return self._store

    def _connect(self, patience: float) -> tuple[Any, str, dict[str, str]]:
        if self.url:
            return self._connect_afar(self.url, patience)
        local = socket.socket(socket.AF_UNIX)
        try:
            local.settimeout(patience)
            local.connect(str(self.home.socket))
        except OSError:
            local.close()
            raise Unreachable(f"No daemon is running for {self.home.path}.") from None
        if pid := self._suspended_daemon():
            local.close()
            raise Unreachable(f"The daemon is suspended. Resume it with `kill -CONT {pid}`.")
        from http.client import HTTPConnection

        connection = HTTPConnection("bus")
        connection.sock = local
        return connection, "", {ACTOR_HEADER: json.dumps(self.actor._asdict())}

    def _suspended_daemon(self) -> int | None:
        """Its socket still takes calls. Without /proc, asking would slow every command."""
        with suppress(OSError, ValueError):
            pid = int(self.home.daemon_lock.read_bytes())
            if processes.PROC.exists() and processes.is_suspended(pid):
                return pid
        return None

    def _connect_afar(self, url: str, patience: float) -> tuple[Any, str, dict[str, str]]:
        from http.client import HTTPConnection, HTTPSConnection, InvalidURL
        from urllib.parse import urlsplit

        parts, token = urlsplit(url), os.environ.get("BUS_TOKEN", "").strip()
        if parts.scheme not in ("http", "https") or not token.isascii() or not token.isprintable():
            raise ConfigError(
                "BUS_URL is an http(s):// address, and BUS_TOKEN is from `bus token`."
            )
        if not token:
            raise ConfigError("BUS_URL needs BUS_TOKEN too. `bus token issue BOT` makes one.")
        try:
            kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
            connection = kind(parts.netloc, timeout=patience)
            connection.connect()
        except (OSError, InvalidURL) as error:
            raise Unreachable(f"{url} cannot be reached: {error}.") from None
        headers = {"Authorization": f"Bearer {token}", "Bus-Run": os.environ.get("BUS_RUN", "")}
        return connection, parts.path.rstrip("/"), headers
