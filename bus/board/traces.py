"""The tree of all that a message caused, with where its time and money went."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, func, select

from bus.base.operation import operation
from bus.base.states import Outcome, Status
from bus.base.text import one_line
from bus.core import access, lookup, spending, tasks
from bus.core.lookup import Ref
from bus.core.spending import Spent
from bus.errors import NotFound
from bus.store.models import OUTBOX, RUN, TASK, RunRow, TaskRow
from bus.store.rows import Query, only, select_as
from bus.store.sql import arg
from bus.store.transaction import Tx

DEEPEST = 50  # steps below this are listed side by side, as JSON parsers refuse deep nesting
EXCERPT = 200

Activity = Literal["queued", "running", "waiting"]


@dataclass(frozen=True, slots=True)
class Span:
    """A stretch of a message's life. It is waiting when it could not run, even with a free bot."""

    activity: Activity
    start: float
    end: float
    outcome: Outcome | None = None  # of a run that has ended


@dataclass(frozen=True, slots=True)
class Total(Spent):
    """The sums for a step and all that are below it."""

    messages: int = 0
    seconds: float = 0  # running, so steps that ran at once each count
    queued_seconds: float = 0
    start: float = 0
    end: float = 0  # now, if any is pending


@dataclass(slots=True, kw_only=True)
class Step:
    """A message, with its own figures. Or a card, whose `id` is like t12, above its messages."""

    id: int | str
    task: str
    title: str
    from_bot: str
    to_bot: str | None
    status: Status
    error: str | None = None
    seconds: float = 0  # running
    queued_seconds: float = 0
    waiting_seconds: float = 0
    tokens: int = 0
    cost_usd: float | None = None  # null if none of its runs reported dollars
    spent: Spent = field(default_factory=Spent)
    spans: list[Span] = field(default_factory=list)
    total: Total = field(default_factory=Total)
    children: list["Step"] = field(default_factory=list)


class _Message(NamedTuple):
    id: int
    task_id: int
    conversation_id: int | None
    status: str
    joined: int | None
    created_at: float
    due_at: float
    retry_at: float | None
    finished_at: float | None
    from_bot: str
    to_bot: str
    cause_id: int | None
    private_to: str | None
    subject: str
    body: str
    error: str | None


class _Queries(NamedTuple):
    messages: Query[_Message]
    runs: Query[RunRow]


def _queries(which: ColumnElement[bool]) -> _Queries:
    """Build the queries for some messages, with their texts cut short, and for their runs."""
    columns = (
        func.substr(OUTBOX.c[name], 1, EXCERPT).label(name)
        if name in ("subject", "body", "error")
        else OUTBOX.c[name]
        for name in _Message._fields
    )
    runs = only(
        RUN.select(),
        *("id", "message_id", "agent", "started_at", "ended_at", "outcome"),
        *("input_tokens", "output_tokens", "cost_usd"),
    )
    return _Queries(
        select_as(_Message, select(*columns).where(which)),
        runs.where(RUN.c.task_id.in_(select(OUTBOX.c.task_id).where(which))),
    )


_ONE = _queries(OUTBOX.c.id == arg("id"))
_OF_TASK = _queries(OUTBOX.c.task_id == arg("id"))
_OF_FAMILY = _queries(OUTBOX.c.task_id.in_(tasks.CHILD_IDS))
_OF_CONVERSATION = _queries(OUTBOX.c.conversation_id == arg("id"))


class _Scene:
    """The messages and runs that have been read so far."""

    def __init__(self, tx: Tx) -> None:
        self.tx = tx
        self.messages: dict[int, _Message] = {}
        self.runs: dict[int, dict[int, RunRow]] = {}  # by message, and then by their own ids

    def read(self, queries: _Queries, id: int) -> list[_Message]:
        found = self.tx.all(queries.messages, id=id)
        self.messages.update((row.id, row) for row in found)
        for run in self.tx.all(queries.runs, id=id) if found else ():
            self.runs.setdefault(run.message_id, {})[run.id] = run
        return found


@operation()
def trace(tx: Tx, id: Ref) -> Step:
    """Return the tree of all that a message caused, with each step's time, tokens and cost.

    For a card it covers all of its messages, and those of the tasks under it.
    """
    if lookup.is_message_id(id):
        scene = _Scene(tx)
        return _grow(scene, scene.read(_ONE, lookup.message(tx, id).id))[0]
    task = lookup.task(tx, id)
    if not (found := of_card(tx, task)):
        raise NotFound(f"{lookup.task_ref(task.id)} has no messages.")
    return found


