"""Build the context block for an agent's turn: board activity, pending messages and answers."""

from collections.abc import Iterable, Iterator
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
from bus.store.models import DECISION, OUTBOX, TASK, DecisionRow, MessageRow, TaskRow
from bus.store.rows import only, select_as
from bus.store.sql import arg, limited
from bus.store.transaction import Tx
from bus.work import activity

MAX_MESSAGES = 10
SECTION_SIZE = 3000  # characters; agent programs move a long block to a file that no model reads
BODY_WIDTH, ANSWER_WIDTH = 300, 600
SEARCH_DEPTH = 200  # messages scanned, so that a busy bus costs no more than a quiet one


class Excerpt(NamedTuple):
    """A message, with only the start of each long text."""

    id: int
    from_bot: str
    to_bot: str
    subject: str
    status: str
    at: float  # when it ended, or when it was sent if it is pending
    body: str
    ending: str  # its answer or error
    typed: bool  # its answer must fit a schema


_HEADERS = only(
    OUTBOX.select(), "id", "status", "by_person", "no_reply", *access.MESSAGE_COLUMNS.keys()
).join(TASK)
_PENDING = limited(
    _HEADERS.where(OUTBOX.c.to_bot == arg("bot"), OUTBOX.c.status == Status.PENDING)
    .where(OUTBOX.c.due_at <= arg("now"), TASK.c.assignee == OUTBOX.c.to_bot)
    .where((TASK.c.state == State.QUEUED) | (TASK.c.wake_at <= arg("now")))
    .order_by(OUTBOX.c.id)
)
_SENT = select(OUTBOX.c.id).where(OUTBOX.c.from_bot == arg("bot")).order_by(OUTBOX.c.id.desc())
_UNSEEN = _HEADERS.where(
    OUTBOX.c.id.in_(limited(_SENT)),
    OUTBOX.c.finished_at.is_not(None),
    ~OUTBOX.c.seen,
    OUTBOX.c.owed_to.is_(None),  # such an answer goes whole into its sender's next prompt
).order_by(OUTBOX.c.id.desc())
_UNSEEN_BY_SESSION = _UNSEEN.where(TASK.c.parent_id.is_(None) | (TASK.c.parent_id == arg("own")))
_EXCERPT = select_as(
    Excerpt,
    select(
        *OUTBOX.c["id", "from_bot", "to_bot", "subject", "status"],
        func.coalesce(OUTBOX.c.finished_at, OUTBOX.c.created_at).label("at"),
        func.substr(OUTBOX.c.body, 1, 2000).label("body"),
        func.substr(func.coalesce(OUTBOX.c.response, OUTBOX.c.error, ""), 1, 2000).label("ending"),
        OUTBOX.c.answer_schema.is_not(None).label("typed"),
    ).where(OUTBOX.c.id == arg("id")),
)
# A worker's questions are answered in its next prompt instead.
_DECIDED = decisions.OF_TASK.where(
    DECISION.c.asker == arg("bot"), DECISION.c.message_id.is_(None), decisions.ANSWERED_UNSEEN
)


class Shown(NamedTuple):
    """What a session has been shown: the last event's id, and the ids of everything else."""

    event: int = 0
    messages: tuple[int, ...] = ()
    answers: tuple[int, ...] = ()
    decisions: tuple[int, ...] = ()


def _lifetime(settings: Settings) -> float:
    return settings.maintenance.keep_finished


_SHOWN = kv.Bucket("context", Shown, _lifetime)
# For each session, how far it has read each source of context outside the bus.
MARKS = kv.Bucket("context marks", dict[str, int], _lifetime)


@operation()
def context(tx: Tx, bot: str | None = None, board: str | None = None) -> str:
    """Show recent activity on the caller's board, its pending messages and its unseen answers."""
    return _block(tx, lookup.bot_or_caller(tx, bot), board, Shown(), own_events=True)[0]


@operation(writes=True)
def news(tx: Tx, session: str, board: str | None = None) -> str:
    """Show a session the activity, messages and answers that are new to it. Empty if none are."""
    key = news_key(tx, session)
    text, shown = unseen(tx, key, board)
    if shown:
        acknowledge(tx, key, shown)
    return text


def news_key(tx: Tx, session: str) -> str:
    return f"{tx.actor.name} {session}"


def shown_to(tx: Tx, key: str) -> Shown:
    return _SHOWN.get(tx, key, Shown())


def waiting_for(tx: Tx, key: str) -> tuple[list[MessageRow], list[MessageRow], list[DecisionRow]]:
    """Return the headers of a session's new messages and unseen answers, and its decisions."""
    bot, own, shown = tx.actor.name, lookup.own_task(tx), shown_to(tx, key).messages
    fresh = [row for row in _pending(tx, bot) if row.id not in shown]
    return fresh, _unseen_answers(tx, bot, own), _decided(tx, bot, own)


def unseen(tx: Tx, key: str, board: str | None = None) -> tuple[str, Shown | None]:
    """Return the text that is new to a session, and what to `acknowledge` once it is delivered."""
    text, shown = _block(tx, tx.actor.name, board, shown_to(tx, key), own_events=False)
    return text, shown if text else None


def acknowledge(tx: Tx, key: str, shown: Shown) -> None:
    _SHOWN.put(tx, key, Shown(shown.event, shown.messages[:SEARCH_DEPTH]))
    unconfined, name = access.is_unconfined(tx), tx.actor.name
    for id in shown.answers[:MAX_MESSAGES]:
        if (message := tx.get(OUTBOX, id)) and (unconfined or message.from_bot == name):
            tx.update(OUTBOX, id, seen=True)
    for id in shown.decisions[:MAX_MESSAGES]:
        if (decision := tx.get(DECISION, id)) and (unconfined or decision.asker == name):
            tx.update(DECISION, id, seen=True)


