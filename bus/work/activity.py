"""Format a board's recent events as lines for an agent's context block."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import select

from bus.base.states import EventKind, Kind
from bus.base.text import pluralize, quoted
from bus.base.times import ago
from bus.core import lookup
from bus.store.models import BOARD, EVENT, TASK
from bus.store.rows import select_as
from bus.store.sql import arg, limited
from bus.store.transaction import Tx

PAGE = 50
MAX_PAGES = 40  # bounds the cost of a flood of events that are not shown
MAX_NAMED = 3  # cards in the line of heartbeats

_VERBS = {
    EventKind.CREATED: "created",
    EventKind.MOVED: "moved to",
    EventKind.STARTED: "started",
    EventKind.IDLE: "went idle",
    EventKind.ANSWERED: "completed",
    EventKind.ARCHIVED: "archived",
    EventKind.FAILED: "failed",
    EventKind.CANCELLED: "cancelled",
    EventKind.ABANDONED: "abandoned",
    EventKind.BLOCKED: "blocked, waiting for a person",
    EventKind.GATED: "blocked, waiting at a gate",
    EventKind.NOTED: "note:",
}
# Other kinds quote a message in their detail, which only its sender and recipient may read.
_WITH_DETAIL = (EventKind.MOVED, EventKind.NOTED)


class Activity(NamedTuple):
    """An event with its board and task. The task's columns are None if it has no task."""

    id: int
    at: float
    kind: EventKind
    task_id: int
    detail: str
    board: str
    title: str
    hidden: bool


# A request under a card is that card's own work, and its title quotes a message.
_IS_SUBREQUEST = (TASK.c.kind == Kind.REQUEST) & TASK.c.root_id.is_not(None)
_HIDDEN = (TASK.c.removed | TASK.c.private_to.is_not(None) | _IS_SUBREQUEST).label("hidden")
_EVENTS = select(*EVENT.c["id", "at", "kind", "task_id", "detail"], BOARD.c.name.label("board"))
_BETWEEN = limited(
    select_as(Activity, _EVENTS.add_columns(TASK.c.title, _HIDDEN))
    .select_from(EVENT)
    .outerjoin(BOARD, BOARD.c.id == EVENT.c.board_id)
    .outerjoin(TASK, TASK.c.id == EVENT.c.task_id)
    .where(EVENT.c.board_id == arg("board_id"))
    .where(EVENT.c.id > arg("after"), EVENT.c.id < arg("before"))
    .order_by(EVENT.c.id.desc())
)


def recent(tx: Tx, board_id: int | None, after: int, own_task: int | None) -> list[str]:
    """Return a line for each event, oldest first. All heartbeats share the latest one's line."""
    limit = tx.settings.context.events
    groups: list[list[Activity]] = []
    heartbeats: list[Activity] = []
    for row in _newest_first(tx, board_id, after):
        if len(groups) >= limit:
            break
        if not row.title or row.hidden or row.task_id == own_task:
            continue
        if row.kind == EventKind.HEARTBEAT:
            if not heartbeats:
                groups.append(heartbeats)
            heartbeats.append(row)
        elif row.kind in _VERBS:
            groups.append([row])
    return [
        f"- {ago(tx.now - rows[0].at)}, {rows[0].board}, "
        + (_heartbeat_line(rows) if rows is heartbeats else _event_line(rows[0]))
        for rows in reversed(groups)
    ]


def _newest_first(tx: Tx, board_id: int | None, after: int) -> Iterator[Activity]:
    before, since = 2**62, tx.now - tx.settings.context.lookback
    for _ in range(MAX_PAGES):
        rows = tx.all(_BETWEEN, board_id=board_id, after=after, before=before, limit=PAGE)
        yield from (row for row in rows if row.at >= since)
        if len(rows) < PAGE or rows[-1].at < since:
            return
        before = rows[-1].id


def _event_line(row: Activity) -> str:
    detail = f" {quoted(row.detail, 160)}" if row.kind in _WITH_DETAIL else ""
    return f"{_card(row)}: {_VERBS[row.kind]}{detail}"


def _heartbeat_line(heartbeats: list[Activity]) -> str:
    cards = list({row.task_id: _card(row) for row in heartbeats}.values())
    others = f" and {len(cards) - MAX_NAMED} more" if len(cards) > MAX_NAMED else ""
    what = "workers alive" if len(cards) > 1 else "worker alive"
    count = pluralize(len(heartbeats), "heartbeat")
    return f"{', '.join(cards[:MAX_NAMED])}{others}: {what} ({count})"


def _card(row: Activity) -> str:
    return f"{lookup.task_ref(row.task_id)} {quoted(row.title, 80)}"
