"""The queue of tasks that are ready to run."""

from sqlalchemy import func, or_, select

from bus.base.states import State
from bus.core import lookup, tasks, uptime
from bus.store.models import OUTBOX, TASK, MessageRow, TaskRow
from bus.store.sql import arg, in_list, limited, octet_length
from bus.store.transaction import Tx

QUEUED = (
    TASK.select()
    .where(TASK.c.state == State.QUEUED, TASK.c.assignee == arg("bot"))
    .order_by(TASK.c.rank, TASK.c.due_at, TASK.c.id)
)
_PERMITTED = or_(~TASK.c.staged, TASK.c.stage.is_not(None))  # never run a card held at a gate
_NEXT = limited(QUEUED.where(_PERMITTED))
_NEXT_HERE = _NEXT.where(or_(TASK.c.host.is_(None), TASK.c.host == arg("host")))
_TIMED = (TASK.c.state == State.WAITING) & TASK.c.wake_at.is_not(None)
_NEXT_WAKE = select(func.min(TASK.c.wake_at)).where(_TIMED)
_DUE = TASK.select().where(_TIMED, TASK.c.wake_at <= arg("now")).order_by(TASK.c.wake_at).limit(500)
_NEXT_MESSAGE_IDS = select(
    tasks.next_message_id(TASK.c.id, func.coalesce(TASK.c.pending_from, 0))
).where(in_list(TASK.c.id, "ids"))
_SMALL = OUTBOX.select().where(in_list(OUTBOX.c.id, "ids"), octet_length(OUTBOX.c.body) <= 2**15)


def enqueue_due(tx: Tx) -> float | None:
    """Queue the tasks whose time has come, and return when the next is due."""
    next_wake: float | None = tx.value(_NEXT_WAKE)
    if next_wake is None or next_wake > tx.now:
        return next_wake
    if delay := uptime.leap_delay(tx):
        return tx.now + delay
    for task in tx.all(_DUE, now=tx.now):
        tasks.settle(tx, task)
    return tx.value(_NEXT_WAKE)  # type: ignore[no-any-return]


def take(tx: Tx, bot: str, count: int, host: str | None = None) -> list[TaskRow]:
    """Return the bot's next tasks: the highest priority first, then the longest due."""
    return tx.all(_NEXT_HERE if host else _NEXT, bot=bot, host=host, limit=count)


def next_message(tx: Tx, task: TaskRow) -> MessageRow:
    """Return the next message of a queued task, which always has one."""
    if not (message := tx.one(lookup.NEXT_MESSAGE, task_id=task.id)):
        raise LookupError(f"task {task.id} has no pending message")
    return message


def small_next_messages(tx: Tx, queued: list[TaskRow]) -> dict[int, MessageRow]:
    """Return those of the tasks' next messages that are small, by task id."""
    ids = tx.values(_NEXT_MESSAGE_IDS, ids=str([task.id for task in queued]))
    return {row.task_id: row for row in tx.all(_SMALL, ids=str([*filter(None, ids)]))}
