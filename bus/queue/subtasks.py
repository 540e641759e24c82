"""Keep a card out of Done while work under it is unfinished, or has failed unseen."""

from sqlalchemy import exists, select

from bus.base.actor import OPERATOR
from bus.base.states import EventKind, Kind, Role, State, Status
from bus.core import boards, events, lookup, moves, tasks
from bus.store.models import OUTBOX, TASK, THREAD, TaskRow
from bus.store.sql import among, arg
from bus.store.transaction import Tx

# What is sent to a person or their session is often a report, which nobody answers.
_WORK = select(TASK.c.id).where(
    TASK.c.root_id == arg("root_id"),
    ~TASK.c.removed,
    TASK.c.assignee != OPERATOR,
    ~exists().where(THREAD.c.handle == TASK.c.assignee),
)
_UNFINISHED = _WORK.where(among(TASK.c.state, (State.QUEUED, State.RUNNING, State.WAITING))).limit(
    1
)
_FAILED_UNSEEN = _WORK.where(
    TASK.c.state == State.FAILED,
    exists().where(
        OUTBOX.c.task_id == TASK.c.id,
        among(OUTBOX.c.status, (Status.FAILED, Status.ABANDONED)),
        ~OUTBOX.c.seen,
    ),
).limit(1)


def objection(tx: Tx, task: TaskRow) -> str | None:
    """Return why the work under a card keeps it out of Done, if it does."""
    for query, how in ((_FAILED_UNSEEN, "failed"), (_UNFINISHED, "is unfinished")):
        if task.delegates and (id := tx.value(query, root_id=task.id)):
            return f"Its subtask {lookup.task_ref(id)} {how}."
    return None


def event_for(tx: Tx, task: TaskRow) -> str:
    """Return the event in `moves` for an answered request. With none, it stays in progress."""
    if not task.delegates:
        return "answered"
    if tx.value(_FAILED_UNSEEN, root_id=task.id):
        return "failed"
    return "" if tx.value(_UNFINISHED, root_id=task.id) else "answered"


def move_root(tx: Tx, child: TaskRow) -> None:
    """Move on the card above a task whose message has ended, if it stayed for its subtasks."""
    root = tx.get(TASK, child.root_id)
    if not root or root.state != State.DONE or root.kind != Kind.REQUEST or root.worktree:
        return
    stayed = root.delegates and boards.role_of(tx, root) == Role.DOING
    if stayed and (changes := moves.for_event(tx, root, event_for(tx, root))):
        column = boards.layout(tx, root.board_id).by_id[changes["column_id"]]
        events.emit(tx, EventKind.MOVED, tasks.settle(tx, root, **changes), column.name)
