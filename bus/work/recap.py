"""The parts of an agent's prompt that tell of other messages. Each has a bounded size."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

from sqlalchemy import func, select

from bus.base import status_text
from bus.base.states import Status
from bus.base.text import quoted
from bus.core import access, checkouts, lookup
from bus.queue import bases, delegation
from bus.store.models import OUTBOX, TASK, MessageRow, TaskRow
from bus.store.rows import only
from bus.store.sql import among, arg, limited
from bus.store.transaction import Tx

# In characters. A quarter of that in tokens must leave room in any model's context.
OUTCOMES_SIZE = 100_000
CONVERSATION_SIZE = 40_000
SHORTEST_SHARE = 100
MOST_EXCHANGES = 20
MOST_NAMED = 20
LONGEST_MERGE = 2000

_NOTICE = func.coalesce("\n\n" + OUTBOX.c.notice, "")
_ENDING = func.coalesce(OUTBOX.c.response + _NOTICE, OUTBOX.c.error, "")
_TEXTS = {"body": OUTBOX.c.body, "ending": _ENDING}
_BY_ID = OUTBOX.c.id == arg("id")
_LENGTH = {name: select(func.length(text)).where(_BY_ID) for name, text in _TEXTS.items()}
_START = {
    name: select(func.substr(text, 1, arg("size"))).where(_BY_ID) for name, text in _TEXTS.items()
}
_EARLIER = only(OUTBOX.select(), "id", "from_bot", "status").where(
    OUTBOX.c.task_id == arg("task_id"),
    OUTBOX.c.id < arg("id"),
    OUTBOX.c.to_bot == arg("bot"),
    among(OUTBOX.c.status, (Status.DONE, Status.FAILED)),
    access.own_if_token(),
)
_FIRST = _EARLIER.order_by(OUTBOX.c.id).limit(1)
_LATEST = limited(_EARLIER.order_by(OUTBOX.c.id.desc()))
_EVER_GIVEN = delegation.HEADERS.where(
    OUTBOX.c.conversation_id == arg("conversation_id"),
    OUTBOX.c.cause_id == arg("cause"),
    OUTBOX.c.seen | OUTBOX.c.given_to.is_not(None),
).order_by(OUTBOX.c.id)


def conversation(tx: Tx, message: MessageRow) -> Iterator[str]:
    """Yield the bot's first and latest exchanges on the task, for a new session."""
    where = {"task_id": message.task_id, "id": message.id, "bot": message.to_bot}
    where["holder"] = access.token_sender(message)
    if not (rows := tx.all(_LATEST, limit=MOST_EXCHANGES, **where)[::-1]):
        return
    has_gap = len(rows) == MOST_EXCHANGES
    if has_gap:
        rows[:1] = tx.all(_FIRST, **where)
    yield (
        "[This is a new session, so here is the task's conversation so far"
        f"{', with only the first and the latest messages' if has_gap else ''}.]"
    )
    texts = _fit(tx, [(row.id, name) for row in rows for name in _TEXTS], CONVERSATION_SIZE)
    for row in rows:
        yield f"[Message {row.id}, from {row.from_bot}]\n{next(texts)}"
        yield f"[{'You answered' if row.status == Status.DONE else 'It failed'}]\n{next(texts)}"
    yield "[End of the conversation so far. The message to answer now follows.]"


def outcomes(tx: Tx, task: TaskRow, message: MessageRow, *, new_session: bool) -> Iterator[str]:
    """Yield what became of the messages that the agent sent. A new session is told of them all."""
    if new_session:
        first = message.conversation_id or message.id
        rows = tx.all(_EVER_GIVEN, conversation_id=first, cause=message.id)
    else:
        rows = tx.all(delegation.GIVEN, cause=message.id, run=task.run_id)
    texts = _fit(tx, [(row.id, "ending") for row in rows], OUTCOMES_SIZE)
    for row, text in zip(rows, texts, strict=True):
        asked = tx.value(_START["body"], id=row.id, size=200) if new_session else ""
        about = f", {quoted(asked, 80)}," if asked else ""
        how = "was answered" if row.status == Status.DONE else f"ended as {row.status}"
        yield f"[Your {_name(row)}{about} {how}{_changes(tx, row)}]\n{text}"
    for merge in tx.all(delegation.OWED_MERGES, cause=message.id):
        later = "" if merge.given_to else " End your turn, and you will be resumed."
        yield f"[Your merge: {lookup.task_ref(merge.id)} {merge.detail[:LONGEST_MERGE]}]{later}"
    if pending := delegation.awaited(tx, message.id, MOST_NAMED + 1):
        names = ", ".join(map(_name, pending[:MOST_NAMED]))
        more = ", and more" if len(pending) > MOST_NAMED else ""
        yield f"[Not yet answered: your {names}{more}. End your turn, and you will be resumed.]"


def _name(row: MessageRow) -> str:
    return f"message {row.id} to {row.to_bot} (task {lookup.task_ref(row.task_id)})"


def _changes(tx: Tx, row: MessageRow) -> str:
    work = checkouts.changes(tx, tx.require(TASK, row.task_id))
    return f". Its work is on {status_text.changes(asdict(work))}" if work and work.files else ""


def worktree(tx: Tx, task: TaskRow) -> Iterator[str]:
    """Yield what an agent should know of its task's worktree."""
    if not (row := checkouts.of(tx, task)) or not task.worktree:
        return
    origin = f"the work of {lookup.task_ref(row.base_task_id)}" if row.base_task_id else row.base
    yield (
        f"You work in a git worktree, on the branch {row.branch}"
        f"{f', which builds on {origin}' if origin else ''}. The bus commits what you leave there."
    )
    if clash := bases.CLASHES.get(tx, task.id):
        yield f"[Left out of your branch]\n{clash} `git show BRANCH:FILE` reads it."


def _fit(tx: Tx, texts: Sequence[tuple[int, str]], room: int) -> Iterator[str]:
    """Yield each message's text, with the longest ones cut so that all share the room."""
    lengths = [tx.value(_LENGTH[name], id=id) for id, name in texts]
    share = room
    for index, length in enumerate(sorted(lengths)):
        if length > (share := room // (len(lengths) - index)):
            break
        room -= length
    share = max(share, SHORTEST_SHARE)
    for (id, name), length in zip(texts, lengths, strict=True):
        cut = f" […] (the history tool, with id {id}, gives it whole)" if length > share else ""
        yield tx.value(_START[name], id=id, size=share) + cut
