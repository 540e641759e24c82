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
MAX_SLEEP = 2.0  # seconds; a longer wait postpones the delivery


@dataclass
class _Chat:
    lock: anyio.Lock = field(default_factory=anyio.Lock)
    sent: deque[float] = field(default_factory=lambda: deque(maxlen=GROUP_PER_MINUTE))
    held_until: float = 0


class RateLimiter:
    def __init__(self) -> None:
        self._chats: dict[int, _Chat] = {}
        self._next_slot = 0.0

    @asynccontextmanager
    async def slot(self, id: int, *, background: bool = False) -> AsyncIterator[None]:
        """Wait until one message may be sent to the chat. Raise `Postponed` if the wait is long."""
        chat = self._chats.setdefault(id, _Chat())
        async with chat.lock:
            free_at = max(chat.held_until, chat.sent[-1] + CHAT_GAP if chat.sent else 0)
            limit = GROUP_PER_MINUTE - RESERVED_FOR_PEOPLE if background else GROUP_PER_MINUTE
            if id < 0 and len(chat.sent) >= limit:
                free_at = max(free_at, chat.sent[-limit] + 60)
            if (wait := free_at - time.monotonic()) > MAX_SLEEP:
                raise Postponed("Keeping to Telegram's flood limit.", wait)
            await anyio.sleep(max(wait, 0))
            send_at = max(self._next_slot, time.monotonic())
            self._next_slot = send_at + TOKEN_GAP
            await anyio.sleep(max(send_at - time.monotonic(), 0))
            try:
                yield
            finally:
                chat.sent.append(time.monotonic())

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
