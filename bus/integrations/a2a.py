"""The bus as A2A callers see it: a task is a message, a context is a card, `messageId` is the key.

A task's statuses are worked out from its message, runs and decisions. So every subscriber is
given the same ones in the same order, before and after a restart.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import Any, NamedTuple

from sqlalchemy import Double, String, case, cast, func, literal, select, tuple_

from bus.base.operation import Steps, Who, procedure, reading, unpublished
from bus.base.states import EventKind, State, Status, answer_topic
from bus.board import questions
from bus.core import attachments, decisions, descriptions, events, lookup
from bus.core.caller import LONGEST_SLEEP, Caller
from bus.core.decisions import Decision
from bus.errors import Invalid, NotFound, Refused, StoreError
from bus.queue import brakes, completion, outbox
from bus.queue.outbox import Draft, Message
from bus.queue.routes import Route
from bus.store.models import A2A_TASK, DECISION, FILE, OUTBOX, RUN, A2aTaskRow, DecisionRow
from bus.store.rows import select_as
from bus.store.sql import arg, limited
from bus.store.transaction import Tx

LONGEST_ID = 500  # characters in a messageId or a contextId
_TASK_ID = re.compile("[1-9][0-9]{0,17}")
_CHANGES_OF_STATUS = (EventKind.STARTED, EventKind.BLOCKED, EventKind.DECIDED, EventKind.WITHDRAWN)


class Phase(StrEnum):
    """A task's state, by its name in the protocol."""

    SUBMITTED = auto()
    WORKING = auto()
    INPUT_REQUIRED = auto()
    COMPLETED = auto()
    FAILED = auto()
    CANCELED = auto()


_ENDINGS = {
    Status.DONE: Phase.COMPLETED,
    Status.FAILED: Phase.FAILED,
    Status.ABANDONED: Phase.FAILED,
    Status.CANCELLED: Phase.CANCELED,
}


class Update(NamedTuple):
    """A task's status from one time on."""

    at: float
    phase: Phase
    question: int | None = None  # the decision that the caller is to answer
    needs_person: bool = False


class Exchange(NamedTuple):
    question: Decision
    answer_id: str | None  # the `messageId` of the caller's answer


@dataclass(frozen=True, slots=True)
class Task:
    message: Message
    message_id: str
    context: str
    updates: list[Update]
    exchanges: list[Exchange]

    @property
    def has_ended(self) -> bool:
        return self.message.status is not Status.PENDING

    @property
    def is_settled(self) -> bool:
        """Whether it has ended, or is waiting for the caller."""
        return self.has_ended or bool(self.updates[-1].question)

    def differs_from(self, other: "Task") -> bool:
        return self.updates != other.updates


class Cursor(NamedTuple):
    """A place in a listing."""

    at: float
    id: int


class Page(NamedTuple):
    tasks: list[Task]
    total: int
    next: Cursor | None


class NoSuchTask(NotFound):
    """The task does not exist, or is another caller's or another bot's."""


_IS_OWN = (A2A_TASK.c.caller == arg("caller")) & (A2A_TASK.c.bot == arg("bot"))
_IN_CONTEXT = _IS_OWN & (A2A_TASK.c.context == arg("context"))
_CARD = (
    select(OUTBOX.c.task_id)
    .join_from(A2A_TASK, OUTBOX)
    .where(_IN_CONTEXT)
    .order_by(A2A_TASK.c.id.desc())
    .limit(1)
)
_OF_MESSAGE = (RUN.c.task_id == OUTBOX.c.task_id) & (RUN.c.message_id == OUTBOX.c.id)
_STARTED_AT = select(func.min(RUN.c.started_at)).where(_OF_MESSAGE).scalar_subquery()
_START = select(_STARTED_AT.label("at")).select_from(OUTBOX).where(OUTBOX.c.id == arg("id"))

# The latest `Update` in SQL, for a listing to filter and sort by.
_ASKED = (DECISION.c.task_id == OUTBOX.c.task_id) & (DECISION.c.message_id == OUTBOX.c.id)
_LAST_ASKED = func.max(func.coalesce(DECISION.c.decided_at, DECISION.c.created_at))
_AT = func.coalesce(
    OUTBOX.c.finished_at,
    select(_LAST_ASKED).where(_ASKED).scalar_subquery(),
    _STARTED_AT,
    OUTBOX.c.created_at,
)
_AWAITS_CALLER = select(DECISION.c.id).where(
    _ASKED, decisions.IS_OPEN, DECISION.c.put_to.is_not(None)
)
_PHASE = case(
    *((OUTBOX.c.status == status, literal(phase)) for status, phase in _ENDINGS.items()),
    (_AWAITS_CALLER.exists(), literal(Phase.INPUT_REQUIRED)),
    (_STARTED_AT.is_not(None), literal(Phase.WORKING)),
    else_=literal(Phase.SUBMITTED),
)
_WANTED_PHASE, _SINCE = cast(arg("phase"), String), cast(arg("since"), Double)
_MATCHING = (
    select(_AT.label("at"), OUTBOX.c.id)
    .join_from(A2A_TASK, OUTBOX)
    .where(_WANTED_PHASE.is_(None) | (_WANTED_PHASE == _PHASE))
    .where(_SINCE.is_(None) | (_SINCE <= _AT))
)


