"""The context block: what an agent should know before its turn."""

import json
from typing import NamedTuple

from sqlalchemy import func, select

from bus import boards, events, lookup, memos
from bus.models import EVENT, OUTBOX, TASK
from bus.operation import operation
from bus.states import State, Status
from bus.store.sql import Row, arg, limited
from bus.store.transaction import Tx
from bus.text import counted, one_line
from bus.times import ago

MOST_MESSAGES = 10
SEARCH_DEPTH = (
    200  # how many of the latest rows are looked through, so that a busy bus costs no more
)

_HAPPENED = {
    "created": "created",
    "moved": "moved to",
    "started": "started",
    "idle": "went idle",
    "answered": "completed",
    "archived": "archived",
    "failed": "failed",
    "cancelled": "cancelled",
    "abandoned": "abandoned",
    "blocked": "blocked, waiting for a person",
    "noted": "note:",
    "heartbeat": "worker alive",
}
_WITH_DETAIL = ("moved", "noted")  # other details come from messages, which are their parties'
_ACTIVITY = limited(
    events.DESCRIBED.where(EVENT.c.board_id == arg("board_id"), EVENT.c.id > arg("after")).order_by(
        EVENT.c.id.desc()
    )
)
_GIST = select(
    *OUTBOX.c["id", "from_bot", "to_bot", "subject", "status", "seen", "created_at", "finished_at"],
    func.substr(func.coalesce(OUTBOX.c.response, OUTBOX.c.error, OUTBOX.c.body), 1, 2000).label(
        "text"
    ),
)
_PENDING = limited(
    _GIST.join(TASK, TASK.c.id == OUTBOX.c.task_id)
    .where(OUTBOX.c.to_bot == arg("bot"), OUTBOX.c.status == Status.PENDING)
    .where((TASK.c.state == State.QUEUED) | (TASK.c.wake_at <= arg("now")))
    .order_by(OUTBOX.c.id)
)
_SENT = limited(
    select(*OUTBOX.c["id", "seen", "finished_at"])
    .where(OUTBOX.c.from_bot == arg("bot"))
    .order_by(OUTBOX.c.id.desc())
)
_ONE = _GIST.where(OUTBOX.c.id == arg("id"))


class Shown(NamedTuple):
    """What a session has been told already."""

    event: int = 0
    messages: tuple[int, ...] = ()


@operation()
def context(tx: Tx, bot: str | None = None, board: str | None = None) -> str:
    """Recent activity on the caller's board, its pending messages, and answers it has not seen."""
    return _block(tx, lookup.whose(tx, bot), _board_id(tx, board), Shown())[0]


@operation(writes=True)
def news(tx: Tx, session: str, board: str | None = None) -> str:
    """The same block, less what this session has had. Empty when nothing is new."""
    name = tx.actor.name
    key = f"{name} {session}"
    event, messages = memos.recall(tx, "context", key, Shown())
    before = Shown(event, tuple(messages))
    own = lookup.own_task(tx)
    text, shown, answers = _block(tx, name, _board_id(tx, board), before, own and own.id)
    if text:
        memos.remember(tx, "context", key, shown)
    for id in answers:
        tx.update(OUTBOX, id, seen=True)
    return text


def for_worker(tx: Tx, task: Row, bot: str) -> str:
    """Only the board: the bot's other messages belong to other tasks, and so to other sessions."""
    return _section("Recent Kanban Activity", _activity(tx, task.board_id, 0, task.id)[0])


def _board_id(tx: Tx, name: str | None) -> int | None:
    if tx.actor.confined:
        return None
    own = None if name else lookup.own_task(tx)
    board = None if own else boards.existing(tx, name)
    return own.board_id if own else board and board.id


def _block(
    tx: Tx, bot: str, board_id: int | None, before: Shown, own_task: int | None = None
) -> tuple[str, Shown, list[int]]:
    activity, last_event = _activity(tx, board_id, before.event, own_task)
    # What the dispatcher will run must not be answered from another session too.
    spawned = tx.settings.bot(bot).spawned
    pending = [] if spawned else tx.all(_PENDING, bot=bot, now=tx.now, limit=SEARCH_DEPTH)
    fresh = [row for row in pending if row.id not in before.messages]
    since = tx.now - tx.settings.maintenance.keep_finished
    sent = tx.all(_SENT, bot=bot, limit=SEARCH_DEPTH)
    unseen = [row.id for row in reversed(sent) if not row.seen and (row.finished_at or 0) > since]
    answers = unseen[-MOST_MESSAGES:]

    inbox = [_request(tx, row) for row in fresh[:MOST_MESSAGES]]
    if len(fresh) > MOST_MESSAGES:
        inbox.append("- and more: `bus inbox` lists them")
    if inbox:
        inbox.append(
            "Answer with the reply tool or `bus reply ID TEXT`. `bus show ID` gives one whole."
        )
    sections = (
        _section("Recent Kanban Activity", activity),
        _section("Pending Messages", inbox),
        _section("Answers", [_answer(tx, tx.one(_ONE, id=id)) for id in answers]),
    )
    untold = {row.id for row in fresh[MOST_MESSAGES:]}
    shown = Shown(last_event, tuple(row.id for row in pending if row.id not in untold))
    return "\n\n".join(filter(None, sections)), shown, answers


def _activity(
    tx: Tx, board_id: int | None, after: int, own_task: int | None
) -> tuple[list[str], int]:
    rules = tx.settings.context
    rows = tx.all(_ACTIVITY, board_id=board_id, after=after, limit=max(rules.events * 5, 50))
    lines: dict[int | tuple[int], list[Row]] = {}
    for row in rows:
        news = row.kind in _HAPPENED and row.title and row.task_id != own_task
        if news and row.at >= tx.now - rules.lookback:
            lines.setdefault((row.task_id,) if row.kind == "heartbeat" else row.id, []).append(row)
    latest = list(lines.values())[: rules.events]
    return [_event(tx, group) for group in reversed(latest)], rows[0].id if rows else after


def _event(tx: Tx, group: list[Row]) -> str:
    row = group[0]
    what = _HAPPENED[row.kind]
    if row.kind in _WITH_DETAIL:
        what += f" {_quoted(row.detail, 160)}"
    elif row.kind == "heartbeat":
        what += f" ({counted(len(group), 'heartbeat')})"
    ref = lookup.task_ref(row.task_id)
    return f"- {ago(tx.now - row.at)}, {row.board}, {ref} {_quoted(row.title, 80)}: {what}"


def _request(tx: Tx, row: Row) -> str:
    subject = f", about {_quoted(row.subject, 80)}" if row.subject else ""
    when = ago(tx.now - row.created_at)
    return f"- message {row.id}, {when}, from {row.from_bot}{subject}: {_quoted(row.text, 300)}"


def _answer(tx: Tx, row: Row) -> str:
    how = "was answered" if row.status == Status.DONE else f"ended as {row.status}"
    text = _quoted(row.text, 400)
    rest = f" (`bus wait {row.id}` gives it whole)" if len(row.text) > 400 else ""
    return f"- your message {row.id} to {row.to_bot} {how} {ago(tx.now - row.finished_at)}: {text}{rest}"


def _quoted(text: str, width: int) -> str:
    """On one line and in quotes, so that it cannot pass for a line of the block."""
    return json.dumps(one_line(text, width), ensure_ascii=False)


def _section(title: str, lines: list[str]) -> str:
    return "\n".join([f"[{title}]", *lines, f"[End {title}]"]) if lines else ""
