"""Operations that cancel and retry messages, and pause and resume bots."""

import json
from dataclasses import fields
from typing import Any

from sqlalchemy import select

from bus.base.operation import Who, operation
from bus.base.states import EventKind, Hold, Kind, Outcome, State, Status
from bus.core import agent_sessions, attachments, bots, events, hosts, lookup, tasks, workflows
from bus.core.lookup import Ref
from bus.errors import Forbidden, Refused
from bus.queue import completion, delegation, fan_out, outbox, runs, typed_answers
from bus.queue.outbox import Draft, Message
from bus.store.models import BOT, OUTBOX, RUN, TASK, MessageRow, TaskRow
from bus.store.sql import arg
from bus.store.transaction import Tx
from bus.work import merging, reattaching, steering

_FAILED = (
    select(TASK.c.id)
    .where(TASK.c.state == State.FAILED, TASK.c.assignee == arg("bot"), TASK.c.kind != Kind.THREAD)
    .where(~TASK.c.removed)
    .order_by(TASK.c.id)
)
# Not the newest, which may be a follow-up that was cancelled while the one before it ran.
_LAST_ENDED = (
    OUTBOX.select()
    .where(OUTBOX.c.task_id == arg("task_id"))
    .order_by(OUTBOX.c.finished_at.desc(), OUTBOX.c.joined.is_not(None), OUTBOX.c.id.desc())
    .limit(1)
)


@operation(writes=True, team=True)
def cancel(tx: Tx, id: Ref) -> list[Message]:
    """Cancel a message, or a task's merge and pending messages, and any that those caused."""
    if lookup.is_message_id(id):
        messages = [lookup.message(tx, id)]
    else:
        members = fan_out.members(tx, lookup.task(tx, id))
        stopped = [task for task in members if merging.cancel(tx, task)]
        pending = [
            row for task in members for row in tx.all(lookup.PENDING_MESSAGES, task_id=task.id)
        ]
        if stopped and not pending:
            return []
        messages = pending or [lookup.message(tx, lookup.task_ref(members[0].id))]
    for message in messages:
        _require_party(tx, message, "cancel")
        if message.status != Status.PENDING:
            raise Refused(f"Message {message.id} is already {message.status}.")
    for message in reversed(messages):  # so that cancelling one does not queue the next
        delegation.waive(tx, message)
        if message.joined != messages[0].id:  # or else it ends with that one
            completion.cancel(tx, message, f"Cancelled by {tx.actor.name}")
    return [outbox.view(tx.require(OUTBOX, message.id)) for message in messages]


@operation(writes=True, team=True)
def retry(tx: Tx, id: Ref, force: bool = False) -> Message:
    """Send an ended message again, or run a delayed one now.

    `force` gives up on a run that is stuck, or whose host is gone, though it may still be alive.
    A fan-out's card resends all that ended without an answer, and returns the first of those.
    """
    if not lookup.is_message_id(id) and fan_out.follows_children(card := lookup.task(tx, id)):
        return _retry_children(tx, card, force)[0]
    message = lookup.message(tx, id, pending=True)
    if message.status != Status.PENDING and not lookup.is_message_id(id):
        message = tx.one(_LAST_ENDED, task_id=message.task_id) or message
    _require_party(tx, message, "retry")
    if force:
        _force_release(tx, held := tx.require(TASK, message.task_id))
        if held.run_id and message.status == Status.CANCELLED:
            return outbox.view(message)  # only the stuck run was in the way: do not resend
    message, task = tx.require(OUTBOX, message.id), tx.require(TASK, message.task_id)
    if message.status == Status.PENDING:
        return _run_now(tx, task, message, forced=force)
    if message.status == Status.DONE and not force:
        raise Refused(f"Message {message.id} was answered. `--force` sends it again anyway.")
    if tx.one(lookup.NEXT_MESSAGE, task_id=task.id) and not force:
        raise Refused(f"{lookup.task_ref(task.id)} already has a message pending.")
    after = [lookup.task_ref(row.id) for row in tx.all(tasks.DEPENDENCIES, message_id=message.id)]
    if (message.dependent and not after) or outbox.DELETED_INPUTS.get(tx, message.id):
        raise Refused(
            f"Message {message.id} came after a task that has since been deleted, so it would run "
            "without that task's answer. Send it anew."
        )
    again = _resend(tx, message, after)
    for told in completion.joined_to(tx, message):
        steering.join(tx, _resend(tx, told, []).id, again.id)
    if tx.actor.person:
        workflows.of(task).retried(tx, tx.require(TASK, task.id))
        if message.status != Status.DONE:
            reattaching.reattach(tx, message, again.id)
    return outbox.view(tx.require(OUTBOX, again.id))


