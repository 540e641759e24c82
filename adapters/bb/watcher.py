"""Syncs cards with bb's threads. Its WebSocket says which changed, and a listing says how."""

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
HealthReporter = Callable[[bool, str], Awaitable[None]]
FULL_SYNC_INTERVAL = 60  # seconds between full listings, in case the socket missed a change
POLL_INTERVAL = 5  # seconds between full listings when there is no socket
DEBOUNCE = 0.03  # seconds to wait for more, as changes come in bursts
BATCH_SIZE = 200  # threads per transaction, so that a backfill never holds up the bus
MAX_CONCURRENT_CALLS = 8

log = logging.getLogger("bus")


class Watcher:
    def __init__(self, bb: Bb, caller: Caller, report: HealthReporter) -> None:
        self._bb = bb
        self._caller = caller
        self._report = report
        # Held from a listing until it is recorded, so that no action makes it stale meanwhile.
        self.lock = anyio.Lock()

    async def run(self) -> None:
        failures = 0
        while True:
            try:
                async with self._subscription() as socket:
                    await self._locked_refresh()
                    failures, how = 0, "following" if socket else "its socket is shut; polling"
                    await self._report(True, f"{how} {self._bb}")
                    await (self._follow(socket) if socket else anyio.sleep(POLL_INTERVAL))
            except BbError as error:
                await self._report(False, str(error))
            failures += 1
            await anyio.sleep(backoff(0.25, failures, POLL_INTERVAL))

    async def refresh(self, ids: Collection[str] = ()) -> None:
        """Update the cards of these threads, or of all. The caller holds `lock`."""
        listed = await self._bb.threads(ids)
        known = {thread.id for thread in listed}
        if not ids or not await self._caller.soon(mirror.knows_projects, listed):
            await self._caller.soon(mirror.connect, await self._bb.projects())
        updates = await self._caller.soon(mirror.changes, listed)
        for start in range(0, len(updates), BATCH_SIZE):
            batch = updates[start : start + BATCH_SIZE]
            shown = [one.thread.id for one in batch if one.shown]
            last_messages = await _fetch_each(self._bb.last_message, shown)
            await self._caller.soon(mirror.record, batch, last_messages)

        expected = ids or [thread.id for thread in await self._caller.soon(remote_threads.load_all)]
        missing = await _fetch_each(self._bb.is_deleted, [id for id in expected if id not in known])
        if deleted := [id for id in missing if missing[id]]:
            await self._caller.soon(mirror.mark_deleted, deleted)

    async def _locked_refresh(self, ids: Collection[str] = ()) -> None:
        async with self.lock:
            await self.refresh(ids)

    @asynccontextmanager
    async def _subscription(self) -> AsyncIterator[ClientConnection | None]:
        address = f"ws{self._bb.url[len('http') :]}/ws"
        socket: ClientConnection | None
        async with AsyncExitStack() as stack:
            try:
                socket = await connect(address, proxy=None, max_queue=None, open_timeout=5)
                stack.push_async_callback(_close, socket)
                for kind in ("thread-list", "project-list"):
                    await socket.send(json.dumps({"type": "subscribe", "target": {"kind": kind}}))
                # bb does not acknowledge a subscription, so the reply to a ping stands for that.
                await socket.send(json.dumps({"type": "ping"}))
                with anyio.move_on_after(1):
                    await socket.recv()
            except (OSError, WebSocketException) as error:
                log.debug("No socket to %s: %s", self._bb, error)
                socket = None
            yield socket

    async def _follow(self, socket: ClientConnection) -> None:
        """Refresh the threads that the socket reports, until it closes."""
        full_sync_at = anyio.current_time() + FULL_SYNC_INTERVAL
        with suppress(WebSocketException):
            while True:
                changed: set[str | None] = set()
                with anyio.CancelScope(deadline=full_sync_at) as listening:
                    while True:
                        changed |= _changed_threads(await socket.recv())
                        if changed:
                            soon = anyio.current_time() + DEBOUNCE
                            listening.deadline = min(listening.deadline, soon)
                if None in changed or not changed or anyio.current_time() >= full_sync_at:
                    changed, full_sync_at = set(), anyio.current_time() + FULL_SYNC_INTERVAL
                await self._locked_refresh([*filter(None, changed)])


async def _close(socket: ClientConnection) -> None:
    with anyio.move_on_after(1, shield=True):
        await socket.close()
    socket.transport.abort()


def _changed_threads(message: str | bytes) -> set[str | None]:
    """Return the ids of the threads that a message reports. None among them means any thread."""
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


async def _fetch_each(fetch: Callable[[str], Awaitable[T]], ids: Sequence[str]) -> dict[str, T]:
    answers: dict[str, T] = {}
    waiting = iter(ids)

    async def work() -> None:
        for id in waiting:
            answers[id] = await fetch(id)

    try:
        async with anyio.create_task_group() as group:
            for _ in ids[:MAX_CONCURRENT_CALLS]:
                group.start_soon(work)
    except* BbError as errors:
        raise errors.exceptions[0] from None
    return answers
