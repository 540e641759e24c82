"""Abandon messages and deliveries that have made no progress for `abandon_after`.

Waiting in a queue that is moving counts as progress. The cutoff already allows for downtime.
"""

from sqlalchemy import select

from bus.base.operation import reading
from bus.base.states import Hold, Progress, State, Status
from bus.base.times import format_duration
from bus.board import diagnosis
from bus.board.diagnosis import Delay
from bus.core import lookup, tasks
from bus.queue import completion
from bus.store.models import BOT, DELIVERY, OUTBOX, TASK, MessageRow, TaskRow
from bus.store.rows import only
from bus.store.sql import arg
from bus.store.transaction import Tx

_STALE = (
    select(OUTBOX.c.id)
    .where(OUTBOX.c.status == Status.PENDING, OUTBOX.c.due_at < arg("cutoff"))
    .order_by(OUTBOX.c.to_bot)
)
_ENDED_SINCE = (
    select(OUTBOX.c.id)
    .where(OUTBOX.c.task_id == arg("task_id"), OUTBOX.c.finished_at >= arg("cutoff"))
    .where(OUTBOX.c.status != Status.ABANDONED)
    .limit(1)
)
_LAST_HANDLED = (
    only(OUTBOX.select(), "priority", "due_at", "finished_at")
    .join(BOT, BOT.c.handled_id == OUTBOX.c.id)
    .where(BOT.c.name == arg("bot"))
)
_OVERDUE = (DELIVERY.c.status == Progress.PENDING) & (DELIVERY.c.due_at < arg("cutoff"))
_ON_CHANNEL = DELIVERY.c.channel == arg("name")
_OVERDUE_CHANNELS = select(DELIVERY.c.channel).where(_OVERDUE).distinct()
_TRIED_SINCE = (
    select(DELIVERY.c.id)
    .where(_ON_CHANNEL, DELIVERY.c.attempts > 0, DELIVERY.c.due_at >= arg("cutoff"))
    .limit(1)
)
_MARK_DEAD = (
    DELIVERY.update()
    .where(_OVERDUE, _ON_CHANNEL)
    .values(status=Progress.DEAD, error="Nothing was set up to deliver it.")
)


@reading
def candidates(tx: Tx, cutoff: float) -> list[int]:
    """Return the ids of the pending messages that came due before the cutoff."""
    return sorted(tx.values(_STALE, cutoff=cutoff))


def abandon_messages(tx: Tx, ids: list[int], cutoff: float) -> int:
    waited, count = format_duration(tx.settings.maintenance.abandon_after), 0
    for id in ids:
        if not (message := tx.get(OUTBOX, id)):
            continue
        task = tx.require(TASK, message.task_id)
        if _is_neglected(tx, task, message, cutoff):
            reason = diagnosis.of_task(tx, task)
            if not reason or reason.delay not in (Delay.PASSING, Delay.PERSON):
                why = f"Abandoned after {waited} unanswered: {reason and reason.text}"
                completion.end(tx, task, message, Status.ABANDONED, why)
                count += 1
    return count


def abandon_deliveries(tx: Tx, cutoff: float) -> None:
    for channel in tx.values(_OVERDUE_CHANNELS, cutoff=cutoff):
        if not tx.value(_TRIED_SINCE, name=channel, cutoff=cutoff):
            tx.run(_MARK_DEAD, name=channel, cutoff=cutoff)


def _is_neglected(tx: Tx, task: TaskRow, message: MessageRow, cutoff: float) -> bool:
    """Whether the message could have run since the cutoff, and nothing ahead of it has ended."""
    bot, first = tx.get(BOT, message.to_bot), tx.one(lookup.NEXT_MESSAGE, task_id=task.id)
    if task.run_id or task.hold in (Hold.PERSON, Hold.GATE, Hold.CHAT, Hold.ANSWERS, Hold.MERGE):
        return False
    if not first or first.id != message.id or (bot and (bot.paused or bot.resumed_at >= cutoff)):
        return False
    awaited = tasks.unfinished_dependencies(tx, message.id)
    if awaited and not any(other.state in (State.FAILED, State.CANCELLED) for other in awaited):
        return False
    if task.state == State.QUEUED and _queue_has_moved(tx, message, cutoff):
        return False
    return message.due_at < cutoff and not any(
        tx.value(_ENDED_SINCE, task_id=other.id, cutoff=cutoff) for other in (task, *awaited)
    )


def _queue_has_moved(tx: Tx, message: MessageRow, cutoff: float) -> bool:
    """Whether the last message that the bot ended was ahead of this one, and after the cutoff."""
    last = tx.one(_LAST_HANDLED, bot=message.to_bot)
    if not last or not last.finished_at or last.finished_at < cutoff:
        return False
    return (-last.priority, last.due_at) <= (-message.priority, message.due_at)
