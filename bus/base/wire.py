"""Call the daemon's HTTP API at a URL, and decode its answers.

Importing `http.client` takes longer than a call on the daemon's socket, so it is imported late.
"""

import json
import os
import select
import socket
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from bus import errors
from bus.base.text import one_line
from bus.errors import BusError, ConfigError, NoResponse, TooLarge, Unreachable

if TYPE_CHECKING:
    from http.client import HTTPConnection, HTTPResponse

PREFIX = "/api/v1"
READ_TIMEOUT = 4.0
WRITE_TIMEOUT = 40.0  # longer than a writer waits for the database's lock
WAIT_SLICE = 10.0  # a long wait is made of calls of at most this many seconds
MAX_IDLE = 3.0  # seconds; the daemon closes a connection that is idle for 5
UNKNOWN_OUTCOME = "It may or may not have done that; check before repeating it."
NO_ANSWER = "The daemon took the call, and did not answer."
_NOT_TLS = "WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"  # OpenSSL's words, before and since 3.2


def decode(status: int, reason: str, content_type: str | None, body: bytes) -> Any:
    """Return the JSON value of a response, or raise the error that it names."""
    if content_type != "application/json":
        if status == 413:
            raise TooLarge("A proxy in front of the daemon refused the request as too large (413).")
        raise NoResponse(f"The daemon answered {status} {reason}.")
    answer = json.loads(body)
    if status == 200:
        return answer
    error = getattr(errors, answer.get("error", ""), BusError)
    raise error(answer.get("message", f"The daemon answered {status}. Is it an older one?"))


def read(response: "HTTPResponse") -> Any:
    kind = response.getheader("Content-Type")
    return decode(response.status, response.reason, kind, response.read())


class Hangup:
    """Lets another thread end a call that is waiting for its answer."""

    def __init__(self) -> None:
        self.done = False
        self.socket: socket.socket | None = None

    def __call__(self) -> None:
        self.done = True
        if waiting := self.socket:
            with suppress(OSError):
                waiting.shutdown(socket.SHUT_RDWR)


class Remote:
    """A daemon's port. Connections are reused, and any thread may call."""

    def __init__(self, url: str, token: str | None = None) -> None:
        from urllib.parse import urlsplit

        self.url = url.strip().rstrip("/")
        self._token = token = (token or os.environ.get("BUS_TOKEN", "")).strip()
        self._idle: list[tuple[HTTPConnection, int, float]] = []  # with a pid, and since when
        self._has_answered = False
        scheme = self.url.partition("://")[0].lower()
        if scheme not in ("http", "https") or not token.isascii() or not token.isprintable():
            raise ConfigError(
                "BUS_URL is an http(s):// address, and BUS_TOKEN is from `bus token`."
            )
        if not token:
            raise ConfigError("BUS_URL needs BUS_TOKEN too. `bus token issue BOT` makes one.")
        try:
            self._parts = urlsplit(self.url)
        except ValueError as error:
            raise ConfigError(f"BUS_URL is not an address: {error}.") from None

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop()[0].close()

    __del__ = close

    def call(
        self,
        name: str,
        request: bytes,
        timeout: float = WRITE_TIMEOUT,
        *,
        run: str | None = None,
        agent: bool = False,
        hangup: Hangup | None = None,
    ) -> Any:
        """Call an operation with JSON arguments. `run` is the token of the caller's run.

        An `agent` that holds a teammate's token says so, and gives up what only a person may do.
        """
        headers = {"Content-Type": "application/json"} | ({"Bus-Run": run} if run else {})
        headers |= {"Bus-Agent": "1"} if agent else {}
        with self.open("POST", f"{PREFIX}/{name}", request, headers, timeout, hangup) as response:
            return read(response)

    @contextmanager
    def open(
        self,
        method: str,
        path: str,
        body: bytes | Iterable[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = WRITE_TIMEOUT,
        hangup: Hangup | None = None,
    ) -> Iterator["HTTPResponse"]:
        """Make a request. An OSError in the block counts as the connection's."""
        from http.client import HTTPException
        from ssl import SSLEOFError

        connection, hangup, reusable = self._connection(timeout), hangup or Hangup(), False
        headers = {"Authorization": f"Bearer {self._token}", **(headers or {})}
        hangup.socket = connection.sock
        try:
            if hangup.done:
                raise ConnectionAbortedError
            with suppress(ConnectionError, SSLEOFError):  # it may answer without reading to the end
                connection.request(method, self._parts.path + path, body, headers)
            with connection.getresponse() as response:
                self._require_right_address(response)
                yield response
                reusable = (
                    response.status == 200 and response.isclosed() and not response.will_close
                )
        except (OSError, HTTPException) as error:
            if not (hangup.done or self._has_answered or isinstance(error, TimeoutError)):
                self._refuse_if_tls()
            raise NoResponse(NO_ANSWER) from None
        finally:
            hangup.socket = None
            if reusable and not hangup.done:
                self._idle.append((connection, os.getpid(), time.monotonic()))
            else:
                connection.close()

    def _require_right_address(self, response: "HTTPResponse") -> None:
        if response.status in (301, 302, 303, 307, 308):
            target = one_line(response.getheader("Location", "").partition(PREFIX)[0], 200)
            raise ConfigError(f"{self.url} redirects to {target}. Give the bus's own address.")
        if response.status == 400 and response.getheader("Content-Type") != "application/json":
            self._refuse_if_tls()
        self._has_answered = True

    def _refuse_if_tls(self) -> None:
        """A TLS port answers plain HTTP with a 400, an alert or a reset, so try a handshake."""
        import ssl

        if self._parts.scheme == "https":
            return
        address = host, _ = self._parts.hostname, self._parts.port or 80
        try:
            with socket.create_connection(address, READ_TIMEOUT) as plain:
                ssl.create_default_context().wrap_socket(plain, server_hostname=host).close()
        except ssl.SSLCertVerificationError:
            pass
        except OSError:
            return
        raise ConfigError(f"The port of {self.url} speaks TLS. Write https:// instead.")

    def _connection(self, timeout: float) -> "HTTPConnection":
        from http.client import HTTPConnection, HTTPSConnection, InvalidURL

        with suppress(IndexError):
            while True:
                connection, pid, since = self._idle.pop()
                is_fresh = pid == os.getpid() and time.monotonic() - since < MAX_IDLE
                if is_fresh and not _has_hung_up(connection.sock):
                    connection.sock.settimeout(timeout)
                    return connection
                connection.close()
        try:
            kind = HTTPSConnection if self._parts.scheme == "https" else HTTPConnection
            connection = kind(self._parts.netloc, timeout=timeout)
            connection.connect()
        except (OSError, InvalidURL) as error:
            if getattr(error, "reason", None) in _NOT_TLS:
                raise ConfigError(
                    f"The port of {self.url} does not speak TLS. Give the address of a TLS proxy, "
                    "or write http:// on a network that you trust."
                ) from None
            raise Unreachable(f"{self.url} cannot be reached: {error}.") from None
        return connection


def _has_hung_up(idle: socket.socket) -> bool:
    poller = select.poll()
    poller.register(idle, select.POLLIN)
    return bool(poller.poll(0))
