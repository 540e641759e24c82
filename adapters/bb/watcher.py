"""Following a bb server. Its socket says which threads changed, and a listing says how."""

import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TypeVar

import anyio
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException

from adapters.bb.api import Bb, BbError
from bus.base.times import backoff
from bus.core.caller import Caller
from bus.integrations.bb import mirror, remote_threads

T = TypeVar("T")
Report = Callable[[bool, str], Awaitable[None]]
SWEEP = 60  # seconds between full listings, in case the socket left something out
POLL = 5  # the same, with no socket
GATHER = 0.03  # changes come in bursts
BATCH = 200  # threads a transaction, so that a backfill never holds up the bus
AT_ONCE = 8

log = logging.getLogger("bus")


class Watcher:
    def __init__(self, bb: Bb, caller: Caller, report: Report) -> None:
        self._bb = bb
        self._caller = caller
        self._report = report
        # Held from a listing until it is recorded, so that an act cannot make it stale on the way.
        self.turn = anyio.Lock()

    async def run(self) -> None:
        failures = 0
        while True:
            try:
                async with self._subscription() as socket:
                    await self._look()
                    failures, how = 0, "following" if socket else "its socket is shut; polling"
                    await self._report(True, f"{how} {self._bb}")
                    await (self._follow(socket) if socket else anyio.sleep(POLL))
            except BbError as error:
                await self._report(False, str(error))
            failures += 1
            await anyio.sleep(backoff(0.25, failures, POLL))

    async def refresh(self, ids: Collection[str] = ()) -> None:
        """Bring these threads' cards up to date, or all. The caller holds the turn."""
        listed = await self._bb.threads(ids)
        known = {thread.id for thread in listed}
        if not ids or not await self._caller.soon(mirror.knows_projects, listed):
            await self._caller.soon(mirror.connect, await self._bb.projects())
        news = await self._caller.soon(mirror.changes, listed)
        for start in range(0, len(news), BATCH):
            batch = news[start : start + BATCH]
            words = await _each(self._bb.last_words, [one.thread.id for one in batch if one.shown])
            await self._caller.soon(mirror.record, batch, words)

        expected = ids or [thread.id for thread in await self._caller.soon(remote_threads.load_all)]
        missing = await _each(self._bb.is_deleted, [id for id in expected if id not in known])
        if deleted := [id for id in missing if missing[id]]:
            await self._caller.soon(mirror.mark_deleted, deleted)

    async def _look(self, ids: Collection[str] = ()) -> None:
        async with self.turn:
            await self.refresh(ids)

    @asynccontextmanager
    async def _subscription(self) -> AsyncIterator[ClientConnection | None]:
        address = f"ws{self._bb.url[len('http') :]}/ws"
        socket: ClientConnection | None
        async with AsyncExitStack() as stack:
            try:
                socket = await connect(address, proxy=None, max_queue=None, open_timeout=5)
                stack.push_async_callback(_hang_up, socket)
                for kind in ("thread-list", "project-list"):
                    await socket.send(json.dumps({"type": "subscribe", "target": {"kind": kind}}))
                # Nothing acknowledges a subscription, but what answers this comes after it.
                await socket.send(json.dumps({"type": "ping"}))
                with anyio.move_on_after(1):
                    await socket.recv()
            except (OSError, WebSocketException) as error:
                log.debug("No socket to %s: %s", self._bb, error)
                socket = None
            yield socket

    async def _follow(self, socket: ClientConnection) -> None:
        """Until the socket closes."""
        sweep_at = anyio.current_time() + SWEEP
        with suppress(WebSocketException):
            while True:
                changed: set[str | None] = set()
                with anyio.CancelScope(deadline=sweep_at) as listening:
                    while True:
                        changed |= _subjects(await socket.recv())
                        if changed:
                            soon = anyio.current_time() + GATHER
                            listening.deadline = min(listening.deadline, soon)
                if None in changed or not changed or anyio.current_time() >= sweep_at:
                    changed, sweep_at = set(), anyio.current_time() + SWEEP
                await self._look([*filter(None, changed)])


async def _hang_up(socket: ClientConnection) -> None:
    with anyio.move_on_after(1, shield=True):
        await socket.close()
    socket.transport.abort()


def _subjects(message: str | bytes) -> set[str | None]:
    """The thread that a message is about, None if that could be any, or nothing."""
    try:
        change = json.loads(message)
    except ValueError:
        return set()
    match change:
        case {"changes": ["events-appended"]}:  # comes with every word that an agent writes
            return set()
        case {"type": "changed", "entity": "thread", "id": str(id)}:
            return {id}
        case {"type": "changed"}:
            return {None}
    return set()


async def _each(ask: Callable[[str], Awaitable[T]], ids: Sequence[str]) -> dict[str, T]:
    answers: dict[str, T] = {}
    waiting = iter(ids)

    async def work() -> None:
        for id in waiting:
            answers[id] = await ask(id)

    try:
        async with anyio.create_task_group() as group:
            for _ in ids[:AT_ONCE]:
                group.start_soon(work)
    except* BbError as errors:
        raise errors.exceptions[0] from None
    return answers
