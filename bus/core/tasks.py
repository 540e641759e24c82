"""Create tasks and update them. Nothing else sets a task's state."""

from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, exists, select

from bus.base.states import Hold, Kind, Role, State, Topic
from bus.base.text import one_line
from bus.core import access, boards
from bus.store.models import (
    DEPENDENCY,
    OUTBOX,
    TASK,
    THREAD,
    BoardRow,
    ColumnRow,
    MessageRow,
    TaskRow,
    ThreadRow,
)
from bus.store.rows import only, select_as
from bus.store.sql import arg
from bus.store.transaction import Tx

LONGEST_TITLE = 200


def next_message_id(task_id: ColumnElement[Any], start: ColumnElement[Any]) -> ColumnElement[Any]:
    """SQL: the id of a task's first pending message from the id `start` on, or null."""
    pending = OUTBOX.c.task_id == task_id, OUTBOX.c.finished_at.is_(None), OUTBOX.c.id >= start
    return select(OUTBOX.c.id).where(*pending).order_by(OUTBOX.c.id).limit(1).scalar_subquery()


class _Ahead(NamedTuple):
    message_id: int | None  # the task's next
    is_awaited: bool  # a message comes, or came, after the task


# Usually there is neither, and asking for both at once saves a round trip.
_AHEAD = select_as(
    _Ahead,
    select(
        next_message_id(arg("task_id"), arg("start")).label("message_id"),
        exists().where(DEPENDENCY.c.task_id == arg("task_id")).label("is_awaited"),
    ),
)
_FOR_SCHEDULING = ("id", "to_bot", "priority", "created_at", "due_at", "retry_at")
_MESSAGE = only(OUTBOX.select(), *_FOR_SCHEDULING, "dependent", "suspended").where(
    OUTBOX.c.id == arg("id")
)
DEPENDENCIES = (
    TASK.select()
    .join(DEPENDENCY, DEPENDENCY.c.task_id == TASK.c.id)
    .where(DEPENDENCY.c.message_id == arg("message_id"))
    .order_by(TASK.c.id)
)
_UNFINISHED = DEPENDENCIES.where(TASK.c.state != State.DONE)
_FIRST_UNFINISHED = (
    select(DEPENDENCY.c.task_id)
    .join(TASK, DEPENDENCY.c.task_id == TASK.c.id)
    .where(DEPENDENCY.c.message_id == arg("message_id"), DEPENDENCY.c.task_id >= arg("start"))
    .where(TASK.c.state != State.DONE)
    .order_by(DEPENDENCY.c.task_id)
    .limit(1)
)
# As a join, PostgreSQL plans this to read the whole outbox for every task that finishes.
_DEPENDENT = (
    select(OUTBOX.c.task_id)
    .where(OUTBOX.c.id == DEPENDENCY.c.message_id, OUTBOX.c.finished_at.is_(None))
    .scalar_subquery()
)
DEPENDENTS = select(_DEPENDENT.label("task_id")).where(
    DEPENDENCY.c.task_id == arg("task_id"), _DEPENDENT.is_not(None)
)
CHILDREN = TASK.select().where(TASK.c.root_id == arg("root_id")).order_by(TASK.c.id)
CHILD_IDS = select(TASK.c.id).where(TASK.c.root_id == arg("id"))
DISMISS_FAILURES = (
    TASK.update()
    .where(TASK.c.stopped_at.is_not(None), TASK.c.state == State.FAILED)
    .values(stopped_at=None)
)
_DISMISS_CHILDREN = DISMISS_FAILURES.where(TASK.c.root_id == arg("root"))
_UNSCHEDULED_HOLDS = (Hold.AFTER, Hold.PERSON, Hold.GATE, Hold.CHAT, Hold.ANSWERS, Hold.MERGE)


def create(
    tx: Tx,
    kind: Kind,
    title: str,
    board: BoardRow,
    *,
    column: ColumnRow | None = None,
    parent: TaskRow | None = None,
    ready: bool = False,
    **fields: Any,
) -> int:
    """Create a task. `ready` queues it without `settle`, for a message that can run at once."""
    if not column:
        layout = boards.layout(tx, board.id)
        column = layout.by_role.get(Role.TODO) or layout.columns[0]
    if parent:
        fields |= {"parent_id": parent.id, "root_id": parent.root_id or parent.id}
    inherited = fields.get("private_to") or (parent.private_to if parent else None)
    fields["private_to"] = access.privacy_of_task(tx, kind, board, inherited)
    if ready:
        tx.wake.add(Topic.WORK)
    # Give each task of a batch its own position, or showing one page would sort the whole batch.
    position = tx.cache["top"] = tx.cache.get("top", -tx.now) - 1e-6
    return tx.insert(
        TASK,
        kind=kind,
        title=one_line(title, LONGEST_TITLE),
        creator=tx.actor.name,
        created_at=tx.now,
        board_id=board.id,
        column_id=column.id,
        position=position,
        moved_at=tx.now,
        state=State.QUEUED if ready else State.IDLE,
        **fields,
    )


