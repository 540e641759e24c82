"""Keeping one token within Telegram's flood limits."""

import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import anyio

from dispatcher.courier import Postponed

CHAT_GAP = 1.0  # seconds between messages to one chat
TOKEN_GAP = 1 / 30  # and between any two
GROUP_MINUTE = 20
KEPT_FOR_PEOPLE = 5  # of a group's minute, so that no backlog keeps an answer waiting
LONGEST_SLEEP = 2.0  # a longer wait gives its place back to the courier


@dataclass
class _Chat:
    lock: anyio.Lock = field(default_factory=anyio.Lock)
    sent: deque[float] = field(default_factory=lambda: deque(maxlen=GROUP_MINUTE))
    held_until: float = 0


class Pace:
    def __init__(self) -> None:
        self._chats: dict[int, _Chat] = {}
        self._next_slot = 0.0

    @asynccontextmanager
    async def turn(self, id: int, *, background: bool = False) -> AsyncIterator[None]:
        """Room for one message. Raises `Postponed` if that is a while off."""
        chat = self._chats.setdefault(id, _Chat())
        async with chat.lock:
            free_at = max(chat.held_until, chat.sent[-1] + CHAT_GAP if chat.sent else 0)
            share = GROUP_MINUTE - KEPT_FOR_PEOPLE * background
            if id < 0 and len(chat.sent) >= share:
                free_at = max(free_at, chat.sent[-share] + 60)
            if (wait := free_at - time.monotonic()) > LONGEST_SLEEP:
                raise Postponed("Keeping to Telegram's flood limit.", wait)
            await anyio.sleep(max(wait, 0))
            slot = max(self._next_slot, time.monotonic())
            self._next_slot = slot + TOKEN_GAP
            await anyio.sleep(max(slot - time.monotonic(), 0))
            try:
                yield
            finally:
                chat.sent.append(time.monotonic())

    async def settled(self, id: int) -> None:
        """Returns once a message that is on its way to the chat has been recorded."""
        if chat := self._chats.get(id):
            with anyio.move_on_after(LONGEST_SLEEP):
                async with chat.lock:
                    pass

    def hold(self, id: int, seconds: float) -> None:
        chat = self._chats.setdefault(id, _Chat())
        chat.held_until = max(chat.held_until, time.monotonic() + seconds)

    def is_held(self, id: int) -> bool:
        return id in self._chats and self._chats[id].held_until > time.monotonic()
