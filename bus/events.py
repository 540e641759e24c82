"""What has happened. Feeds context blocks, the live board and `bus tail`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from sqlalchemy import func, select

from bus import access, lookup, notices
from bus.models import ALERT, BOARD, EVENT, TASK
from bus.operation import Steps, Who, procedure, reading
from bus.states import Topic
from bus.store.sql import Row, arg, limited
from bus.store.transaction import Tx
from bus.text import one_line
from bus.times import countdown

if TYPE_CHECKING:
    from bus.caller import Caller

LARGEST_PAGE = 1000


class Place(NamedTuple):
    """As much of a task as an event needs."""

    id: int
    board_id: int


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
    cursor: int  # the `after` that gives what comes next


DESCRIBED = select(EVENT, BOARD.c.name.label("board"), TASK.c.title).select_from(
    EVENT.outerjoin(BOARD, BOARD.c.id == EVENT.c.board_id).outerjoin(
        TASK, TASK.c.id == EVENT.c.task_id
    )
)
_IN_SCOPE = DESCRIBED.where(access.task_in_scope(EVENT.c.task_id))
_AFTER = limited(_IN_SCOPE.where(EVENT.c.id > arg("after")).order_by(EVENT.c.id))
_LATEST = limited(_IN_SCOPE.order_by(EVENT.c.id.desc()))
LAST_ID = select(func.coalesce(func.max(EVENT.c.id), 0))
_ALERT = select(ALERT.c.id).where(ALERT.c.key == arg("key"))


def emit(
    tx: Tx,
    kind: str,
    task: Row | Place | None = None,
    detail: str = "",
    *,
    message_id: int | None = None,
    decision_id: int | None = None,
    actor: str | None = None,
) -> None:
    """Record an event, and queue whatever is owed to the outside because of it."""
    task_id, board_id = (task.id, task.board_id) if task else (None, None)
    tx.append(
        EVENT,
        at=tx.now,
        kind=kind,
        actor=actor or tx.actor.name,
        board_id=board_id,
        task_id=task_id,
        message_id=message_id,
        detail=detail and one_line(detail, 300),
    )
    tx.wake.add(Topic.EVENT)
    if notices.anyone_listens(tx):
        notices.owe(tx, notices.Happening(kind, task_id, message_id, decision_id, detail))


def alert(tx: Tx, key: str, text: str, task_id: int | None = None) -> None:
    """Tell the operator, once for each key."""
    if not tx.one(_ALERT, key=key):
        tx.append(ALERT, key=key, at=tx.now, task_id=task_id, text=text)
        emit(tx, "alert", tx.get(TASK, task_id), text)


def view(row: Row) -> Event:
    task = row.task_id and lookup.task_ref(row.task_id)
    return Event(
        row.id, row.at, row.kind, row.actor, row.board, task, row.title, row.message_id, row.detail
    )


@reading
def page(tx: Tx, after: int | None, limit: int = 100) -> Feed:
    """Writers take turns, so ids commit in order and a cursor skips nothing."""
    wanted = {"limit": max(0, min(limit, LARGEST_PAGE)), "scope": access.scope(tx)}
    if after is None:
        return Feed([*map(view, reversed(tx.all(_LATEST, **wanted)))], tx.value(LAST_ID))
    rows = tx.all(_AFTER, after=after, **wanted)
    return Feed([*map(view, rows)], rows[-1].id if rows else after)


@procedure(Topic.EVENT, who=Who.LOCAL)
def events(
    caller: "Caller", after: int | None = None, limit: int = 100, timeout: float | None = 0
) -> Steps[Feed]:
    """The latest events, or those after a cursor, waiting up to `timeout` for the first."""
    left = countdown(timeout)
    while not (feed := caller(page, after, limit)).events and after is not None and left() > 0:
        yield left()
    return feed
