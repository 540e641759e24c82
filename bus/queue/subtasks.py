"""Keep a card out of Done while work under it is unfinished, failed unseen, or needs a person."""

from typing import NamedTuple

from sqlalchemy import exists

from bus.base.actor import OPERATOR
from bus.base.states import Role, State, Status, WorkState
from bus.core import lookup, unmerged, workflows
from bus.store.models import CHECKOUT, COLUMN, OUTBOX, TASK, THREAD, TaskRow
from bus.store.sql import among, arg
from bus.store.transaction import Tx

# What is sent to a person or their session is often a report, which nobody answers.
_WORK = TASK.select().where(
    TASK.c.root_id == arg("root_id"),
    ~TASK.c.removed,
    TASK.c.assignee != OPERATOR,
    ~exists().where(THREAD.c.handle == TASK.c.assignee),
)
_UNFINISHED = _WORK.where(among(TASK.c.state, (State.QUEUED, State.RUNNING, State.WAITING)))
_FAILED_UNSEEN = _WORK.where(
    TASK.c.state == State.FAILED,
    exists().where(
        OUTBOX.c.task_id == TASK.c.id,
        among(OUTBOX.c.status, (Status.FAILED, Status.ABANDONED)),
        ~OUTBOX.c.seen,
    ),
)
# Answered, but left for a person to look at. Whether work is unmerged is asked separately.
_IN_REVIEW = _WORK.where(
    TASK.c.state == State.DONE,
    exists().where(COLUMN.c.id == TASK.c.column_id, COLUMN.c.role == Role.REVIEW),
    ~exists().where(CHECKOUT.c.id == TASK.c.id, CHECKOUT.c.state != WorkState.EMPTY),
)


_QUERIES = {
    name: (query.limit(1), query.where(TASK.c.id > arg("id")))
    for name, query in {
        "failed": _FAILED_UNSEEN,
        "unfinished": _UNFINISHED,
        "review": _IN_REVIEW,
    }.items()
}


def objection(tx: Tx, task: TaskRow) -> str | None:
    """Return why the work under a card keeps it out of Done, if it does."""
    found = _obstacle(tx, task)
    return found and f"Its subtask {lookup.task_ref(found.id)} {found.how}."


def event_for(tx: Tx, task: TaskRow) -> str:
    """Return the event in `moves` for an answered request. With none, it stays in progress."""
    found = _obstacle(tx, task)
    return found.event if found else "answered"


def reconsider(tx: Tx, task: TaskRow) -> None:
    """Move on the cards above a task that has changed, if they stayed only for their subtasks."""
    for above in unmerged.ancestors(tx, task):
        workflows.of(above).work_changed(tx, above)


class _Obstacle(NamedTuple):
    id: int
    how: str
    event: str


def _obstacle(tx: Tx, task: TaskRow) -> _Obstacle | None:
    if not task.delegates:
        return None
    if id := _find(tx, task, "failed"):
        return _Obstacle(id, "failed", "failed")
    if id := _find(tx, task, "unfinished"):
        return _Obstacle(id, "is unfinished", "")
    if rows := unmerged.below(tx, task):
        return _Obstacle(rows[0].id, "is unmerged", "held")
    if id := _find(tx, task, "review"):
        return _Obstacle(id, "needs review", "held")
    return None


def _find(tx: Tx, task: TaskRow, kind: str) -> int | None:
    """Return the id of one such subtask, at any depth."""
    first, later = _QUERIES[kind]
    if task.root_id:
        rows = tx.all(later, root_id=task.root_id, id=task.id)
        return next((row.id for row in rows if _is_under(tx, row, task)), None)
    row = tx.one(first, root_id=task.id)
    return row.id if row else None


def _is_under(tx: Tx, row: TaskRow, task: TaskRow) -> bool:
    return any(above.id == task.id for above in unmerged.ancestors(tx, row))