def _listing(scope: Any) -> tuple[Any, Any]:
    """Return the statements that count the matching tasks, and that read a page of them."""
    matching = _MATCHING.where(scope)
    after = tuple_(_AT, OUTBOX.c.id) < tuple_(cast(arg("at"), Double), arg("id"))
    page = matching.where(after).order_by(_AT.desc(), OUTBOX.c.id.desc())
    return matching.with_only_columns(func.count()), limited(select_as(Cursor, page))


_OF_CALLER, _OF_CONTEXT = _listing(_IS_OWN), _listing(_IN_CONTEXT)


@unpublished(writes=True, who=Who.BOTS)
def send(
    tx: Tx,
    draft: Draft,
    message_id: str,
    context: str = "",
    references: Sequence[str] = (),
    route: Route | None = None,
    *,
    waits: bool = False,
) -> Task:
    """Start a task, or return the one that this very message has started already.

    It comes after those of its `references` that are done, as with `--after`. `route` is how it
    came from another bus. A caller that `waits` for it is refused if it would be waiting for itself.
    """
    if max(len(message_id), len(context)) > LONGEST_ID:
        raise Invalid(f"A messageId or a contextId takes at most {LONGEST_ID} characters.")
    # One message may go to several bots, and then its id cannot be the key each time.
    digest = _digest(tx, draft.files, draft.to, draft.body, draft.schema, context)
    for key in (message_id, f"{message_id}#{digest}"):
        if not (sent := tx.one(outbox.BY_KEY, from_bot=tx.actor.name, key=key)):
            break
        if (row := tx.get(A2A_TASK, sent.id)) and row.digest == digest:
            return _view(tx, row)
    own = {"caller": tx.actor.name, "bot": draft.to}
    card = tx.value(_CARD, **own, context=context) if context else None
    for asked in tx.all(decisions.OPEN_ON_TASK, task_id=card) if card and waits else ():
        if asked.put_to == tx.actor.name:
            raise Refused(
                f"Task {asked.message_id} comes first in this context, and waits for your input. "
                "Answer it by sending its taskId, or cancel it."
            )
    after = _finished_cards(tx, draft.to, references) - {card}
    draft = replace(draft, key=key, task=card and lookup.task_ref(card))
    draft.after = [lookup.task_ref(id) for id in sorted(after)]
    message = outbox.post(tx, draft)
    if route:
        brakes.admit_route(tx, message.id, route)
    if not context:
        is_taken = tx.value(_CARD, **own, context=message.task)  # the caller chose that name
        context = f"{message.task}-{os.urandom(4).hex()}" if is_taken else message.task
    tx.append(A2A_TASK, id=message.id, **own, context=context, message_id=message_id, digest=digest)
    return Task(message, message_id, context, [Update(tx.now, Phase.SUBMITTED)], [])


@unpublished(writes=True, who=Who.BOTS)
def answer(tx: Tx, draft: Draft, message_id: str, id: str, context: str = "") -> Task:
    """Answer the question that a task waits on. A repeat of an answer changes nothing."""
    task = _view(tx, row := _find(tx, draft.to, id))
    if context and context != task.context:
        raise Invalid(f"Task {id} is in the context {task.context!r}, not {context[:80]!r}.")
    if len(message_id) > LONGEST_ID:
        raise Invalid(f"A messageId takes at most {LONGEST_ID} characters.")
    answers, given = json.loads(row.answers), [message_id, _digest(tx, draft.files, draft.body)]
    if given in answers.values():
        return task
    if not (question := task.updates[-1].question):
        why = "has ended" if task.has_ended else "is not waiting for your input"
        raise Refused(f"Task {id} {why}. To follow it up, send its contextId and no taskId.")
    files = attachments.resolve(tx, draft.files)
    attachments.hold(tx, row.id, files)
    named = (f"[Attached: {file.name}, as {file.id}]" for file in files)
    questions.decide(tx, question, "\n".join([draft.body, *named]))
    tx.update(A2A_TASK, row.id, answers=json.dumps(answers | {question: given}))
    return get(tx, draft.to, id)


@unpublished(writes=False, who=Who.BOTS)
def get(tx: Tx, bot: str, id: str) -> Task:
    return _view(tx, _find(tx, bot, id))