def reset(tx: Tx, key: str) -> None:
    _SHOWN.delete(tx, key)


def for_worker(tx: Tx, task: TaskRow) -> str:
    """Return board activity only, as the bot's other messages belong to other sessions."""
    return _section("Recent Kanban Activity", activity.recent(tx, task.board_id, 0, task.id))


def _block(
    tx: Tx, bot: str, board: str | None, before: Shown, *, own_events: bool
) -> tuple[str, Shown]:
    own = lookup.own_task(tx)
    hidden = own.id if own and not own_events else None
    recent = activity.recent(tx, _board_id(tx, board, own), before.event, hidden)

    pending = [row.id for row in _pending(tx, bot)]
    fresh = [id for id in pending if id not in before.messages]
    requests = _fit_section(_request_line(tx, row) for row in _excerpts(tx, fresh))
    held_back = fresh[len(requests) :]
    if held_back:
        requests.append("- and more: `bus inbox` lists them")
    if requests:
        requests.append("Answer with the reply tool or `bus reply ID TEXT`.")

    unseen = [row.id for row in _unseen_answers(tx, bot, own)]
    decided = _decided(tx, bot, own)
    lines = (_answer_line(tx, row) for row in _excerpts(tx, unseen))
    answers = _fit_section(chain(map(_decision_line, decided), lines))
    decision_ids = tuple(row.id for row in decided[: len(answers)])
    answered = tuple(unseen[: len(answers) - len(decision_ids)])
    if len(answered) < len(unseen):
        answers.append("- and more: `bus history` lists them")

    sections = (
        _section("Recent Kanban Activity", recent),
        _section("Pending Messages", requests),
        _section("Answers", answers),
    )
    message_ids = tuple(id for id in pending if id not in held_back)
    shown = Shown(tx.value(events.LAST_ID), message_ids, answered, decision_ids)
    return "\n\n".join(filter(None, sections)), shown


def _board_id(tx: Tx, name: str | None, own: TaskRow | None) -> int | None:
    if not access.is_unconfined(tx):
        return None
    if own and not name:
        return own.board_id
    board = boards.find(tx, name)
    return board.id if board else None


def _pending(tx: Tx, bot: str) -> list[MessageRow]:
    """Return a bot's due messages. A spawned bot's are left to the dispatcher."""
    if tx.settings.bot(bot).spawned:
        return []
    return access.readable(tx, _PENDING, SEARCH_DEPTH, bot=bot, now=tx.now)


def _unseen_answers(tx: Tx, bot: str, own: TaskRow | None) -> list[MessageRow]:
    """Return the unseen answers, newest first. Sessions that share a name see their own."""
    own_id = own.id if own else None
    named = tx.one(lookup.BY_HANDLE, handle=bot) if own else None
    shares_name = (tx.actor.run or tx.actor.thread) and not (named and named.id == own_id)
    query = _UNSEEN_BY_SESSION if shares_name else _UNSEEN
    rows = tx.all(query, bot=bot, own=own_id, limit=SEARCH_DEPTH)
    return [row for row in rows if access.may_read(tx, row)]


def _decided(tx: Tx, bot: str, own: TaskRow | None) -> list[DecisionRow]:
    return tx.all(_DECIDED, task_id=own.id, bot=bot) if own else []


def _excerpts(tx: Tx, ids: list[int]) -> Iterator[Excerpt]:
    """Read one message at a time, as only the first few will fit."""
    for id in ids:
        yield from tx.all(_EXCERPT, id=id)


def _fit_section(lines: Iterable[str]) -> list[str]:
    kept: list[str] = []
    for line in lines:
        if kept and (len(kept) == MAX_MESSAGES or len("".join([*kept, line])) > SECTION_SIZE):
            break
        kept.append(line)
    return kept


def _request_line(tx: Tx, row: Excerpt) -> str:
    subject = f", about {quoted(row.subject, 80)}" if row.subject else ""
    origin = f"{ago(tx.now - row.at)}, from {one_line(row.from_bot)}{subject}"
    text = _quote_start(row.body, BODY_WIDTH, f"bus show {row.id}")
    shape = f" (answer in JSON: `bus show {row.id}` has the schema)" if row.typed else ""
    return f"- message {row.id}, {origin}: {text}{shape}"


def _answer_line(tx: Tx, row: Excerpt) -> str:
    how = "was answered" if row.status == Status.DONE else f"ended as {row.status}"
    ending = f"{one_line(row.to_bot)} {how} {ago(tx.now - row.at)}"
    text = _quote_start(row.ending, ANSWER_WIDTH, f"bus wait {row.id}")
    return f"- your message {row.id} to {ending}: {text}"


def _decision_line(row: DecisionRow) -> str:
    said = ": ".join(filter(None, [row.answer, row.feedback]))
    answer = _quote_start(said, ANSWER_WIDTH, f"bus decisions {row.id}")
    return f"- your {row.kind} d{row.id} {quoted(row.text, 80)} was answered by a person: {answer}"


def _quote_start(text: str, width: int, command: str) -> str:
    """Quote the start of a text. If it is cut, name the command that shows all of it."""
    cut = len(text) > width or one_line(text, width).endswith("…")
    return quoted(text, width) + (f" (`{command}` gives it whole)" if cut else "")


def _section(title: str, lines: list[str]) -> str:
    return "\n".join([f"[{title}]", *lines, f"[End {title}]"]) if lines else ""
