"""Groups the updates that are one message to the person who sent them, such as a long paste."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from telegram import Update

from adapters.telegram import updates

WAIT = 1.5  # seconds for the next part of a message that looks unfinished
FULL_BATCH = 100


@dataclass(eq=False)
class Group:
    parts: list[Update]
    due: float  # on the monotonic clock
    handled: int = 0  # how many of its parts


class Grouper:
    """Holds back only the messages that look unfinished, and keeps their updates unconfirmed.

    A part that comes too late still joins its group, so that it goes to the same task.
    """

    def __init__(self) -> None:
        self._open: list[Group] = []  # those with parts to handle, oldest first
        self._latest: dict[object, Group] = {}  # by place and sender
        self._known: list[int] = []  # the last batch, which Telegram offers until it is confirmed

    @property
    def is_waiting(self) -> bool:
        return bool(self._open)

    @property
    def offset(self) -> int | None:
        """The first update that is not handled."""
        # After a quiet week ids restart at random, so an old offset could discard updates.
        following = self._known[-1] + 1 if self._known else None
        return min((one.parts[one.handled].update_id for one in self._open), default=following)

    def take(self, batch: Sequence[Update], asked_at: float) -> list[Group]:
        """Add a batch of updates, and return the groups that are complete. Pass each to `done`."""
        now = time.monotonic()
        self._latest = {
            key: group for key, group in self._latest.items() if now - group.due < updates.PASTE_GAP
        }
        for update in batch:
            if update.update_id not in self._known:
                self._add(update, now)
        self._known = [update.update_id for update in batch]
        return [group for group in self._open if group.due <= asked_at or not self._may_grow(group)]

    def done(self, group: Group) -> None:
        group.handled = len(group.parts)
        self._open.remove(group)

    def _add(self, update: Update, now: float) -> None:
        group = Group([], now + WAIT)
        if message := update.message:
            latest = self._latest.get(updates.sender(message))
            if latest and (last := latest.parts[-1].message) and updates.continues(last, message):
                group = latest
            self._latest[updates.sender(message)] = group
        elif edited := update.edited_message:
            held = self._latest.get(updates.sender(edited))
            if held and any(part.message == edited for part in held.parts):
                held.due = 0  # a reaction that overtook its message would look like an edit
        if group.handled == len(group.parts):
            self._open.append(group)
        group.parts.append(update)
        group.due = now + WAIT

    def _may_grow(self, group: Group) -> bool:
        last = group.parts[-1].message
        if not last or self._latest.get(updates.sender(last)) is not group:
            return False
        # Behind a full batch that it heads, nothing more can be fetched.
        blocks = len(self._known) >= FULL_BATCH and group.parts[0].update_id == self._known[0]
        return updates.is_unfinished(last) and not blocks