@operation(writes=True, who=Who.PERSON, team=True)
def retry_failures(tx: Tx, bot: str) -> list[Message]:
    """Retry each of a bot's tasks whose last message failed."""
    failed = tx.values(_FAILED, bot=lookup.bot(tx, bot))
    return [retry(tx, lookup.task_ref(id)) for id in failed]


@operation(writes=True, who=Who.PERSON, team=True)
def pause(tx: Tx, bot: str) -> str:
    """Pause a bot, so that it starts no more messages. Those that are running continue."""
    name = lookup.bot(tx, bot)
    bots.update(tx, name, paused=f"{tx.actor.name} paused it")
    events.emit(tx, EventKind.PAUSED, detail=name)
    return name


@operation(writes=True, who=Who.PERSON, team=True)
def resume(tx: Tx, bot: str) -> str:
    """Resume a bot that is paused or cooling down after a rate limit."""
    name = lookup.bot(tx, bot)
    bots.update(tx, name, paused=None, resumed_at=tx.now, cooldown_until=0, rate_limits=0)
    if still := bots.pause_of(tx, name, tx.get(BOT, name)):
        raise Refused(f"{still.reason}. To go on today: `{still.remedy}`.")
    events.emit(tx, EventKind.RESUMED, detail=name)
    return name


def abandon_run(tx: Tx, task: TaskRow, why: str) -> None:
    """End a task's run and unbind the task from its host. The run's later reports are refused."""
    if run := tx.get(RUN, task.run_id):
        runs.finish(tx, run, runs.Result(Outcome.RELEASED, why))
        hosts.disown(tx, run)
    if hosts.bound_to(tx, task):
        agent_sessions.forget(tx, task.id)
        tasks.settle(tx, tx.require(TASK, task.id), host=None)


def _retry_children(tx: Tx, card: TaskRow, force: bool) -> list[Message]:
    ended = State.FAILED, State.CANCELLED
    rows = [one for one in fan_out.children(tx, card) if one.state in ended and not one.removed]
    if not rows:
        raise Refused(f"No task under {lookup.task_ref(card.id)} has failed or been cancelled.")
    return [retry(tx, lookup.task_ref(row.id), force) for row in rows]


def _resend(tx: Tx, message: MessageRow, after: list[str]) -> Message:
    return outbox.post(
        tx,
        _draft_of(message, after),
        sender=message.from_bot,
        origin=json.loads(message.origin or "null"),
    )


def _draft_of(message: MessageRow, after: list[str]) -> Draft:
    """Build the draft that sends a message again, now and on the same task.

    Fields not named here are copied from the column of the same name, so a new field is never
    dropped silently: it is either copied or raises.
    """
    given: dict[str, Any] = dict.fromkeys(("key", "board", "at", "base"))
    given |= {"to": message.to_bot, "task": lookup.task_ref(message.task_id), "after": after}
    given |= {"reply": not message.no_reply, "schema": typed_answers.schema_of(message)}
    given["files"] = [file.id for file in attachments.load(message.files)]
    copied = (field.name for field in fields(Draft) if field.name not in given)
    return Draft(**given, **{name: getattr(message, name) for name in copied})


def _force_release(tx: Tx, task: TaskRow) -> None:
    if not tx.actor.person:
        raise Forbidden("Only a person may force a retry.")
    run = tx.get(RUN, task.run_id)
    host = run.host if run else task.host
    alive = host in {row.host for row in hosts.live(tx)}
    if run and run.host and not run.stuck and (alive or hosts.is_single_host(tx)):
        ref = lookup.task_ref(task.id)
        raise Refused(f"{ref} is running, not stuck. `bus cancel {ref}` stops it.")
    if host and not hosts.cannot_run(tx, host, task.assignee or ""):
        task = task._replace(host=None)  # hides the host from `abandon_run`, so the task keeps it
    abandon_run(tx, task, f"{tx.actor.name} forced a retry")


def _run_now(tx: Tx, task: TaskRow, message: MessageRow, *, forced: bool) -> Message:
    if task.hold == Hold.TIME:
        tx.update(OUTBOX, message.id, due_at=min(message.due_at, tx.now), retry_at=None)
        tasks.settle(tx, task)
    elif not forced:
        raise Refused(f"Message {message.id} is still pending: its task is {task.state}.")
    return outbox.view(tx.require(OUTBOX, message.id))


def _require_party(tx: Tx, message: MessageRow, action: str) -> None:
    name = tx.actor.name
    if tx.actor.is_agent and name not in (message.from_bot, message.to_bot):
        raise Forbidden(f"{name} may not {action} message {message.id}: it is not its own.")
