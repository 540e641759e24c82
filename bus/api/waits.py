"""Wait for messages and events, and say why an answer has not come."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from bus.api.links import Link, LocalLink
from bus.api.scripts import Script, wait_for
from bus.api.values import Message
from bus.base.states import Status
from bus.base.times import countdown
from bus.board import cards
from bus.core import feed, lookup
from bus.core.feed import Event
from bus.core.lookup import Ref
from bus.errors import NoResponse, StoreError, Unreachable, WaitTimeout
from bus.queue import outbox, waiting
from bus.work import gathering

WARN_AFTER = 3.0  # seconds of waiting, before a missing daemon is logged

log = logging.getLogger("bus")


def for_message(link: Link, id: Ref, timeout: float | None) -> Script[outbox.Message]:
    left = countdown(timeout)
    with _outage_as_timeout(id):
        message = yield from wait_for(link, waiting.wait, id, _first_part(link, left()))
        if message.status is Status.PENDING and left() > 0:
            _warn_if_no_daemon(link, message.id)
            message = yield from wait_for(link, waiting.wait, message.id, left())
    if message.status is Status.PENDING:
        raise WaitTimeout(_why_pending(link, message.id), message.id)
    return message


def for_many(
    link: Link, ids: list[Ref], timeout: float | None, any: bool = False, cancel_rest: bool = False
) -> Script[list[Message]]:
    if not ids:
        return []
    left = countdown(timeout)
    with _outage_as_timeout(ids[0]):
        wait = gathering.still_awaited
        pending = yield from wait_for(link, wait, ids, _first_part(link, left()), any)
        if pending and left() > 0:
            _warn_if_no_daemon(link, pending[0])
            yield from wait_for(link, wait, pending, left(), any)
        stored = link.block(gathering.wait_many, ids, 0, any, cancel_rest)
    found = [Message.of(link, message) for message in stored]
    pending = [message.id for message in found if message.status is Status.PENDING]
    if pending and not (any and Status.DONE in {message.status for message in found}):
        count = f"{len(pending):,} of {len(found):,} messages have not ended."
        raise WaitTimeout(f"{count} {_why_pending(link, pending[0])}", pending[0], found)
    return found


class EventReader:
    """A place in the bus's events. With no `after`, it is the present."""

    def __init__(self, link: Link, after: int | None, timeout: float | None) -> None:
        self._link = link
        self._left = countdown(timeout)
        self._cursor = link.block(feed.events, None, 0, 0).cursor if after is None else after

    def read(self) -> Script[list[Event]]:
        """Wait for the next events. There are none once the timeout has passed."""
        wanted = self._cursor, feed.LARGEST_PAGE, self._left()
        page = yield from wait_for(self._link, feed.events, *wanted)
        self._cursor = page.cursor
        return page.events


def _first_part(link: Link, timeout: float) -> float:
    """How long to wait before looking for a daemon. One that is called over HTTP is there."""
    return min(timeout, WARN_AFTER) if isinstance(link, LocalLink) else timeout


@contextmanager
def _outage_as_timeout(id: Ref) -> Iterator[None]:
    """A wait outlasts an outage, so this error means that its time ran out during one."""
    try:
        yield
    except (Unreachable, NoResponse) as error:
        number = lookup.number(id) if lookup.is_message_id(id) else None
        raise WaitTimeout(f"No answer to {id} has come. {error}", number) from error


def _warn_if_no_daemon(link: Link, id: int) -> None:
    with suppress(StoreError):
        if (task := link(cards.show, id)).remedy == "bus serve":
            log.warning("Message %d waits, as %s. `bus serve` starts one.", id, task.reason)


def _why_pending(link: Link, id: int) -> str:
    with suppress(StoreError):
        if (task := link.within(0)(cards.show, id)).remedy:
            return f"Message {id} has no answer yet, as {task.reason}. Try `{task.remedy}`."
    return f"Message {id} has no answer yet. The work goes on."
