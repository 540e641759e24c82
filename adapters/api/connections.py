"""Limit a listener's connections. When it is full, evict one that is waiting on its client."""

import asyncio
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from threading import Semaphore
from typing import Any

import anyio
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from adapters.api.routes import problem
from bus.base import wait_limit

# How many seconds a client may stall before its connection can be evicted.
IDLE_GRACE = 0.1  # when it has no authenticated request in progress
TRANSFER_GRACE = 5.0  # for each chunk of an authenticated request or of its response

_BUSY = problem(503, "Busy", "The daemon has too many connections. Try again in a moment.").body
_BUSY_RESPONSE = (
    b"HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\n"
    b"connection: close\r\ncontent-length: %d\r\n\r\n%b" % (len(_BUSY), bytes(_BUSY))
)


class Connection(HttpToolsProtocol):
    def __init__(self, config: Config, state: ServerState) -> None:
        super().__init__(config, state, {"connection": self})
        self.evictable_at = time.monotonic() + IDLE_GRACE
        self.request: Scope | None = None

    def eviction_order(self) -> tuple[bool, float]:
        """Sort key: unauthenticated connections are evicted first, then the longest stalled."""
        return bool(self.request and "actor" in self.request["state"]), self.evictable_at

    def evict(self) -> None:
        if not self.cycle:  # no request has begun, so the client can safely retry
            self.transport.write(_BUSY_RESPONSE)
        self.transport.abort()


class Connections:
    """Serves `app` to at most `limit` clients. Calls that wait may take two thirds of those."""

    def __init__(self, app: ASGIApp, limit: int, **options: Any) -> None:
        self._app = app
        self._limit = limit
        self._wait_slots = Semaphore(limit * 2 // 3)
        self._config = Config(self._serve, interface="asgi3", **options)
        self._state = ServerState()

    async def accept(self, listening: socket.socket) -> None:
        """Accept clients until cancelled. Those over the limit wait in the kernel's backlog."""
        loop = asyncio.get_running_loop()
        listening.setblocking(False)
        while True:
            try:
                client, _ = listening.accept()
            except BlockingIOError:
                await anyio.wait_readable(listening)
                continue
            except OSError:  # the client has gone, or the process is out of file descriptors
                await anyio.sleep(0.05)
                continue
            try:
                await self._make_room()
                await loop.connect_accepted_socket(
                    lambda: Connection(self._config, self._state), client
                )
            except OSError:
                client.close()
            except BaseException:
                client.close()
                raise

    async def close(self) -> None:
        await self._drain(0.2)  # time for a short call to be answered
        for connection in self._open():
            connection.transport.abort()
        await self._drain(2)

    async def _drain(self, timeout: float) -> None:
        with anyio.move_on_after(timeout, shield=True):
            while self._state.tasks:
                await anyio.sleep(0.01)

    def _open(self) -> list[Connection]:
        return [one for one in self._state.connections if isinstance(one, Connection)]

    async def _make_room(self) -> None:
        while len(self._state.connections) >= self._limit:
            victim = min(self._open(), key=Connection.eviction_order)
            if victim.evictable_at <= time.monotonic():
                victim.evict()
                await anyio.lowlevel.checkpoint()
            else:
                await anyio.sleep(0.005)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Run one request. It can be evicted only while it waits on the client, or streams."""
        connection: Connection = scope["state"].pop("connection")
        anonymous_deadline = min(connection.evictable_at, time.monotonic() + IDLE_GRACE)
        connection.evictable_at = inf
        connection.request, body_is_read = scope, False

        def deadline(grace: float) -> float:
            return time.monotonic() + grace if "actor" in scope["state"] else anonymous_deadline

        @contextmanager
        def waiting_on_client() -> Iterator[None]:
            connection.evictable_at = deadline(TRANSFER_GRACE)
            yield
            connection.evictable_at = inf

        async def tracked_receive() -> Message:
            nonlocal body_is_read
            if body_is_read:  # the app is only listening for a disconnect
                return await receive()
            with waiting_on_client():
                message = await receive()
            body_is_read = not message.get("more_body")
            return message

        async def tracked_send(message: Message) -> None:
            if message.get("status") == 503:  # free a refused client's connection at once
                message["headers"] = [*message["headers"], (b"connection", b"close")]
            with waiting_on_client():
                await send(message)
            if message.get("more_body"):  # a stream may never end, and its client can open another
                connection.evictable_at = deadline(TRANSFER_GRACE)

        wait_limit.slots.set(self._wait_slots)
        try:
            await self._app(scope, tracked_receive, tracked_send)
        finally:
            if connection.request is scope:  # otherwise the client's next request has begun
                unsent = connection.transport.get_write_buffer_size()
                connection.evictable_at = deadline(TRANSFER_GRACE if unsent else IDLE_GRACE)
                connection.request = scope if unsent else None