def of_card(tx: Tx, task: TaskRow) -> Step | None:
    """Return the trace of a card's only message, or a step for the card above its several."""
    scene = _Scene(tx)
    seeds = scene.read(_OF_TASK, task.id)
    if task.root_id:
        seeds += (
            row for one in tasks.descendants(tx, task) for row in scene.read(_OF_TASK, one.id)
        )
    else:
        seeds += scene.read(_OF_FAMILY, task.id)
    tops = _grow(scene, seeds)
    if len(tops) < 2:
        return tops[0] if tops else None
    ref, pending = lookup.task_ref(task.id), any(one.status is Status.PENDING for one in tops)
    return Step(
        id=ref,
        task=ref,
        title=access.title_of(tx, task),
        from_bot=tops[0].from_bot,
        to_bot=None,
        status=Status.PENDING if pending else tops[-1].status,
        total=_sum([one.total for one in tops]),
        children=tops,
    )


def walk(step: Step, depth: int = 0) -> Iterator[tuple[int, Step]]:
    """Yield a step and all below it, each with its depth."""
    yield depth, step
    for child in step.children:
        yield from walk(child, depth + 1)


def _grow(scene: _Scene, seeds: Sequence[_Message]) -> list[Step]:
    """Return the trees of these messages. One that the caller may not read is passed over."""
    for first in {row.conversation_id or row.id for row in seeds}:
        scene.read(_OF_CONVERSATION, first)
    wanted, tops, steps = {row.id for row in seeds}, list[Step](), []
    places: dict[int | None, tuple[list[Step], int]] = {}  # where what each caused goes, how deep
    for id, row in sorted(scene.messages.items()):  # a cause comes before its effects
        # If its cause has been cleaned away, it still came from the conversation's first message.
        place = places.get(row.cause_id if row.cause_id in scene.messages else row.conversation_id)
        if not place and id not in wanted:
            continue
        siblings, depth = places[id] = place or (tops, 0)
        if access.may_read(scene.tx, row):
            runs = [run for _, run in sorted(scene.runs.get(id, {}).items())]
            siblings.append(step := _step(scene.tx, row, runs))
            steps.append(step)
            if depth < DEEPEST:
                places[id] = step.children, depth + 1
    for step in reversed(steps):
        if step.children:
            step.total = _sum([step.total, *(child.total for child in step.children)])
    return tops


def _step(tx: Tx, row: _Message, runs: Sequence[RunRow]) -> Step:
    spans = [span for span in _spans(tx, row, runs) if span.end > span.start]
    running, queued, waiting = (
        round(sum(span.end - span.start for span in spans if span.activity == activity), 6)
        for activity in ("running", "queued", "waiting")
    )
    spent = spending.total(
        spending.of_run(
            run.input_tokens + run.output_tokens, run.cost_usd, agent=run.agent, outcome=run.outcome
        )
        for run in runs
    )
    end = max([row.finished_at or tx.now, row.created_at, *(span.end for span in spans)])
    return Step(
        id=row.id,
        task=lookup.task_ref(row.task_id),
        title=one_line(row.subject.strip() or row.body),
        from_bot=row.from_bot,
        to_bot=row.to_bot,
        status=Status(row.status),
        error=row.error and one_line(row.error, EXCERPT),
        seconds=running,
        queued_seconds=queued,
        waiting_seconds=waiting,
        tokens=spent.tokens,
        cost_usd=spent.cost_usd,
        spent=spent,
        spans=spans,
        total=Total(*spent.figures(), 1, running, queued, row.created_at, end),
    )


def _spans(tx: Tx, row: _Message, runs: Sequence[RunRow]) -> Iterator[Span]:
    start, held = row.created_at, bool(row.joined)
    for run in runs:
        yield from _between_runs(row, start, run.started_at, held=held)
        start = run.ended_at or tx.now
        outcome = Outcome(run.outcome) if run.outcome else None
        yield Span("running", run.started_at, start, outcome)
        held = outcome is Outcome.DELEGATED
    end = row.finished_at or tx.now
    if row.due_at > end or (not row.finished_at and _is_held(tx, row.task_id)):
        yield Span("waiting", start, end)
    else:
        yield from _between_runs(row, start, end, held=held)


def _is_held(tx: Tx, task_id: int) -> bool:
    task = tx.require(TASK, task_id)
    return bool(task.hold) and (not task.wake_at or task.wake_at > tx.now)


def _between_runs(row: _Message, start: float, end: float, *, held: bool) -> Iterator[Span]:
    """Split a gap where the message became free to run.

    Only the latest such time is stored, so an earlier hold may count as queued.
    """
    freed = (at for at in (row.due_at, row.retry_at or 0) if start < at <= end)
    free_at = max(freed, default=end if held else start)
    yield Span("waiting", start, free_at)
    yield Span("queued", free_at, end)


def _sum(totals: Sequence[Total]) -> Total:
    return Total(
        *spending.total(totals).figures(),
        sum(one.messages for one in totals),
        round(sum(one.seconds for one in totals), 6),
        round(sum(one.queued_seconds for one in totals), 6),
        min(one.start for one in totals),
        max(one.end for one in totals),
    )
