"""Read events, for the live board and `bus tail`."""

from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import select

from bus.base.actor import SYSTEM
from bus.base.operation import Steps, Who, operation, procedure, reading
from bus.base.states import EventKind, Topic
from bus.base.times import countdown
from bus.core import access, lookup
from bus.core.caller import Caller
from bus.core.events import LAST_ID
from bus.core.lookup import Ref
from bus.store.models import BOARD, EVENT, TASK
from bus.store.rows import select_as
from bus.store.sql import among, arg, limited
from bus.store.transaction import Tx

LARGEST_PAGE = 1000
# As in the index `event_act`. A message's own events are left out, so that sending does not pay.
_ACTS = (
    EventKind.MOVED,
    EventKind.DECIDED,
    EventKind.NOTED,
    EventKind.CHANGED,
    EventKind.CANCELLED,
    EventKind.REMOVED,
)


@dataclass(frozen=True, slots=True)
class Event:
    id: int
    at: float
    kind: str
    actor: str
    board: str | None
    task: str | None
    title: str | None
    message: int | None
    detail: str


@dataclass(frozen=True, slots=True)
class Feed:
    events: list[Event]
    cursor: int  # pass as `after` to get the next page


class _DescribedEvent(NamedTuple):
    id: int
    at: float
    kind: str
    actor: str
    board_id: int | None
    task_id: int | None
    message_id: int | None
    detail: str
    board: str | None
    title: str | None


_IN_SCOPE = (
    select_as(_DescribedEvent, select(EVENT, BOARD.c.name.label("board"), TASK.c.title))
    .outerjoin_from(EVENT, BOARD, BOARD.c.id == EVENT.c.board_id)
    .outerjoin(TASK, TASK.c.id == EVENT.c.task_id)
    .where(access.task_in_scope(EVENT.c.task_id))
)
_AFTER = limited(_IN_SCOPE.where(EVENT.c.id > arg("after")).order_by(EVENT.c.id))
_LATEST = limited(_IN_SCOPE.order_by(EVENT.c.id.desc()))
_ACTS_ON_TASK = _LATEST.where(
    EVENT.c.task_id == arg("task_id"),
    among(EVENT.c.kind, _ACTS),
    EVENT.c.actor != SYSTEM.name,
    (EVENT.c.kind != EventKind.CHANGED) | (EVENT.c.detail != ""),
)


def view(row: _DescribedEvent) -> Event:
    return Event(
        id=row.id,
        at=row.at,
        kind=row.kind,
        actor=row.actor,
        board=row.board,
        task=lookup.task_ref(row.task_id) if row.task_id else None,
        title=row.title,
        message=row.message_id,
        detail=row.detail,
    )


@reading
def page(tx: Tx, after: int | None, limit: int = 100) -> Feed:
    """Return a page of events. Ids commit in order, so a cursor skips none."""
    wanted = {"limit": max(0, min(limit, LARGEST_PAGE)), "scope": access.scope(tx)}
    if after is None:
        return Feed([*map(view, reversed(tx.all(_LATEST, **wanted)))], tx.value(LAST_ID))
    rows = tx.all(_AFTER, after=after, **wanted)
    return Feed([*map(view, rows)], rows[-1].id if rows else after)


@operation(who=Who.LOCAL)
def activity(tx: Tx, id: Ref, limit: int = 50) -> list[Event]:
    """List who last moved, decided, edited, merged or cancelled a card, oldest first."""
    wanted = {"limit": max(0, min(limit, LARGEST_PAGE)), "scope": access.scope(tx)}
    return [*map(view, reversed(tx.all(_ACTS_ON_TASK, task_id=lookup.task(tx, id).id, **wanted)))]


@procedure(Topic.EVENT, who=Who.LOCAL, team=True)
def events(
    caller: Caller, after: int | None = None, limit: int = 100, timeout: float | None = 0
) -> Steps[Feed]:
    """List the latest events, or those after a cursor, waiting up to `timeout` for one."""
    left = countdown(timeout)
    while not (feed := caller(page, after, limit)).events and after is not None and left() > 0:
        yield left()
    return feed