def thread_of(tx: Tx, task: TaskRow) -> ThreadRow | None:
    """Return the outside thread that a task mirrors, if any."""
    return tx.get(THREAD, task.id) if task.kind == Kind.THREAD else None


def descendants(tx: Tx, task: TaskRow) -> list[TaskRow]:
    """Return a task's descendants, each after its parent."""
    children: dict[int | None, list[TaskRow]] = {}
    for row in tx.all(CHILDREN, root_id=task.root_id or task.id):
        children.setdefault(row.parent_id, []).append(row)
    found = [task]
    for row in found:
        found += children.pop(row.id, [])
    return found[1:]


def start(tx: Tx, task: TaskRow, run_id: int, **changes: Any) -> None:
    tx.update(TASK, task.id, state=State.RUNNING, run_id=run_id, **changes)


def settle(tx: Tx, task: TaskRow, **changes: Any) -> TaskRow:
    """Apply `changes`, recompute the task's state, and return its new row."""
    before = task
    task = task._replace(**changes)
    (ahead,) = tx.all(_AHEAD, task_id=task.id, start=task.pending_from or 0)
    message = tx.one(_MESSAGE, id=ahead.message_id) if ahead.message_id else None
    if message:
        changes["pending_from"] = message.id
        changes["awaited_id"] = (
            _unfinished_dependency(tx, task, message) if message.dependent else None
        )
        task = task._replace(awaited_id=changes["awaited_id"])
    state, hold, wake_at = _state(tx, task, message)
    changes |= {"state": state, "hold": hold, "wake_at": wake_at}
    if (stop := _stop(state, task.idle_state)) != _stop(before.state, before.idle_state):
        changes.setdefault("stopped_at", stop and tx.now)
    if message and not task.run_id:
        due_at = message.due_at
        if before.hold in _UNSCHEDULED_HOLDS and hold != before.hold and due_at < tx.now:
            # It could not have run until now, so its age starts here.
            tx.update(OUTBOX, message.id, due_at=(due_at := tx.now))
        changes |= {"assignee": message.to_bot, "rank": -message.priority, "due_at": due_at}
        tx.wake.add(Topic.WORK)
    tx.update(TASK, task.id, **changes)
    if state is State.DONE and ahead.is_awaited:
        for dependent_id in tx.values(DEPENDENTS, task_id=task.id):
            dependent = tx.require(TASK, dependent_id)
            if dependent.hold == Hold.AFTER and dependent.awaited_id in (task.id, None):
                settle(tx, dependent)
    return task._replace(**changes)


def dismiss(tx: Tx, task: TaskRow) -> None:
    """Record that a person has dealt with a card's failure or prompt, and its subtasks' failures."""
    tx.update(TASK, task.id, stopped_at=None)
    tx.post(_DISMISS_CHILDREN, root=task.id)


def _stop(state: str, idle_state: str) -> State | None:
    """Return how a task has stopped for a person, if it has: at its thread's prompt, or failed."""
    if idle_state == State.WAITING:
        return State.WAITING
    return State.FAILED if state == State.FAILED else None


def _unfinished_dependency(tx: Tx, task: TaskRow, message: MessageRow) -> int | None:
    """Return the id of an unfinished task that the message comes after, if there is one.

    The search resumes where it last stopped, and starts over once at the end in case a task was
    reopened. So a message with many dependencies reads each about twice.
    """
    start = task.awaited_id or 0
    found: int | None = tx.value(_FIRST_UNFINISHED, message_id=message.id, start=start)
    if start and not found:
        found = tx.value(_FIRST_UNFINISHED, message_id=message.id, start=0)
    return found


def _state(
    tx: Tx, task: TaskRow, message: MessageRow | None
) -> tuple[State, Hold | None, float | None]:
    if task.questions or (not message and task.idle_state == State.WAITING):
        return State.WAITING, Hold.PERSON, None
    if not message:
        return State(task.idle_state), None, None
    if task.run_id:
        return State.RUNNING, None, None
    if task.merging:
        return State.WAITING, Hold.MERGE, None
    if task.staged and not task.stage:
        return State.WAITING, Hold.GATE, None
    if task.awaited_id:
        return State.WAITING, Hold.AFTER, None
    if (task.chat_until or 0) > tx.now:
        return State.WAITING, Hold.CHAT, task.chat_until
    if message.suspended:
        return State.WAITING, Hold.ANSWERS, None
    # A message sent with no delay is always due, even if the clock was ahead when it was sent.
    delayed_until = message.due_at if message.due_at > message.created_at else 0
    if (due_at := max(delayed_until, message.retry_at or 0)) > tx.now:
        return State.WAITING, Hold.TIME, due_at
    return State.QUEUED, None, None


def unfinished_dependencies(tx: Tx, message_id: int) -> list[TaskRow]:
    return tx.all(_UNFINISHED, message_id=message_id)
