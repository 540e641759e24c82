"""Create and move the cards of interactive sessions, from the events that their hooks report."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from bus.base import session_files
from bus.base.actor import bot_name
from bus.base.operation import operation
from bus.base.states import Role, State
from bus.base.text import one_line
from bus.board import threads
from bus.core import boards, current, lookup, tasks
from bus.core.caller import Caller
from bus.integrations import waking
from bus.store import kv
from bus.store.engine import Store
from bus.store.models import TASK, THREAD, TaskRow
from bus.store.transaction import Tx
from bus.work import context
from bus.work.context import Shown

Happening = Literal[
    "opened", "compacted", "prompted", "waiting", "resumed", "idle", "failed", "ended", "killed"
]
_END_EVENTS = ("ended", "killed")
UNTITLED = "New session"
TITLE_WIDTH = 80
MAX_REORDERING = 120  # seconds that a report can arrive late. More means a clock was set back.


class Report(NamedTuple):
    at: float
    event: str
    text: str


_LATEST = kv.Bucket("session", Report)  # by the session's id


@dataclass(frozen=True, slots=True)
class News:
    text: str = ""
    told: Shown | None = None  # pass this back once the session has received the text


@operation(writes=True)
def session_event(
    tx: Tx,
    event: Happening,
    id: str,
    host: str,
    at: float,
    text: str = "",
    branch: str | None = None,
    told: Shown | None = None,
) -> News:
    """Report an interactive session's event. For a prompt, return the session's unseen news.

    News counts as seen only once `told` is passed back, so a hook that timed out loses none.
    """
    if event in _END_EVENTS and not tx.one(current.BY_THREAD, thread=id):
        return News()
    task = _ensure_card(tx, id, host)
    if told:
        context.acknowledge(tx, id, Shown(*told))
    if event == "compacted":
        waking.note_compaction(tx, task, id)
        context.reset(tx, id)
    if event == "prompted" and task.title == UNTITLED and text.strip() and not waking.is_wake(text):
        threads.report(tx, task, "changed", title=one_line(text, TITLE_WIDTH), removed=False)
    for _, step, step_text in _in_order(
        tx, task, id.strip(), Report(at, event, one_line(text, 2000))
    ):
        if step in _END_EVENTS:
            _end_session(tx, tx.require(TASK, task.id), killed=step == "killed")
        else:
            follow(tx, tx.require(TASK, task.id), step, step_text, branch)
    if event != "prompted":
        return News()
    if tx.actor.guessed:
        tx.actor = lookup.named_actor(tx)  # a new card has only just got its name
    return News(*context.unseen(tx, id))


def sweep(store: Store) -> None:
    """End the cards of this machine's sessions whose processes have died."""
    for session in session_files.load_all(store.home):
        if session.is_over:
            Caller(store)(session_event, **session.end_report)
            session_files.delete(store.home, session)


def _ensure_card(tx: Tx, id: str, host: str) -> TaskRow:
    task = tx.one(current.BY_THREAD, thread=id)
    guessed = tx.actor.guessed
    if not task or (guessed and not tx.require(THREAD, task.id).handle):
        title = None if task else UNTITLED
        # A session that runs under a bot's name is addressed as that bot.
        threads.thread(tx, "created", id, title, source=bot_name(host), addressable=guessed)
    return threads.ensure(tx, id, title=None, board=None, source=None)


def _in_order(tx: Tx, task: TaskRow, id: str, report: Report) -> list[Report]:
    """Return the reports to apply. One can arrive late, if its hook timed out."""
    latest = _LATEST.get(tx, id, report)
    if 0 < latest.at - report.at < MAX_REORDERING:
        return [report, latest] if report.event == "prompted" else []
    _LATEST.put(tx, id, report, task.id)
    return [report]


def follow(tx: Tx, task: TaskRow, event: str, text: str, branch: str | None, **fields: Any) -> None:
    """Update a session's card for an event. `fields` are other columns to set with it."""
    if branch:
        fields["branch"] = one_line(branch, 200)
    if task.title == UNTITLED:
        fields["removed"] = False
    if text and event in ("waiting", "idle", "failed"):
        fields["last_message"] = text
    elif event == "resumed":
        fields["last_message"] = None  # it said what the session was waiting for
    elif event == "prompted":
        waking.note_prompt(tx, task, text)
    was_stopped = task.idle_state in (State.WAITING, State.FAILED)
    if event == "prompted" or (event == "resumed" and was_stopped):
        threads.report(tx, task, "started", **fields)
    elif event != "resumed":
        threads.report(tx, task, event, **fields)


def _end_session(tx: Tx, task: TaskRow, *, killed: bool) -> None:
    busy = task.idle_state in (State.RUNNING, State.WAITING)
    if killed and busy:
        threads.report(tx, task, "failed", last_message="Its process ended in mid-turn.")
    elif busy or boards.role_of(tx, task) == Role.DOING:
        threads.report(tx, task, "idle")
    elif _is_unused(tx, task):
        threads.report(tx, task, "changed", removed=True)


def _is_unused(tx: Tx, task: TaskRow) -> bool:
    """Whether nobody has typed in the session, written to it or touched its card."""
    untouched = task.title == UNTITLED and task.moved_at == task.created_at and not task.note
    return untouched and not (
        tx.one(lookup.PENDING_FOR, bot=tx.require(THREAD, task.id).handle)
        or tx.one(lookup.NEXT_MESSAGE, task_id=task.id)
        or tx.one(tasks.CHILDREN, root_id=task.id)
    )
