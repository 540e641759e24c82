"""Interactive sessions: what their hooks report makes and moves their cards."""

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
from bus.store import kv
from bus.store.engine import Store
from bus.store.models import TASK, THREAD, TaskRow
from bus.store.transaction import Tx
from bus.work import context
from bus.work.context import Shown

Happening = Literal[
    "opened", "compacted", "prompted", "waiting", "resumed", "idle", "failed", "ended", "killed"
]
_LEAVING = ("ended", "killed")
UNTITLED = "New session"
TITLE_WIDTH = 80
LATEST_ARRIVAL = 120  # seconds by which a report can be overtaken; more, and a clock was set back


class Report(NamedTuple):
    at: float
    event: str
    text: str


_LATEST = kv.Bucket("session", Report)  # by the session's id


@dataclass(frozen=True, slots=True)
class News:
    text: str = ""
    told: Shown | None = None  # to hand back once the session has had the text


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
    """Report what a session did. A prompt is answered with what is new to the session.

    News counts as given only when `told` comes back, so a hook that gave up waiting loses none.
    """
    if event in _LEAVING and not tx.one(current.BY_THREAD, thread=id):
        return News()
    task = _card(tx, id, host)
    if told:
        context.acknowledge(tx, id, Shown(*told))
    if event == "compacted":
        context.reset(tx, id)
    if event == "prompted" and task.title == UNTITLED and text.strip():
        threads.report(tx, task, "changed", title=one_line(text, TITLE_WIDTH), removed=False)
    for _, step, words in _in_order(tx, task, id.strip(), Report(at, event, one_line(text, 2000))):
        if step in _LEAVING:
            _leave(tx, tx.require(TASK, task.id), killed=step == "killed")
        else:
            follow(tx, tx.require(TASK, task.id), step, words, branch)
    if event != "prompted":
        return News()
    if tx.actor.guessed:
        tx.actor = lookup.named_actor(tx)  # which a new card has only just been given
    return News(*context.unseen(tx, id))


def sweep(store: Store) -> None:
    """Take the cards of this machine's dead sessions out of progress."""
    for session in session_files.load_all(store.home):
        if session.is_over:
            Caller(store)(session_event, **session.farewell)
            session_files.delete(store.home, session)


def _card(tx: Tx, id: str, host: str) -> TaskRow:
    task = tx.one(current.BY_THREAD, thread=id)
    if not task or (tx.actor.guessed and not tx.require(THREAD, task.id).handle):
        title = None if task else UNTITLED
        # A session that runs under a bot's name is addressed as that bot.
        named = tx.actor.guessed
        threads.thread(tx, "created", id, title, source=bot_name(host), addressable=named)
    return threads.ensure(tx, id, title=None, board=None, source=None)


def _in_order(tx: Tx, task: TaskRow, id: str, report: Report) -> list[Report]:
    """What to apply. A hook that gave up waiting leaves its report to arrive late."""
    latest = _LATEST.get(tx, id, report)
    if 0 < latest.at - report.at < LATEST_ARRIVAL:
        return [report, latest] if report.event == "prompted" else []
    _LATEST.put(tx, id, report, task.id)
    return [report]


def follow(tx: Tx, task: TaskRow, event: str, text: str, branch: str | None, **facts: Any) -> None:
    """Update a session's card for an event. `facts` are other columns to set with it."""
    if branch:
        facts["branch"] = one_line(branch, 200)
    if task.title == UNTITLED:
        facts["removed"] = False
    if text and event in ("waiting", "idle", "failed"):
        facts["last_message"] = text
    elif event == "resumed":
        facts["last_message"] = None  # what held it up is over
    if event == "prompted" or (
        event == "resumed" and task.idle_state in (State.WAITING, State.FAILED)
    ):
        threads.report(tx, task, "started", **facts)
    elif event != "resumed":
        threads.report(tx, task, event, **facts)


def _leave(tx: Tx, task: TaskRow, *, killed: bool) -> None:
    busy = task.idle_state in (State.RUNNING, State.WAITING)
    if killed and busy:
        threads.report(tx, task, "failed", last_message="Its process ended in mid-turn.")
    elif busy or boards.role_of(tx, task) == Role.DOING:
        threads.report(tx, task, "idle")
    elif _is_unused(tx, task):
        threads.report(tx, task, "changed", removed=True)


def _is_unused(tx: Tx, task: TaskRow) -> bool:
    """Nobody typed in the session, wrote to it or touched its card."""
    untouched = task.title == UNTITLED and task.moved_at == task.created_at and not task.note
    return untouched and not (
        tx.one(lookup.PENDING_FOR, bot=tx.require(THREAD, task.id).handle)
        or tx.one(lookup.NEXT_MESSAGE, task_id=task.id)
        or tx.one(tasks.CHILDREN, root_id=task.id)
    )
