"""End or cancel a message. Its answer, card move and event are written in one transaction."""

from typing import Any

from sqlalchemy import select

from bus.base.states import EventKind, Outcome, State, Status, Topic, answer_topic
from bus.core import bots, decisions, events, lookup, workflows
from bus.core.workflows import Ending
from bus.queue import delegation, fan_out, merge_states, subtasks
from bus.store.models import OUTBOX, RUN, TASK, MessageRow, RunRow, TaskRow
from bus.store.rows import only
from bus.store.sql import arg
from bus.store.transaction import Tx

_EVENT_AND_STATE = {
    Status.DONE: (EventKind.ANSWERED, State.DONE),
    Status.FAILED: (EventKind.FAILED, State.FAILED),
    Status.CANCELLED: (EventKind.CANCELLED, State.CANCELLED),
    Status.ABANDONED: (EventKind.ABANDONED, State.FAILED),
}
_CONVERSATION = (
    only(OUTBOX.select(), "id", "cause_id", "status")
    .where(OUTBOX.c.conversation_id == arg("conversation_id"))
    .order_by(OUTBOX.c.id)
)
_JOINED = lookup.MESSAGES.where(OUTBOX.c.id > arg("id"), OUTBOX.c.joined == arg("id"))
_A_RUN = select(RUN.c.id).where(RUN.c.task_id == arg("task_id")).limit(1)


def end(
    tx: Tx,
    task: TaskRow,
    message: MessageRow,
    status: Status,
    text: str,
    *,
    run: RunRow | None = None,
    review: bool = False,
    **changes: Any,
) -> None:
    """End a message, and those that joined it, with `text` as the answer or the error.

    `review` keeps the card out of Done.
    """
    answered = status is Status.DONE
    text_column = {"response" if answered else "error": text}
    ended = [message, *joined_to(tx, message)]
    ids = [row.id for row in ended]
    for id in ids:
        tx.update(OUTBOX, id, status=status, finished_at=tx.now, **text_column)
        bots.count_ended(tx, message.to_bot, status, id)
        tx.wake.add(answer_topic(id))
    tx.wake.add(Topic.ANSWER)
    if task.questions:
        changes["questions"] = task.questions - decisions.withdraw_questions(tx, task, message.id)

    if task.worktree:
        merge_states.message_ended(tx, task, message, status, text, review=review)

    event, state = _EVENT_AND_STATE[status]
    workflows.of(task).message_ended(tx, task, changes, Ending(state, text, run, review))
    actor = run.bot if run else None
    for id in ids:
        events.emit(tx, event, task, "" if answered else text, message_id=id, actor=actor)
    delegation.resume_causes(tx, ended)
    if task.root_id:
        fan_out.follow(tx, task)
        subtasks.reconsider(tx, task)


def joined_to(tx: Tx, message: MessageRow) -> list[MessageRow]:
    """Return the messages that joined this one, except any that ended apart from it."""
    rows = tx.all(_JOINED, task_id=message.task_id, id=message.id) if message.steered else ()
    return [
        row
        for row in rows
        if (row.status, row.finished_at) == (message.status, message.finished_at)
    ]


def cancel(tx: Tx, message: MessageRow, why: str) -> None:
    """Cancel a message, and the pending ones that it caused, however indirectly."""
    ids, causes = [message.id], {message.id}
    first = message.conversation_id or message.id
    has_run = tx.value(_A_RUN, task_id=message.task_id)  # or else it has caused nothing
    for row in tx.all(_CONVERSATION, conversation_id=first) if has_run else ():
        if row.cause_id in causes:
            causes.add(row.id)
            ids.append(row.id)
    for id in ids:
        if (row := tx.require(OUTBOX, id)).status == Status.PENDING:
            _cancel_one(tx, row, why if id == message.id else f"{why}, with message {message.id}")


def cancel_all(tx: Tx, task: TaskRow, why: str) -> None:
    for message in tx.all(lookup.PENDING_MESSAGES, task_id=task.id):
        cancel(tx, message, why)


def _cancel_one(tx: Tx, message: MessageRow, why: str) -> None:
    task = tx.require(TASK, message.task_id)
    run = tx.get(RUN, task.run_id)
    changes: dict[str, Any] = {}
    if run and run.message_id == message.id:
        if run.host:
            # The run stays live, and blocks its task, until its host has stopped the worker.
            tx.update(RUN, run.id, stop=Outcome.CANCELLED)
        else:
            tx.update(RUN, run.id, outcome=Outcome.CANCELLED, ended_at=tx.now)
            changes["run_id"] = None
        tx.wake.add(Topic.WORK)
    end(tx, task, message, Status.CANCELLED, why, **changes)
