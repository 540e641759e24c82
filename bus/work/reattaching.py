"""Bring the outcome of work that a person retries back to the agent that delegated it."""

import json

from bus.base.states import Role, Status
from bus.core import boards, lookup, tasks
from bus.queue import causes, delegation, outbox, typed_answers
from bus.store.models import OUTBOX, TASK, MessageRow
from bus.store.transaction import Tx


def reattach(tx: Tx, ended: MessageRow, again: int) -> None:
    """Owe the message `again` to whoever `ended` was owed to, at every level above it."""
    cause = tx.get(OUTBOX, ended.cause_id)
    if not cause or not _was_delegated(tx, ended, cause):
        return
    if not (waiter := cause if cause.status == Status.PENDING else _follow_up(tx, cause)):
        return
    if ended.owed_to == waiter.id and waiter.suspended and not ended.given_to:
        tx.update(OUTBOX, ended.id, owed_to=None)  # the agent need not hear of it at all
    first = waiter.conversation_id or waiter.id
    links = {"cause_id": waiter.id, "conversation_id": first, "hops": waiter.hops + 1}
    tx.update(OUTBOX, again, owed_to=waiter.id, **links)


def _was_delegated(tx: Tx, message: MessageRow, cause: MessageRow) -> bool:
    bot = tx.settings.bots.get(cause.to_bot)
    if message.no_reply or not (bot and bot.agent):
        return False
    chain = causes.chain_from(tx, cause.id)
    needs = [tx.require(TASK, message.task_id), *tx.all(tasks.DEPENDENCIES, message_id=message.id)]
    return delegation.can_wait(chain, message.to_bot, needs)


def _follow_up(tx: Tx, cause: MessageRow) -> MessageRow | None:
    """Return a suspended follow-up to a request that has been answered, unless it is closed."""
    task = tx.require(TASK, cause.task_id)
    is_closed = boards.role_of(tx, task) == Role.DONE and not task.finished_itself
    if cause.status != Status.DONE or task.staged or task.removed or is_closed:
        return None
    body = (
        f"Work that you delegated for message {cause.id} has been retried. "
        "Go on from its new outcome, and answer that message again."
    )
    for row in tx.all(lookup.PENDING_MESSAGES, task_id=task.id):
        if row.body == body:
            return row
    draft = outbox.Draft(cause.to_bot, body, task=lookup.task_ref(task.id), priority=cause.priority)
    draft.schema = typed_answers.schema_of(cause)
    id = outbox.post(tx, draft, sender=cause.from_bot, origin=json.loads(cause.origin or "null")).id
    tx.update(OUTBOX, id, suspended=True)
    tasks.settle(tx, tx.require(TASK, task.id))
    reattach(tx, cause, id)
    return tx.require(OUTBOX, id)
