"""Answer one request of `relay`, which describes what they say to each other."""

import json
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib import import_module
from math import inf
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

import anyio
from anyio import from_thread, to_thread
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteReceiveStream

from adapters.client import Client
from adapters.mcp.relay import Call
from bus.base.actor import Actor
from bus.base.wire import UNKNOWN_OUTCOME, WRITE_TIMEOUT
from bus.errors import NoResponse

if TYPE_CHECKING:
    from bus.store.engine import Store

HEARTBEAT = 1.0  # seconds
GONE = (anyio.BrokenResourceError, anyio.IncompleteRead, OSError)

Respond = Callable[[tuple[Client, float], bytes, bytes], Awaitable[bytes]]
_respond: Respond | None = None


async def load() -> Respond:
    """Import the SDK and build its server, once. That takes 0.4 s, so a thread does it."""
    global _respond
    if not _respond:
        _respond = (await to_thread.run_sync(import_module, "adapters.mcp.session")).respond
    return _respond


class Link:
    """A connection to a relay. A tool's thread may call `say` and `may_write`."""

    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream
        self._incoming = BufferedByteReceiveStream(stream)
        self._queue, self._queued = anyio.create_memory_object_stream[bytes](inf)
        self._replies: SimpleQueue[bool] = SimpleQueue()

    async def serve(self, client: "Callable[[Call, Link], Client]") -> None:
        """Answer the request, unless the relay hangs up first."""

        async def answer() -> None:
            respond = await load()
            response = await respond((client(call, self), call.patience), handshake, request)
            self._queue.send_nowait(b"answer " + response)

        async with self._stream, self._queue, self._queued, anyio.create_task_group() as group:
            with suppress(*GONE):
                with anyio.fail_after(WRITE_TIMEOUT):
                    header, handshake, request = [await self._line() for _ in range(3)]
                call = Call(*map(json.loads(header).get, Call._fields))
                group.start_soon(self._send_queued, group.cancel_scope)
                group.start_soon(answer)
                await self._take_replies()
            group.cancel_scope.cancel()

    def say(self, line: str) -> None:
        from_thread.run_sync(self._queue.send_nowait, f"{line}\n".encode())

    def may_write(self) -> bool:
        """Announce a change, and wait until the relay knows of it or has gone."""
        self.say("writing")
        return self._replies.get()

    async def _line(self) -> bytes:
        return await self._incoming.receive_until(b"\n", sys.maxsize)

    async def _take_replies(self) -> None:
        try:
            while True:
                await self._line()
                self._replies.put(True)
        finally:
            self._replies.put(False)

    async def _send_queued(self, call: anyio.CancelScope) -> None:
        with suppress(*GONE):
            while True:
                line = b"\n"
                with anyio.move_on_after(HEARTBEAT):
                    line = await self._queued.receive()
                with anyio.fail_after(WRITE_TIMEOUT):
                    await self._stream.send(line)
        call.cancel()


class RepeatableClient(Client):
    """Makes a tool safe to run again: a change that an earlier attempt began is not repeated."""

    def __init__(self, call: Call, link: Link, owner: Client) -> None:
        """It uses the store of `owner`, so that only one is opened."""
        super().__init__(Actor.parse(call.actor)._replace(person=False), owner.home)
        self.url = owner.url
        self.checkpoint = from_thread.check_cancelled
        self._owner = owner
        self._key = call.key
        self._earlier = list(call.writes)
        self._link = link

    def store(self) -> "Store":
        return self._owner.store()

    def send(self, **args: Any) -> Any:
        return super().send(**args, key=self._key)

    def write(self, name: str, /, **args: Any) -> Any:
        if not self._earlier and self._link.may_write():
            result = super().write(name, **args)
            self._link.say(f"wrote {json.dumps(result)}")
            return result
        if self._earlier and (earlier := self._earlier.pop(0)):
            return json.loads(earlier)
        raise NoResponse(f"The bus stopped before it answered. {UNKNOWN_OUTCOME}")
