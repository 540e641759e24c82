"""`bus mcp`: pass each request on stdin to a server, and its answer to stdout.

Every agent waits for this to start, so it imports little. Each request has its own connection,
which is closed to cancel it. The relay sends three lines: a `Call`, the session's `initialize`
request if it has one, and the request. The server sends lines that start with a word:

    writing       It is about to change something, and waits for a line in reply.
    wrote JSON    The result of that change.
    answer JSON   The response, for the client.

It also sends empty lines, to show that it is alive. If it is lost, the relay repeats the request
elsewhere, with what it has heard, so that no change is made twice.
"""

import json
import os
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from adapters.client import connect
from bus.base.actor import Actor, identify
from bus.base.home import Home
from bus.base.times import countdown
from bus.base.wire import READ_TIMEOUT, WRITE_TIMEOUT
from bus.errors import Unreachable

DEFAULT_NAME = "mcp"
DEFAULT_PATIENCE = 50  # seconds
PARSE_ERROR, INVALID_REQUEST, INTERNAL_ERROR = -32700, -32600, -32603


class Call(NamedTuple):
    actor: dict[str, Any]
    patience: float
    key: str  # for the message that it may send
    writes: list[str | None]  # of earlier attempts: each one's result, or None if it is unknown


def identify_agent(bot: str | None, meta: Any) -> Actor:
    """Identify a call's caller. One server may serve several sessions, but never a person."""
    # Codex passes its session id here, and not in the environment.
    thread = _field(meta, "x-codex-turn-metadata", "session_id") or _field(meta, "threadId")
    actor = identify(bot, thread=thread)
    return actor._replace(name=DEFAULT_NAME, person=False, guessed=True) if actor.person else actor


def error_response(id: object, code: int, message: str) -> bytes:
    response = {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}
    return json.dumps(response).encode() + b"\n"


class Relay:
    def __init__(self, bot: str | None = None, patience: float = DEFAULT_PATIENCE) -> None:
        self._bot = bot
        self._patience = patience
        self._actor = identify_agent(bot, None)  # a bad name is refused at the start
        self._home = Home()
        self._standby = Standby()
        self._handshake = b"\n"
        self._open: dict[object, Request] = {}  # by id
        self._printing = threading.Lock()

    def run(self) -> None:
        """Serve until stdin ends. That cancels tool calls, which may wait for a long time."""
        for line in sys.stdin.buffer:
            if text := line.decode("utf-8-sig", "replace").strip():
                self._take(text)
        for request in list(self._open.values()):
            if request.calls_a_tool:
                request.cancel()
            else:
                request.thread.join()

    def _take(self, text: str) -> None:
        try:
            message = json.loads(text)
        except (ValueError, RecursionError):
            self._print(error_response(None, PARSE_ERROR, "The line is not JSON."))
            return
        method, id = _field(message, "method"), _field(message, "id")
        if method == "notifications/cancelled":
            cancelled = _field(message, "params", "requestId")
            if isinstance(cancelled, int | str) and (request := self._open.get(cancelled)):
                request.cancel()
        elif method and isinstance(id, int | str):
            self._start(id, method, _field(message, "params", "_meta"), f"{text}\n".encode())
        elif not isinstance(message, dict) or (method and "id" in message):
            self._print(error_response(None, INVALID_REQUEST, "That is not a JSON-RPC request."))

    def _start(self, id: object, method: object, meta: Any, line: bytes) -> None:
        # A probe for the newer protocol stands alone, as its client may yet choose the older one.
        handshake = b"\n" if method in ("initialize", "server/discover") else self._handshake
        if method == "initialize":
            self._handshake = line
        request = self._open[id] = Request(handshake + line, calls_a_tool=method == "tools/call")
        actor = identify_agent(self._bot, meta) if request.calls_a_tool else self._actor
        request.thread = threading.Thread(target=self._pass, args=[id, request, actor], daemon=True)
        request.thread.start()

    def _pass(self, id: object, request: "Request", actor: Actor) -> None:
        call, left = Call(actor._asdict(), 0, os.urandom(12).hex(), []), countdown(self._patience)
        answer = None
        try:
            for server in self._servers():
                with server:
                    answer = request.attempt(server, call._replace(patience=max(left(), 0)))
                if answer or request.cancelled:
                    break
        finally:
            if not request.cancelled:
                reason = "The bus's tool server keeps failing. It may or may not have done that."
                self._print(answer or error_response(id, INTERNAL_ERROR, reason))
            if self._open.get(id) is request:
                del self._open[id]

    def _servers(self) -> Iterator[socket.socket]:
        """Yield a connection for each attempt. There are two rounds, as a standby may be leaving."""
        for _ in range(2):
            if not os.environ.get("BUS_URL"):
                with suppress(Unreachable):
                    yield connect(self._home, self._home.mcp_socket, READ_TIMEOUT)
            yield self._standby.connect()

    def _print(self, line: bytes) -> None:
        left = memoryview(line)
        with self._printing, suppress(BrokenPipeError):
            while left:  # unbuffered, as a thread must hold no lock of Python's at exit
                left = left[os.write(1, left) :]


class Request:
    """A request that has not been answered yet."""

    thread: threading.Thread

    def __init__(self, lines: bytes, *, calls_a_tool: bool) -> None:
        self.calls_a_tool = calls_a_tool
        self.cancelled = False
        self._lines = lines
        self._server: socket.socket | None = None

    def cancel(self) -> None:
        self.cancelled = True
        if self._server:
            with suppress(OSError):
                self._server.shutdown(socket.SHUT_RDWR)

    def attempt(self, server: socket.socket, call: Call) -> bytes | None:
        """Return the answer, or None if the server is lost. Its writes are added to `call`."""
        self._server, timeout = server, server.gettimeout()
        if self.cancelled:
            return None
        with suppress(OSError), server.makefile("rb") as lines:
            server.sendall(json.dumps(call._asdict()).encode() + b"\n" + self._lines)
            while (line := lines.readline()).endswith(b"\n"):
                word, _, rest = line.partition(b" ")
                if word == b"answer":
                    return rest
                if word == b"writing\n":
                    call.writes.append(None)
                    server.settimeout(timeout and WRITE_TIMEOUT)
                    server.sendall(b"\n")
                elif word == b"wrote":
                    call.writes[-1] = rest.decode()
                    server.settimeout(timeout)
        return None


class Standby:
    """A child process that serves while the daemon does not. It ends when the daemon is back."""

    def __init__(self) -> None:
        self._control: socket.socket | None = None
        self._lock = threading.Lock()

    def connect(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with self._lock, theirs:
            if not self._hand_over(theirs):
                self._start()
                self._hand_over(theirs)
        return ours

    def _hand_over(self, connection: socket.socket) -> bool:
        with suppress(OSError):
            if self._control:
                return bool(socket.send_fds(self._control, [b"."], [connection.fileno()]))
        return False

    def _start(self) -> None:
        import subprocess

        if self._control:
            self._control.close()
        self._control, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-P", "-m", "adapters.mcp.standby"]
            child = subprocess.Popen(command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL)
        threading.Thread(target=child.wait, daemon=True).start()


def _field(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value
