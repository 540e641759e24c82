"""What has lately happened on a board, in lines for an agent to read."""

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
MOST_PAGES = 40  # so that a flood of events which are not shown costs no more than this
MOST_WORKERS = 3

_HAPPENED = {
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
    task_kind: str | None
    title: str
    root_id: int | None
    removed: bool
    private_to: str | None


_BETWEEN = limited(
    select_as(
        Activity,
        select(
            *EVENT.c["id", "at", "kind", "task_id", "detail"],
            BOARD.c.name.label("board"),
            TASK.c.kind.label("task_kind"),
            *TASK.c["title", "root_id", "removed", "private_to"],
        ),
    )
    .select_from(EVENT)
    .outerjoin(BOARD, BOARD.c.id == EVENT.c.board_id)
    .outerjoin(TASK, TASK.c.id == EVENT.c.task_id)
    .where(EVENT.c.board_id == arg("board_id"))
    .where(EVENT.c.id > arg("after"), EVENT.c.id < arg("before"))
    .order_by(EVENT.c.id.desc())
)


def recent(tx: Tx, board_id: int | None, after: int, own_task: int | None) -> list[str]:
    """The oldest first. Heartbeats make one line between them, in the place of the latest."""
    most = tx.settings.context.events
    groups: list[list[Activity]] = []
    beats: list[Activity] = []
    for row in _newest_first(tx, board_id, after):
        if len(groups) >= most:
            break
        # A request under a card is that card's own errand, and its title is the message's text.
        errand = row.task_kind == Kind.REQUEST and row.root_id
        if not row.title or row.removed or row.private_to or errand or row.task_id == own_task:
            continue
        if row.kind == EventKind.HEARTBEAT:
            groups += [] if beats else [beats]
            beats.append(row)
        elif row.kind in _HAPPENED:
            groups.append([row])
    return [
        f"- {ago(tx.now - rows[0].at)}, {rows[0].board}, "
        + (_alive(rows) if rows is beats else _event(rows[0]))
        for rows in reversed(groups)
    ]


def _newest_first(tx: Tx, board_id: int | None, after: int) -> Iterator[Activity]:
    before, since = 2**62, tx.now - tx.settings.context.lookback
    for _ in range(MOST_PAGES):
        rows = tx.all(_BETWEEN, board_id=board_id, after=after, before=before, limit=PAGE)
        yield from (row for row in rows if row.at >= since)
        if len(rows) < PAGE or rows[-1].at < since:
            return
        before = rows[-1].id


def _event(row: Activity) -> str:
    detail = f" {quoted(row.detail, 160)}" if row.kind in _WITH_DETAIL else ""
    return f"{_card(row)}: {_HAPPENED[row.kind]}{detail}"


def _alive(beats: list[Activity]) -> str:
    cards = list({row.task_id: _card(row) for row in beats}.values())
    others = f" and {len(cards) - MOST_WORKERS} more" if len(cards) > MOST_WORKERS else ""
    what = "workers alive" if len(cards) > 1 else "worker alive"
    return (
        f"{', '.join(cards[:MOST_WORKERS])}{others}: {what} ({pluralize(len(beats), 'heartbeat')})"
    )


def _card(row: Activity) -> str:
    return f"{lookup.task_ref(row.task_id)} {quoted(row.title, 80)}"
