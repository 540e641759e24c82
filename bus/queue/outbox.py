"""Send a message: validate it, store it with its task, and queue it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import ConfigDict

from bus.base.states import EventKind, Kind, Status
from bus.base.times import parse_time
from bus.core import access, attachments, boards, checkouts, events, lookup, moves, tasks, workflows
from bus.core.attachments import File
from bus.core.checkouts import Changes
from bus.core.lookup import Ref
from bus.errors import Invalid, Refused
from bus.queue import bases, brakes, delegation, fan_out, typed_answers
from bus.store import kv
from bus.store.models import BOARD, BRIEF, DEPENDENCY, OUTBOX, TASK, MessageRow, TaskRow
from bus.store.sql import arg
from bus.store.transaction import Tx

LONGEST_LABEL = 1000  # characters in a subject or a key
MOST_DEPENDENCIES = 1000
HIGHEST_PRIORITY = 1_000_000

# By message id: a task that the message came after, and that maintenance has deleted.
DELETED_INPUTS = kv.Bucket("input deleted", int)

BY_KEY = OUTBOX.select().where(OUTBOX.c.from_bot == arg("from_bot"), OUTBOX.c.key == arg("key"))


@dataclass(slots=True)
class Draft:
    __pydantic_config__ = ConfigDict(extra="forbid")

    to: str
    body: str
    subject: str = ""
    key: str | None = None  # sending again under the same key returns the first message
    task: Ref | None = None  # to follow up on
    board: str | None = None
    priority: int = 0  # higher runs sooner
    at: float | str | None = None
    after: Sequence[Ref] | Ref = ()
    reply: bool = True  # an agent's task waits for the answer
    fresh: bool = False  # the task's agent starts a new session
    schema: dict[str, Any] | None = None  # the answer must be JSON that fits this JSON Schema
    base: str | None = None  # the branch or commit that its worktree starts from
    files: Sequence[str] = ()  # the ids of uploads, or of other messages' files


@dataclass(slots=True)
class Message:
    id: int
    task: str
    from_bot: str
    to_bot: str
    subject: str
    body: str
    status: Status
    response: str | None
    error: str | None
    priority: int
    cause: int | None
    created_at: float
    due_at: float
    finished_at: float | None
    joined: int | None = None  # the message whose turn it joined, and whose answer it shares
    resumes_sender: bool = False  # its sender's task waits for it, and has yet to get the outcome
    schema: dict[str, Any] | None = None  # the JSON Schema that its answer fits
    notice: str | None = None  # for a person to read beside a JSON answer, such as a denied tool
    changes: Changes | None = None  # on its task's branch, if it has a worktree
    files: list[File] = field(default_factory=list)
    response_files: list[File] = field(default_factory=list)


def view(row: MessageRow) -> Message:
    return Message(
        id=row.id,
        task=lookup.task_ref(row.task_id),
        from_bot=row.from_bot,
        to_bot=row.to_bot,
        subject=row.subject,
        body=row.body,
        status=Status(row.status),
        response=row.response,
        error=row.error,
        priority=row.priority,
        cause=row.cause_id,
        created_at=row.created_at,
        due_at=row.due_at,
        finished_at=row.finished_at,
        joined=row.joined,
        resumes_sender=bool(row.owed_to),
        files=attachments.load(row.files),
        response_files=attachments.load(None if row.response is None else row.response_files),
        schema=typed_answers.schema_of(row),
        notice=row.notice,
        changes=checkouts.on_message(row),
    )


def post(
    tx: Tx,
    draft: Draft,
    *,
    sender: str | None = None,
    origin: Mapping[str, Any] | None = None,
) -> Message:
    """Send a message. `origin` is the chat for its answer."""
    sender, to = sender or tx.actor.name, lookup.bot(tx, draft.to)
    files = attachments.resolve(tx, draft.files) if draft.files else []
    if files and not draft.body.strip():
        draft = replace(draft, body=f"See {', '.join(file.name for file in files)}.")
    _validate(tx, draft)
    schema = None if draft.schema is None else typed_answers.admit(tx, draft.schema)
    if draft.key and (sent := tx.one(BY_KEY, from_bot=sender, key=draft.key)):
        return _view_duplicate(tx, sent, to, draft)
    cause = brakes.admit(tx, to)
    due_at = tx.now if draft.at is None else max(tx.now, parse_time(draft.at, tx.now))
    after = _dependencies(tx, draft.after) if draft.after else ()
    task = None if draft.task is None else lookup.task(tx, draft.task)
    private_to = access.privacy_of_message(tx, sender, to, task, after, origin)
    if task:
        ids = events.TaskIds(task.id, task.board_id)
    else:
        ids, ready = _create_task(tx, draft, to, due_at, private_to, held=bool(after))
        task = None if ready else tx.require(TASK, ids.id)
    bases.record(tx, ids.id, ids.board_id, to, draft.base, task)

    extras: dict[str, Any] = dict(cause)
    if "cause_id" in cause:
        needs = [task, *after] if task else after
        extras["owed_to"] = delegation.record_send(tx, to, due_at, needs, reply=draft.reply)
    if not draft.reply:
        extras["no_reply"] = True
    if schema:
        if task and task.staged:
            raise Invalid("A staged card's answers are its stages' reports, so it takes no schema.")
        extras["answer_schema"] = schema
    if task and (checkout := checkouts.of(tx, task)):
        extras["changes"] = checkouts.for_messages(checkout)
    if draft.fresh:
        extras["fresh"] = True
    if private_to:
        extras["private_to"] = private_to
    if tx.actor.person and sender == tx.actor.name:
        extras["by_person"] = True
    if access.is_by_token(tx, sender, task):
        extras["by_token"] = True
    if files:
        extras |= {"attached": True, "files": attachments.dump(files)}
    if draft.key or after or origin:
        extras |= {"key": draft.key or None, "dependent": bool(after)}
        extras["origin"] = json.dumps(origin, ensure_ascii=False) if origin else None
    id = tx.insert(
        OUTBOX,
        task_id=ids.id,
        from_bot=sender,
        to_bot=to,
        priority=draft.priority,
        created_at=tx.now,
        due_at=due_at,
        subject=draft.subject,
        body=draft.body,
        **extras,
    )
    for earlier in after:
        tx.append(DEPENDENCY, message_id=id, task_id=earlier.id)
    if files:
        attachments.hold(tx, id, files)
    new_task = draft.task is None
    events.emit(tx, EventKind.CREATED if new_task else EventKind.SENT, ids, to, message_id=id)
    if task:
        reopening = moves.for_event(tx, task, "reopened") if task.finished_itself else {}
        task = tasks.settle(tx, task, **reopening)
        workflows.of(task).message_added(tx, task, id, new_task=new_task)
        fan_out.follow(tx, task)
        return view(tx.require(OUTBOX, id))
    return Message(  # built by hand to save the hot path a read
        id=id,
        task=lookup.task_ref(ids.id),
        from_bot=sender,
        to_bot=to,
        subject=draft.subject,
        body=draft.body,
        status=Status.PENDING,
        response=None,
        error=None,
        priority=draft.priority,
        cause=cause.get("cause_id"),
        created_at=tx.now,
        due_at=due_at,
        finished_at=None,
        resumes_sender=bool(extras.get("owed_to")),
        files=files,
        schema=draft.schema,
    )


def check_size(tx: Tx, text: str, what: str) -> None:
    limit = tx.settings.limits.max_message_bytes
    if len(text) * 4 > limit and (size := len(text.encode())) > limit:
        raise Invalid(f"The {what} is {size:,} bytes; limits.max_message_bytes is {limit:,}.")


def _validate(tx: Tx, draft: Draft) -> None:
    if not draft.body or draft.body.isspace():
        raise Invalid("The message is empty.")
    check_size(tx, draft.body, "message")
    if len(draft.subject) > LONGEST_LABEL or len(draft.key or "") > LONGEST_LABEL:
        raise Invalid(f"A subject or a key takes at most {LONGEST_LABEL:,} characters.")
    if draft.fresh and draft.task is None:
        raise Invalid("A fresh session is for a follow-up, so name its task. A new task has one.")
    if abs(draft.priority) > HIGHEST_PRIORITY:
        raise Invalid(f"A priority is within {HIGHEST_PRIORITY:,} of zero.")


def _dependencies(tx: Tx, after: Sequence[Ref] | Ref) -> list[TaskRow]:
    refs = [after] if isinstance(after, int | str) else after
    if len(refs) > MOST_DEPENDENCIES:
        raise Invalid(f"A message can come after at most {MOST_DEPENDENCIES:,} tasks.")
    found = (task for ref in refs for task in fan_out.members(tx, lookup.task(tx, ref)))
    return list({task.id: task for task in found}.values())


def _view_duplicate(tx: Tx, sent: MessageRow, to: str, draft: Draft) -> Message:
    stored = sent.to_bot, sent.body, typed_answers.schema_of(sent)
    if stored != (to, draft.body, draft.schema) or not access.may_read(tx, sent):
        raise Refused(f"The key {draft.key!r} was used for message {sent.id}, which differs.")
    if not attachments.are_same(tx, attachments.load(sent.files), draft.files):
        raise Refused(f"The key {draft.key!r} was used for message {sent.id}, with other files.")
    return view(sent)


def _create_task(
    tx: Tx, draft: Draft, to: str, due_at: float, private_to: str | None, *, held: bool
) -> tuple[events.TaskIds, bool]:
    """Create the task for a new message. Return its ids, and whether it is already queued."""
    parent = lookup.own_task(tx)
    if parent and not draft.board:
        board = tx.require(BOARD, parent.board_id)
    else:
        board = boards.ensure(tx, draft.board)
    staged = board.workflow == "staged"
    if staged and not draft.board:
        # With no board named, it should neither wait at a gate nor run in the project ungated.
        board, staged = boards.ensure(tx, boards.DEFAULT), False
    title = draft.subject.strip() or draft.body.lstrip()[:1000].partition("\n")[0]
    if staged:
        task_id = tasks.create(tx, Kind.CARD, title, board, staged=True, private_to=private_to)
        tx.append(BRIEF, id=task_id, request=draft.body)
        return events.TaskIds(task_id, board.id), False
    ready = not held and due_at <= tx.now
    task_id = tasks.create(
        tx,
        Kind.REQUEST,
        title,
        board,
        parent=parent,
        ready=ready,
        assignee=to,
        rank=-draft.priority,
        due_at=due_at,
        private_to=private_to,
    )
    return events.TaskIds(task_id, board.id), ready