@unpublished(writes=True, who=Who.BOTS)
def cancel(tx: Tx, bot: str, id: str) -> Task:
    message = tx.require(OUTBOX, _find(tx, bot, id).id)
    if message.status != Status.PENDING:
        raise Refused(f"Task {id} has ended, so it cannot be cancelled.")
    completion.cancel(tx, message, f"Cancelled by {tx.actor.name}")
    return get(tx, bot, id)


@unpublished(writes=False, who=Who.BOTS)
def listing(
    tx: Tx,
    bot: str,
    limit: int,
    *,
    context: str = "",
    phase: str | None = None,
    since: float | None = None,
    after: Cursor | None = None,
) -> Page:
    """List the caller's tasks with a bot, the latest to change first."""
    count, page = _OF_CONTEXT if context else _OF_CALLER
    where = {"caller": tx.actor.name, "bot": bot, "phase": phase, "since": since}
    where |= {"context": context} if context else {}
    found = tx.all(page, **where, **(after or Cursor(1e300, 0))._asdict(), limit=limit + 1)
    tasks = [_view(tx, tx.require(A2A_TASK, row.id)) for row in found[:limit]]
    more = Cursor(*found[limit - 1]) if len(found) > limit else None
    return Page(tasks, tx.value(count, **where), more)


@procedure(lambda task, _: answer_topic(task.message.id), publish=False)
def watch(caller: Caller, task: Task, until: Callable[[Task], object]) -> Steps[Task]:
    """Wait until something is true of a task, and return it as it then stands."""
    while not until(task):
        yield LONGEST_SLEEP
        with suppress(StoreError):  # a brief outage does not end the wait
            task = caller(get, task.message.to_bot, str(task.message.id))
    return task


@reading
def description(tx: Tx, bot: str) -> str:
    return descriptions.of(tx, bot)


def wake_watchers(tx: Tx, event: events.Emitted) -> None:
    """Wake those who watch a task whose status changes. The end of a message does that itself."""
    if event.kind in _CHANGES_OF_STATUS:
        asked = tx.get(DECISION, event.decision_id)
        if id := asked.message_id if asked else event.message_id:
            tx.wake.add(answer_topic(id))


def _find(tx: Tx, bot: str, id: str) -> A2aTaskRow:
    if row := _own(tx, bot, id):
        return row
    raise NoSuchTask(f"There is no task {id[:80]!r}.")


def _own(tx: Tx, bot: str, id: str) -> A2aTaskRow | None:
    row = tx.get(A2A_TASK, int(id)) if _TASK_ID.fullmatch(id) else None
    return row if row and (row.caller, row.bot) == (tx.actor.name, bot) else None


def _finished_cards(tx: Tx, bot: str, ids: Sequence[str]) -> set[int]:
    """Return the cards of the caller's tasks that are done, so that to follow them is no wait."""
    rows = filter(None, (_own(tx, bot, id) for id in ids[: outbox.MOST_DEPENDENCIES]))
    cards = (lookup.task(tx, row.id) for row in rows)
    return {card.id for card in cards if card.state == State.DONE and not card.private_to}


def _digest(tx: Tx, files: Sequence[str], *values: object) -> str:
    """Sum up what a caller sent, to tell a repeat from another message with the same id."""
    rows = (tx.require(FILE, id) for id in files)
    text = json.dumps([values, [(row.name, row.size, row.checksum) for row in rows]])
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _view(tx: Tx, row: A2aTaskRow) -> Task:
    stored, answers = tx.require(OUTBOX, row.id), json.loads(row.answers)
    asked = tx.all(decisions.FOR_MESSAGE, task_id=stored.task_id, message_id=row.id)
    message = outbox.view(stored)
    exchanges = [
        Exchange(decisions.view(one), answers.get(str(one.id), [None])[0])
        for one in asked
        if one.put_to
    ]
    updates = _updates(message, tx.value(_START, id=row.id), asked)
    return Task(message, row.message_id, row.context, updates, exchanges)


def _updates(message: Message, started_at: float | None, asked: list[DecisionRow]) -> list[Update]:
    updates = [Update(message.created_at, Phase.SUBMITTED)]
    if started_at:
        updates.append(Update(started_at, Phase.WORKING))
    times = {at for row in asked for at in (row.created_at, row.decided_at) if at}
    for at in sorted(times - {message.finished_at}):
        waiting = [row for row in asked if row.created_at <= at < (row.decided_at or at + 1)]
        if question := next((row.id for row in waiting if row.put_to), None):
            updates.append(Update(at, Phase.INPUT_REQUIRED, question))
        else:
            updates.append(Update(at, Phase.WORKING, needs_person=bool(waiting)))
    if message.finished_at:
        updates.append(Update(message.finished_at, _ENDINGS[message.status]))
    return updates
