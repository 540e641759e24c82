"""Keeps one token's messages within Telegram's flood limits."""

import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import anyio

from dispatcher.courier import Postponed

CHAT_GAP = 1.0  # seconds between messages to one chat
TOKEN_GAP = 1 / 30  # seconds between any two messages
GROUP_PER_MINUTE = 20
RESERVED_FOR_PEOPLE = 5  # of those, so that background messages never delay an answer
PROGRESS_GAP = 6.0  # seconds between progress updates in a chat, which so take half of a group's
MAX_SLEEP = 2.0  # seconds; a longer wait postpones the delivery


@dataclass
class _Chat:
    lock: anyio.Lock = field(default_factory=anyio.Lock)
    sent: deque[float] = field(default_factory=lambda: deque(maxlen=GROUP_PER_MINUTE))
    held_until: float = 0
    progress_at: float = 0  # when progress may next be shown


class RateLimiter:
    def __init__(self) -> None:
        self._chats: dict[int, _Chat] = {}
        self._next_slot = 0.0

    @asynccontextmanager
    async def slot(self, id: int, *, background: bool = False) -> AsyncIterator[None]:
        """Wait until one message may be sent to the chat. Raise `Postponed` if the wait is long."""
        chat = self._chats.setdefault(id, _Chat())
        async with chat.lock:
            if (wait := self._free_at(id, background) - time.monotonic()) > MAX_SLEEP:
                raise Postponed("Keeping to Telegram's flood limit.", wait)
            await anyio.sleep(max(wait, 0))
            await self._await_token()
            try:
                yield
            finally:
                chat.sent.append(time.monotonic())

    def has_spare_slot(self, id: int) -> bool:
        """Whether progress may be shown now. It never queues, so it is never ahead of an answer."""
        chat = self._chats.setdefault(id, _Chat())
        free_at = max(self._free_at(id, True), chat.progress_at)
        return not chat.lock.locked() and free_at <= time.monotonic()

    @asynccontextmanager
    async def spare_slot(self, id: int) -> AsyncIterator[None]:
        """Count a progress update. It holds no lock, so a slow one keeps no answer waiting."""
        chat, started = self._chats[id], time.monotonic()
        chat.sent.append(started)
        chat.progress_at = started + PROGRESS_GAP
        await self._await_token()
        try:
            yield
        finally:
            if chat.sent[-1] == started:  # the gap runs from when Telegram took it
                chat.sent[-1] = time.monotonic()

    async def wait_for_send(self, id: int) -> None:
        """Wait until any message that is being sent to the chat has been recorded."""
        if chat := self._chats.get(id):
            with anyio.move_on_after(MAX_SLEEP):
                async with chat.lock:
                    pass

    def hold(self, id: int, seconds: float) -> None:
        chat = self._chats.setdefault(id, _Chat())
        chat.held_until = max(chat.held_until, time.monotonic() + seconds)

    def is_held(self, id: int) -> bool:
        return id in self._chats and self._chats[id].held_until > time.monotonic()

    def _free_at(self, id: int, background: bool) -> float:
        chat = self._chats[id]
        free_at = max(chat.held_until, chat.sent[-1] + CHAT_GAP if chat.sent else 0)
        limit = GROUP_PER_MINUTE - RESERVED_FOR_PEOPLE if background else GROUP_PER_MINUTE
        if id < 0 and len(chat.sent) >= limit:
            return max(free_at, chat.sent[-limit] + 60)
        return free_at

    async def _await_token(self) -> None:
        send_at = max(self._next_slot, time.monotonic())
        self._next_slot = send_at + TOKEN_GAP
        await anyio.sleep(max(send_at - time.monotonic(), 0))
