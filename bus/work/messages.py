"""Operations that send, list and answer messages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

from sqlalchemy import select

from bus.base.actor import bot_name
from bus.base.operation import Who, operation, unpublished
from bus.base.periods import parse_period
from bus.base.states import Hold, Outcome, Status
from bus.core import access, current, descriptions, events, lookup
from bus.core.lookup import Ref
from bus.errors import BusError, Forbidden, Invalid, Refused
from bus.queue import fan_out, outbox, ready_queue, runs, typed_answers, waiting
from bus.queue.outbox import Draft, Message
from bus.store.models import EVENT, OUTBOX, RUN, TASK, THREAD, MessageRow, RunRow
from bus.store.rows import Query, only
from bus.store.sql import arg, limited
from bus.store.transaction import Tx
from bus.work import leases

MAX_BATCH = 100_000

_INBOX = limited(lookup.PENDING_FOR.where(OUTBOX.c.due_at <= arg("now")))
_HEADERS = only(OUTBOX.select(), "id", *access.MESSAGE_COLUMNS.keys())
# A message from just before a recent time, so that a listing need not read on past it.
_SENT_BEFORE = (
    select(EVENT.c.message_id)
    .where(EVENT.c.id > events.LAST_ID.correlate(None).scalar_subquery() - 20_000)
    .where(EVENT.c.at < arg("since"), EVENT.c.message_id.is_not(None))
    .order_by(EVENT.c.id.desc())
    .limit(1)
)


@dataclass(frozen=True, slots=True)
class Peer:
    name: str
    description: str
    kind: str  # "command", an agent's name, "a2a", "inbox" or "session"


_SESSIONS = (
    select(THREAD.c.handle)
    .join(TASK)
    .where(THREAD.c.handle.is_not(None), ~TASK.c.removed, TASK.c.moved_at > arg("since"))
    .order_by(TASK.c.moved_at.desc())
    .limit(20)
)


@operation(writes=True, team=True)
def send(
    tx: Tx,
    to: str,
    body: str,
    subject: str = "",
    key: str | None = None,
    task: Ref | None = None,
    board: str | None = None,
    priority: int = 0,
    at: float | str | None = None,
    after: Sequence[Ref] = (),
    awaited: bool = False,
    origin: dict[str, Any] | None = None,
    reply: bool = True,
    fresh: bool = False,
    schema: dict[str, Any] | None = None,
    base: str | None = None,
    files: Sequence[str] = (),
) -> Message:
    """Send a message to a bot.

    Set `awaited` if you will wait for the answer, so that a send that would deadlock is refused.
    An agent whose turn ends before the answer is resumed with it, unless `reply` is false.
    With `fresh`, a follow-up starts a new agent session, which is given the conversation so far.
    With `schema`, a JSON Schema, the answer must be JSON that fits it.
    `base` is the branch or commit that the task's worktree starts from.
    `files` are the ids of uploads, or of files on messages that you may read.
    """
    if origin and not access.is_unconfined(tx):
        raise Forbidden("A bot's token cannot name a chat to answer in.")
    if origin:
        access.refuse_teammate(tx.actor, "name a chat to answer in")
    draft = Draft(
        to, body, subject, key, task, board, priority, at, after, reply, fresh, schema, base
    )
    draft.files = files
    return post(tx, draft, awaited=awaited, origin=origin)


@unpublished(writes=True, who=Who.BOTS, team=True)
def post(
    tx: Tx, draft: Draft, *, awaited: bool = False, origin: dict[str, Any] | None = None
) -> Message:
    message = outbox.post(tx, draft, origin=origin)
    if awaited and message.status is Status.PENDING:
        waiting.begin(tx, message_id=message.id)
    return message


@operation(writes=True, team=True)
def send_many(
    tx: Tx,
    messages: Sequence[Draft],
    together: bool = False,
    awaited: Literal["all", "any"] | None = None,
) -> list[Message]:
    """Send several messages at once. If any is refused, none is sent.

    With `together`, their cards are the children of one card. Say in `awaited` how you will wait
    for them, so that a batch that would deadlock is refused.
    """
    if len(messages) > MAX_BATCH:
        raise Invalid(f"One batch takes at most {MAX_BATCH:,} messages.")
    typed_answers.prepare_to_admit(tx, (one.schema for one in messages if one.schema is not None))
    sent: list[Message] = []
    try:
        for draft in messages:
            sent.append(outbox.post(tx, draft))
    except BusError as error:
        number = len(sent) + 1
        error.args = (f"Nothing was sent, because of message {number} of the batch. {error}",)
        raise
    if together:
        fan_out.group(
            tx, [one.task for one, draft in zip(sent, messages, strict=True) if not draft.task]
        )
    if awaited:
        pending = [one.id for one in sent if one.status is Status.PENDING]
        waiting.begin_many(tx, pending, any=awaited == "any")
    return sent


@operation()
def inbox(tx: Tx, bot: str | None = None, limit: int = 100) -> list[Message]:
    """List a bot's pending messages that are due, oldest first."""
    name = lookup.bot_or_caller(tx, bot)
    if not tx.actor.guessed:
        lookup.bot(tx, name)
    return [*map(outbox.view, access.readable(tx, _INBOX, limit, bot=name, now=tx.now))]


