"""A listener's connections. When it is full, one that is stalled on its client makes room."""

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

# Seconds for which a client may keep a full listener waiting.
IDLE_GRACE = 0.1  # until it has made a request that a token admits
TRANSFER_GRACE = 5.0  # for each piece of such a request, or of its answer

_FULL = problem(503, "Busy", "The daemon has too many connections. Try again in a moment.").body
_TURNED_AWAY = (
    b"HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\n"
    b"connection: close\r\ncontent-length: %d\r\n\r\n%b" % (len(_FULL), bytes(_FULL))
)


class Connection(HttpToolsProtocol):
    def __init__(self, config: Config, state: ServerState) -> None:
        super().__init__(config, state, {"connection": self})
        self.evictable_at = time.monotonic() + IDLE_GRACE
        self.request: Scope | None = None

    def standing(self) -> tuple[bool, float]:
        """The least goes first. A call that a token admitted is never closed for one without."""
        return bool(self.request and "actor" in self.request["state"]), self.evictable_at

    def evict(self) -> None:
        if not self.cycle:  # so it is true that nothing was done
            self.transport.write(_TURNED_AWAY)
        self.transport.abort()


class Connections:
    """Serves `app` to at most `most` clients. A third of the room is kept from calls that wait."""

    def __init__(self, app: ASGIApp, most: int, **options: Any) -> None:
        self._app = app
        self._most = most
        self._places = Semaphore(most * 2 // 3)
        self._config = Config(self._serve, interface="asgi3", **options)
        self._state = ServerState()

    async def accept(self, listening: socket.socket) -> None:
        """Until cancelled. Clients beyond the limit stay in the kernel's backlog meanwhile."""
        loop = asyncio.get_running_loop()
        listening.setblocking(False)
        while True:
            try:
                client, _ = listening.accept()
            except BlockingIOError:
                await anyio.wait_readable(listening)
                continue
            except OSError:  # the client has left, or something else has used up the descriptors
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
        await self._let_calls_end(0.2)  # time for a short call to be answered
        for connection in self._open():
            connection.transport.abort()
        await self._let_calls_end(2)

    async def _let_calls_end(self, patience: float) -> None:
        with anyio.move_on_after(patience, shield=True):
            while self._state.tasks:
                await anyio.sleep(0.01)

    def _open(self) -> list[Connection]:
        return [one for one in self._state.connections if isinstance(one, Connection)]

    async def _make_room(self) -> None:
        while len(self._state.connections) >= self._most:
            stalest = min(self._open(), key=Connection.standing)
            if stalest.evictable_at <= time.monotonic():
                stalest.evict()
                await anyio.lowlevel.checkpoint()
            else:
                await anyio.sleep(0.005)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Run one request. It can be evicted only while it waits on the client, or streams."""
        connection: Connection = scope["state"].pop("connection")
        before = min(connection.evictable_at, time.monotonic() + IDLE_GRACE)
        connection.evictable_at = inf
        connection.request, body_is_read = scope, False

        def deadline(grace: float) -> float:
            return time.monotonic() + grace if "actor" in scope["state"] else before

        @contextmanager
        def clients_move() -> Iterator[None]:
            connection.evictable_at = deadline(TRANSFER_GRACE)
            yield
            connection.evictable_at = inf

        async def receiving() -> Message:
            nonlocal body_is_read
            if body_is_read:  # it only listens for the client to leave
                return await receive()
            with clients_move():
                message = await receive()
            body_is_read = not message.get("more_body")
            return message

        async def sending(message: Message) -> None:
            if message.get("status") == 503:  # one who is turned away leaves the room at once
                message["headers"] = [*message["headers"], (b"connection", b"close")]
            with clients_move():
                await send(message)
            if message.get("more_body"):  # a stream may never end, and its client can open another
                connection.evictable_at = deadline(TRANSFER_GRACE)

        wait_limit.places.set(self._places)
        try:
            await self._app(scope, receiving, sending)
        finally:
            if connection.request is scope:  # or the client's next has begun
                unsent = connection.transport.get_write_buffer_size()
                connection.evictable_at = deadline(TRANSFER_GRACE if unsent else IDLE_GRACE)
                connection.request = scope if unsent else None
