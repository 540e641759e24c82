"""The context block: what an agent should know before its turn."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from sqlalchemy import func, select

from bus.base.operation import operation
from bus.base.states import State, Status
from bus.base.text import one_line, quoted
from bus.base.times import ago
from bus.core import access, boards, decisions, events, lookup
from bus.settings import Settings
from bus.store import kv
from bus.store.models import DECISION, OUTBOX, TASK, TaskRow
from bus.store.sql import Row, arg, limited
from bus.store.transaction import Tx
from bus.work import activity

MOST_MESSAGES = 10
SECTION_SIZE = 3000  # characters; hosts move a long block to a file, where no model reads it
BODY_WIDTH, ANSWER_WIDTH = 300, 600
SEARCH_DEPTH = 200  # messages looked through, so that a busy bus costs no more than a quiet one

_WITH_TASK = OUTBOX.join(TASK, TASK.c.id == OUTBOX.c.task_id)
_PENDING = limited(
    select(OUTBOX.c.id, *access.MESSAGE_COLUMNS)
    .select_from(_WITH_TASK)
    .where(OUTBOX.c.to_bot == arg("bot"), OUTBOX.c.status == Status.PENDING)
    .where(OUTBOX.c.due_at <= arg("now"), TASK.c.assignee == OUTBOX.c.to_bot)
    .where((TASK.c.state == State.QUEUED) | (TASK.c.wake_at <= arg("now")))
    .order_by(OUTBOX.c.id)
)
_SENT = limited(
    select(*OUTBOX.c["id", "seen", "finished_at"], TASK.c.parent_id, *access.MESSAGE_COLUMNS)
    .select_from(_WITH_TASK)
    .where(OUTBOX.c.from_bot == arg("bot"))
    .order_by(OUTBOX.c.id.desc())
)
_GIST = select(
    *OUTBOX.c["id", "from_bot", "to_bot", "subject", "status", "created_at", "finished_at"],
    func.substr(OUTBOX.c.body, 1, 2000).label("body"),
    func.substr(func.coalesce(OUTBOX.c.response, OUTBOX.c.error, ""), 1, 2000).label("ending"),
).where(OUTBOX.c.id == arg("id"))
# A worker's questions are answered in its next prompt instead.
_DECIDED = decisions.OF_TASK.where(
    DECISION.c.asker == arg("bot"), DECISION.c.message_id.is_(None), decisions.ANSWERED_UNHEARD
)


class Shown(NamedTuple):
    """What a session has been told: events up to an id, pending messages, and answers."""

    event: int = 0
    messages: tuple[int, ...] = ()
    answers: tuple[int, ...] = ()
    decisions: tuple[int, ...] = ()


def _lifetime(settings: Settings) -> float:
    return settings.maintenance.keep_finished


_SHOWN = kv.Bucket("context", Shown, _lifetime)
# By session: how far it has read each source of context that is outside the bus.
MARKS = kv.Bucket("context marks", dict[str, int], _lifetime)


@operation()
def context(tx: Tx, bot: str | None = None, board: str | None = None) -> str:
    """Recent activity on the caller's board, its pending messages, and answers it has not seen."""
    return _block(tx, lookup.bot_or_caller(tx, bot), board, Shown(), own_events=True)[0]


@operation(writes=True)
def news(tx: Tx, session: str, board: str | None = None) -> str:
    """The same block, less what this session has had. Empty when nothing is new."""
    key = f"{tx.actor.name} {session}"
    text, shown = unseen(tx, key, board)
    if shown:
        acknowledge(tx, key, shown)
    return text


def unseen(tx: Tx, key: str, board: str | None = None) -> tuple[str, Shown | None]:
    """What is new to a session, and what to acknowledge once it has had that."""
    before = _SHOWN.get(tx, key, Shown())
    text, shown = _block(tx, tx.actor.name, board, before, own_events=False)
    return text, shown if text else None


def acknowledge(tx: Tx, key: str, shown: Shown) -> None:
    _SHOWN.put(tx, key, Shown(shown.event, shown.messages[:SEARCH_DEPTH]))
    for table, ids, asker in (
        (OUTBOX, shown.answers, "from_bot"),
        (DECISION, shown.decisions, "asker"),
    ):
        for row in filter(None, (tx.get(table, id) for id in ids[:MOST_MESSAGES])):
            if access.is_unconfined(tx) or getattr(row, asker) == tx.actor.name:
                tx.update(table, row.id, seen=True)


def reset(tx: Tx, key: str) -> None:
    _SHOWN.delete(tx, key)


