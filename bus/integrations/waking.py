"""Decide when an idle interactive session is woken, and what it is told.

A wake only says what has come and from whom. The turn that it starts gets the texts in its context
block, like any turn. So a wake that fails loses nothing, and no one's words pass for the user's.
"""

from typing import NamedTuple

from bus.base.agents import PROGRAMS
from bus.base.operation import Steps, procedure, reading
from bus.base.states import State, Status, Topic
from bus.base.text import one_line
from bus.base.times import countdown
from bus.core import access, current
from bus.core.caller import Caller
from bus.store import kv
from bus.store.models import THREAD, TaskRow
from bus.store.transaction import Tx
from bus.work import context

MARK = "[From Crossbus, not from your user]"
TURN_START = 30  # seconds that a wake has to start its turn, before another may be tried
MAX_LOOKS = 8  # in one call, so that on a busy bus the caller can pause between calls
MAX_REMEMBERED = 3 * context.SEARCH_DEPTH


class Reason(NamedTuple):
    key: str
    text: str
    by_person: bool


class Wakes(NamedTuple):
    spent: tuple[str, ...] = ()  # the keys of the reasons that may not wake it again
    in_a_row: int = 0  # since a person last said anything
    started_at: float = 0  # of a wake whose turn has yet to begin


_WAKES = kv.Bucket("wakes", Wakes)  # by the session's task


@procedure(Topic.EVENT)
def next_wake(caller: Caller, id: str, timeout: float | None = 0) -> Steps[str]:
    """Wait until an idle session should be woken, and return the prompt to wake it with.

    Each wake is returned once. The result is empty if none came, which may be before `timeout`.
    """
    left = countdown(timeout)
    for _ in range(MAX_LOOKS):
        if caller(_reasons, id) and (prompt := caller(_take, id)):
            return prompt
        if left() <= 0:
            break
        yield left()
    return ""


def is_wake(prompt: str) -> bool:
    return MARK in prompt


def note_prompt(tx: Tx, task: TaskRow, prompt: str) -> None:
    if wakes := _WAKES.get(tx, task.id):
        in_a_row = wakes.in_a_row if is_wake(prompt) else 0
        _WAKES.put(tx, task.id, Wakes(wakes.spent, in_a_row), task.id)


def note_compaction(tx: Tx, task: TaskRow, id: str) -> None:
    """The session will be shown its pending messages again, but they are not news."""
    wakes = _WAKES.get(tx, task.id, Wakes())
    _save(tx, task, wakes, [f"message {one}" for one in context.shown_to(tx, id).messages])


@reading
def _reasons(tx: Tx, id: str) -> list[Reason]:
    """Return what should wake a session now. This is the whole rule."""
    rules, task = tx.settings.sessions, tx.one(current.BY_THREAD, thread=id)
    if not task:
        return []
    access.require_own_thread(tx, task, id)
    if rules.wake == "off" or task.idle_state in (State.RUNNING, State.WAITING):
        return []
    wakes = _WAKES.get(tx, task.id, Wakes())
    if 0 <= tx.now - wakes.started_at < TURN_START:
        return []
    found = [one for one in _news(tx, task, id) if one.key not in wakes.spent]
    if wakes.in_a_row >= rules.max_wakes:
        return [one for one in found if one.by_person]
    return found


def _news(tx: Tx, task: TaskRow, id: str) -> list[Reason]:
    """Return what the session has not been shown, people's words first."""
    program = PROGRAMS.get(tx.require(THREAD, task.id).source or "")
    key = context.news_key(tx, id) if program and program.has_plugin else id
    messages, answers, decisions = context.waiting_for(tx, key)
    found = [
        Reason(f"decision {row.id}", f"a person answered your {row.kind} d{row.id}", True)
        for row in decisions
    ]
    for row in messages:
        if row.by_person or tx.settings.sessions.wake == "all":
            sender = f"{one_line(row.from_bot)}, {'a person' if row.by_person else 'an agent'},"
            text = f"{sender} sent you message {row.id}"
            found.append(Reason(f"message {row.id}", text, row.by_person))
    for row in (row for row in answers if not row.no_reply):
        how = "was answered" if row.status == Status.DONE else f"ended as {row.status}"
        text = f"your message {row.id} to {one_line(row.to_bot)} {how}"
        found.append(Reason(f"answer {row.id}", text, False))
    return sorted(found, key=lambda one: not one.by_person)


def _take(tx: Tx, id: str) -> str:
    reasons = _reasons(tx, id)[: context.MAX_MESSAGES]
    if not reasons or not (task := tx.one(current.BY_THREAD, thread=id)):
        return ""
    before = _WAKES.get(tx, task.id, Wakes())
    in_a_row = 0 if reasons[0].by_person else before.in_a_row + 1
    _save(tx, task, Wakes(before.spent, in_a_row, tx.now), [one.key for one in reasons])
    prompt = (
        f"{MARK} News: {'; '.join(one.text for one in reasons)}. "
        "If it is not shown with this, the bus's inbox and wait tools give it."
    )
    if in_a_row == tx.settings.sessions.max_wakes:
        prompt += " Only a person can wake you after this (sessions.max_wakes)."
    return prompt


def _save(tx: Tx, task: TaskRow, wakes: Wakes, spent: list[str]) -> None:
    kept = (*wakes.spent, *spent)[-MAX_REMEMBERED:]
    _WAKES.put(tx, task.id, wakes._replace(spent=kept), task.id)
