"""Remember what a remote bot's agent is working on, so that it is picked up or cancelled."""

import uuid
from dataclasses import dataclass, replace

from bus.base.operation import reading
from bus.base.states import EventKind, Status
from bus.core import deliveries
from bus.core.attachments import File
from bus.core.events import Emitted
from bus.queue import bot_faults, deadlocks, routes
from bus.queue.routes import Route
from bus.store import kv
from bus.store.models import DECISION, OUTBOX, TASK, MessageRow
from bus.store.transaction import Tx
from bus.work import leases, prompts, run_files

CHANNEL = "a2a"
_UNANSWERED = frozenset({EventKind.FAILED, EventKind.CANCELLED, EventKind.ABANDONED})


@dataclass(frozen=True, slots=True)
class Record:
    """The last that a bot's agent was sent on one card."""

    url: str
    context: str = ""
    message_id: int = 0
    key: str = ""  # what the agent knows the message by
    task: str = ""  # the agent's, until it is dropped
    drops: int = 0  # each gives the message a new key


@dataclass(frozen=True, slots=True)
class Request:
    record: Record  # it has a task if there is one to pick up
    prompt: list[prompts.Part]
    rejected: str | None  # why the last answer did not fit
    files: list[File]
    route: Route


_RECORDS = kv.Bucket("remote tasks", Record)


@reading
def request(tx: Tx, token: str, url: str) -> Request:
    """Return what a run is to send to the agent at `url`, or to pick up there."""
    run = leases.require_run(tx, token)
    task = tx.require(TASK, run.task_id)._replace(stage=run.stage)
    message = tx.require(OUTBOX, run.message_id)
    last = _RECORDS.get(tx, _name(message))
    if not last or last.url != url or (message.fresh and last.message_id != message.id):
        last = Record(url)
    elif last.message_id != message.id:
        last = Record(url, last.context)
    rejected = prompts.rejected_run(tx, task, message)
    # It is the same for a repeated send, so an agent can tell that it has the message already.
    seed = f"{url} {message.id} {message.created_at} {last.drops} {rejected and rejected.id}"
    key = str(uuid.uuid5(uuid.NAMESPACE_URL, seed))
    return Request(
        replace(last, message_id=message.id, key=key, task=last.task if key == last.key else ""),
        prompts.request(tx, task, message),
        rejected.error if rejected else None,
        [*run_files.given(tx, task, message)],
        routes.onward(tx, run),
    )


def accepted(tx: Tx, token: str, record: Record) -> None:
    """Record that the agent has taken a run's message."""
    run = leases.require_run(tx, token)
    message = tx.require(OUTBOX, run.message_id)
    bot_faults.note_working(tx, run.bot)
    if message.status != Status.PENDING:  # it was cancelled on its way
        _drop(tx, message, record, cancel=True)
    elif not run.outcome:
        _RECORDS.put(tx, _name(message), record, run.task_id)


def drop(tx: Tx, token: str, *, cancel: bool) -> None:
    """Give up the agent's task, so that the message's next attempt is a new one."""
    run = leases.require_run(tx, token)
    if not run.outcome:
        _drop_current(tx, tx.require(OUTBOX, run.message_id), cancel=cancel)


def answer_passed_on(tx: Tx, decision_id: int) -> None:
    """Record that the agent has an answer, so that the same words are a new question."""
    tx.update(DECISION, decision_id, seen=True)


@reading
def refuse_cycle(tx: Tx, token: str) -> None:
    """Raise Brake if a run waits, by way of another bus, for a message that waits for it."""
    run = leases.require_run(tx, token)
    if returned := routes.RETURNED.get(tx, run.message_id):
        deadlocks.refuse_wait(tx, run, returned, any=False)


def cancel_unanswered(tx: Tx, event: Emitted) -> None:
    """Queue the cancelling of the agent's task, when its message ends with no answer."""
    if event.kind in _UNANSWERED and event.message_id:
        _drop_current(tx, tx.require(OUTBOX, event.message_id), cancel=True)


def _drop_current(tx: Tx, message: MessageRow, *, cancel: bool) -> None:
    record = _RECORDS.get(tx, _name(message))
    if record and record.message_id == message.id and record.task:
        _drop(tx, message, record, cancel=cancel)


def _drop(tx: Tx, message: MessageRow, record: Record, *, cancel: bool) -> None:
    dropped = replace(record, task="", drops=record.drops + 1)
    _RECORDS.put(tx, _name(message), dropped, message.task_id)
    if cancel and record.task:
        deliveries.enqueue(
            tx,
            channel=CHANNEL,
            lane=f"{message.to_bot}/{record.key}",
            kind="cancel",
            payload={"bot": message.to_bot, "url": record.url, "task": record.task},
            task_id=message.task_id,
            message_id=message.id,
        )


def _name(message: MessageRow) -> str:
    return f"{message.task_id} {message.to_bot}"