@operation()
def history(
    tx: Tx,
    bot: str | None = None,
    limit: int = 20,
    excerpts: bool = False,
    since: float | str | None = None,
    status: str | None = None,
) -> list[Message]:
    """List the messages that a bot sent and received, newest first.

    A person who names no bot sees everyone's. With `excerpts`, texts stop at 2,000 characters.
    `since` is an age such as "2h", a day or a time. `status` is one that a message can have.
    """
    view = _excerpted if excerpts else outbox.view
    limit, wanted = max(limit, 0), _status(status)
    start = 0 if since in (None, "") else parse_period(since or 0, tx.now).start
    where = {"since": start, "after": start and (tx.value(_SENT_BEFORE, since=start) or 0)}
    if bot is None and tx.actor.person:
        rows = access.readable(tx, _history(None, wanted), limit, **where)
        return [view(tx.require(OUTBOX, row.id)) for row in rows]
    name = bot_name(bot) if bot and access.is_unconfined(tx) else lookup.bot_or_caller(tx, bot)
    ids = {
        row.id
        for side in ("from_bot", "to_bot")
        for row in access.readable(tx, _history(side, wanted), limit, bot=name, **where)
    }
    if not ids and not _has_messages(tx, name):
        lookup.bot_or_caller(tx, name)  # raises if the name is unknown, as it may be a typo
    return [view(tx.require(OUTBOX, id)) for id in sorted(ids, reverse=True)[:limit]]


def _status(typed: str | None) -> Status | None:
    if not (name := (typed or "").strip().lower()):
        return None
    if name not in [*Status]:
        raise Invalid(f"{name[:40]!r} is not a status. Choose from {', '.join(Status)}.")
    return Status(name)


def _has_messages(tx: Tx, bot: str) -> bool:
    queries = _history("from_bot", None), _history("to_bot", None)
    return any(access.readable(tx, one, 1, bot=bot, since=0, after=0) for one in queries)


@cache
def _history(side: str | None, status: Status | None) -> Query[MessageRow]:
    """Select messages, newest first. `side` is the column that must be the argument `bot`."""
    id: Any = OUTBOX.c.id
    bot: Any = OUTBOX.c[side or "to_bot"]
    query = _HEADERS.where(OUTBOX.c.created_at >= arg("since"))
    if status:
        query = query.where(OUTBOX.c.status == status)
    # Few are anything but done, so the expressions leave the planner only the index of those few.
    if status is Status.PENDING:
        id, bot = id + 0, bot if side == "to_bot" else bot + ""
    elif status and status is not Status.DONE:
        query = query.where(OUTBOX.c.status != Status.PENDING, OUTBOX.c.status != Status.DONE)
        bot += ""
    query = query.where(bot == arg("bot")) if side else query
    return limited(query.where(id > arg("after")).order_by(id.desc()))


def _excerpted(row: MessageRow) -> Message:
    texts = {"body": row.body, "response": row.response, "error": row.error}
    return outbox.view(row._replace(**{name: text and text[:2000] for name, text in texts.items()}))


@operation(writes=True, team=True)
def reply(tx: Tx, id: Ref, text: str, run: str | None = None, files: Sequence[str] = ()) -> Message:
    """Answer a message. A spawned worker's answer is a draft until it exits successfully.

    An answer that does not fit the message's schema fails the attempt, and `error` says why.
    """
    outbox.check_size(tx, text, "answer")
    message = lookup.message(tx, id, pending=True)
    own = leases.require_run(tx, run) if run else current.own_run(tx)
    if own and (run or own.task_id == message.task_id):
        if leases.require_live(own).message_id != message.id:
            raise Refused(f"This run handles message {own.message_id}, not {message.id}.")
    else:
        own, message = _claim_to_reply(tx, message), tx.require(OUTBOX, message.id)
    fit = typed_answers.fit(tx, message, text)
    if own.host:
        tx.update(RUN, own.id, draft=text, files=runs.hold_files(tx, own, files))
    else:
        runs.finish(tx, own, runs.Result(Outcome.ANSWERED, text, files=files, fit=fit), message)
    found = outbox.view(tx.require(OUTBOX, message.id))
    return replace(found, error=found.error or fit.fault) if fit.fault else found


def _claim_to_reply(tx: Tx, message: MessageRow) -> RunRow:
    if not tx.actor.person and tx.actor.name != message.to_bot:
        raise Forbidden(f"Message {message.id} is for {message.to_bot}, not {tx.actor.name}.")
    leases.expire(tx)
    message, task = tx.require(OUTBOX, message.id), tx.require(TASK, message.task_id)
    if message.status != Status.PENDING:
        raise Refused(f"Message {message.id} is already {message.status}.")
    if task.run_id:
        raise Refused(f"{task.assignee} is working on {lookup.task_ref(task.id)} right now.")
    if (first := ready_queue.next_message(tx, task)).id != message.id:
        raise Refused(f"Message {first.id} comes first on its task, so answer that one first.")
    if task.hold in (Hold.GATE, Hold.AFTER) or (task.staged and not task.stage):
        what = "another task" if task.hold == Hold.AFTER else "a person to pass its gate"
        raise Refused(f"Message {message.id} is waiting for {what}.")
    return leases.require_run(tx, runs.start(tx, task, message))


@operation()
def peers(tx: Tx) -> list[Peer]:
    """List the bots and sessions that can receive messages, with their descriptions."""
    bots = tx.settings.bots.items()
    found = [Peer(name, descriptions.of(tx, name), bot.kind) for name, bot in bots]
    sessions = tx.values(_SESSIONS, since=tx.now - 86400) if access.is_unconfined(tx) else []
    # A session's title may be private to its project, so list only its name.
    return found + [Peer(handle, "An interactive session", "session") for handle in sessions]