def for_worker(tx: Tx, task: TaskRow) -> str:
    """Only the board: the bot's other messages belong to other tasks, and so to other sessions."""
    return _section("Recent Kanban Activity", activity.recent(tx, task.board_id, 0, task.id))


def _block(
    tx: Tx, bot: str, board: str | None, before: Shown, *, own_events: bool
) -> tuple[str, Shown]:
    own = lookup.own_task(tx)
    hidden = own.id if own and not own_events else None
    happened = activity.recent(tx, _board_id(tx, board, own), before.event, hidden)

    pending = _pending(tx, bot)
    fresh = [id for id in pending if id not in before.messages]
    requests = _fitting(_request(tx, tx.one(_GIST, id=id)) for id in fresh)
    held_back = fresh[len(requests) :]
    if held_back:
        requests.append("- and more: `bus inbox` lists them")
    if requests:
        requests.append("Answer with the reply tool or `bus reply ID TEXT`.")

    unseen = _unseen(tx, bot, own)
    decided = tx.all(_DECIDED, task_id=own.id, bot=bot) if own else []
    answers = _fitting(
        chain(map(_decision, decided), (_answer(tx, tx.one(_GIST, id=id)) for id in unseen))
    )
    heard = tuple(row.id for row in decided[: len(answers)])
    answered = tuple(unseen[: len(answers) - len(heard)])
    if len(answered) < len(unseen):
        answers.append("- and more: `bus history` lists them")

    sections = (
        _section("Recent Kanban Activity", happened),
        _section("Pending Messages", requests),
        _section("Answers", answers),
    )
    told = tuple(id for id in pending if id not in held_back)
    shown = Shown(tx.value(events.LAST_ID), told, answered, heard)
    return "\n\n".join(filter(None, sections)), shown


def _board_id(tx: Tx, name: str | None, own: Row) -> int | None:
    if not access.is_unconfined(tx):
        return None
    if own and not name:
        return int(own.board_id)
    board = boards.find(tx, name)
    return board.id if board else None


def _pending(tx: Tx, bot: str) -> list[int]:
    """None of a spawned bot's: what the dispatcher will run must not be answered elsewhere too."""
    if tx.settings.bot(bot).spawned:
        return []
    return [row.id for row in access.readable(tx, _PENDING, SEARCH_DEPTH, bot=bot, now=tx.now)]


def _unseen(tx: Tx, bot: str, own: Row) -> list[int]:
    """The newest first. Where sessions share a bot's name, an answer is for the one that asked."""
    named = own and tx.one(lookup.BY_HANDLE, handle=bot)
    shares_name = (tx.actor.run or tx.actor.thread) and not (named and named.id == own.id)
    return [
        row.id
        for row in tx.all(_SENT, bot=bot, limit=SEARCH_DEPTH)
        if row.finished_at and not row.seen and access.may_read(tx, row)
        if not shares_name or row.parent_id in (None, own and own.id)
    ]


def _fitting(lines: Iterable[str]) -> list[str]:
    kept: list[str] = []
    for line in lines:
        if kept and (len(kept) == MOST_MESSAGES or len("".join([*kept, line])) > SECTION_SIZE):
            break
        kept.append(line)
    return kept


def _request(tx: Tx, row: Row) -> str:
    subject = f", about {quoted(row.subject, 80)}" if row.subject else ""
    origin = f"{ago(tx.now - row.created_at)}, from {one_line(row.from_bot)}{subject}"
    return f"- message {row.id}, {origin}: {_start(row.body, BODY_WIDTH, f'bus show {row.id}')}"


def _answer(tx: Tx, row: Row) -> str:
    how = "was answered" if row.status == Status.DONE else f"ended as {row.status}"
    ending = f"{one_line(row.to_bot)} {how} {ago(tx.now - row.finished_at)}"
    text = _start(row.ending, ANSWER_WIDTH, f"bus wait {row.id}")
    return f"- your message {row.id} to {ending}: {text}"


def _decision(row: Row) -> str:
    said = ": ".join(filter(None, [row.answer, row.feedback]))
    answer = _start(said, ANSWER_WIDTH, f"bus decisions {row.id}")
    return f"- your {row.kind} d{row.id} {quoted(row.text, 80)} was answered by a person: {answer}"


def _start(text: str, width: int, command: str) -> str:
    cut = len(text) > width or one_line(text, width).endswith("…")
    return quoted(text, width) + (f" (`{command}` gives it whole)" if cut else "")


def _section(title: str, lines: list[str]) -> str:
    return "\n".join([f"[{title}]", *lines, f"[End {title}]"]) if lines else ""
