"""Update a card when bb has carried out an action on its thread, or failed to."""

from typing import NamedTuple

from bus.base.operation import reading
from bus.base.states import EventKind, Progress, Role
from bus.base.text import one_line
from bus.board import cards, threads
from bus.board.thread_requests import RETRIED, Action
from bus.core import boards, card_texts, current, deliveries, events
from bus.core.deliveries import Delivery
from bus.store.models import DELIVERY, TASK, THREAD, TaskRow
from bus.store.transaction import Tx

_FAILURE_TEXTS = {
    Action.CREATE: "Starting its thread failed",
    Action.REPLY: "Sending the reply failed",
    Action.RENAME: "It was not renamed",
    Action.ARCHIVE: "It was not archived",
    Action.UNARCHIVE: "It was not unarchived",
}


class Subject(NamedTuple):
    thread: str | None
    title: str
    cut_off: bool  # the last attempt was interrupted, so bb may have received it


@reading
def subject(tx: Tx, delivery: Delivery) -> Subject | None:
    """Return the thread to act on, or None if the action is no longer wanted."""
    task, row = _task(tx, delivery), tx.get(DELIVERY, delivery.id)
    if not task or not row or row.status != Progress.PENDING:
        return None
    thread_id = tx.require(THREAD, task.id).external_id
    if delivery.kind == Action.CREATE and (
        thread_id or task.removed or boards.role_of(tx, task) == Role.DONE
    ):
        return None
    return Subject(thread_id, task.title, row.maybe_doubled and not delivery.maybe_doubled)


def succeeded(tx: Tx, delivery: Delivery, new_thread: str | None = None) -> None:
    task, payload = _task(tx, delivery), delivery.payload
    deliveries.mark_delivered(tx, delivery.id)  # first, so that the card no longer shows as moving
    if not task:
        return None
    if column := boards.layout(tx, task.board_id).by_id.get(payload.get("column", 0)):
        return cards.place(tx, task, column, payload["below"])
    card_texts.write(tx, task, "title", payload.get("title", task.title), author=card_texts.THREAD)
    changes: dict[str, str | None] = {"trouble": None}
    if new_thread:
        # The new thread may have reported an event, and so got a card, before this answer came.
        if duplicate := tx.one(current.BY_THREAD, thread=new_thread):
            threads.report(tx, duplicate, "deleted", external_id=None)
            card_texts.write(tx, task, "note", duplicate.note or task.note or "")
        changes["external_id"] = new_thread
    tx.update(THREAD, task.id, **changes)
    return events.emit(tx, EventKind.CHANGED, task, delivery.kind)


def failed(tx: Tx, delivery: Delivery, why: str) -> None:
    """Show on the card why an action failed, leaving the rest of it unchanged."""
    trouble = f"{_FAILURE_TEXTS[Action(delivery.kind)]}: {one_line(why, 400)}"
    if delivery.kind not in RETRIED:
        deliveries.mark_delivered(tx, delivery.id, why)
    if task := _task(tx, delivery):
        tx.update(THREAD, task.id, trouble=trouble)
        events.emit(tx, EventKind.CHANGED, task, trouble)


def _task(tx: Tx, delivery: Delivery) -> TaskRow | None:
    """Return the delivery's task, unless maintenance has deleted it."""
    row = tx.get(DELIVERY, delivery.id)
    return tx.get(TASK, row.task_id) if row else None
