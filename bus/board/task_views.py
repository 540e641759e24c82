"""`TaskView`: a card with all of its detail, such as its messages and runs."""

from dataclasses import dataclass, field

from bus.base.states import Kind, Outcome, Stage
from bus.board import card_costs, diagnosis
from bus.board.card_views import CHILDREN_SHOWN, Card, card_fields
from bus.core import (
    access,
    card_files,
    decisions,
    lookup,
    tasks,
    unmerged,
)
from bus.core.attachments import File
from bus.core.decisions import Decision
from bus.core.spending import Spent
from bus.core.unmerged import UnmergedWork
from bus.queue import outbox
from bus.queue.outbox import Message
from bus.store.models import (
    BRIEF,
    OUTBOX,
    TASK,
    MessageRow,
    RunRow,
)
from bus.store.transaction import Tx

RECENT_MESSAGES = 100
RECENT_TEXT = 2**20  # characters

_MESSAGE_IDS = lookup.MESSAGES.with_only_columns(OUTBOX.c.id)


@dataclass(frozen=True, slots=True)
class Run:
    id: int
    message: int
    bot: str
    attempt: int
    stage: Stage | None
    host: str | None
    started_at: float
    ended_at: float | None
    outcome: Outcome | None  # none while it is live
    error: str | None
    verdict: str | None
    receipt: str | None
    findings: str | None
    session: str | None
    input_tokens: int
    output_tokens: int
    cost_usd: float


@dataclass(slots=True, kw_only=True)
class TaskView(Card):
    request: str
    refined: str
    scope: str
    worktree: str | None
    thread_message: str | None  # a longer `last_message`, for a thread
    files: list[File]  # the card's own, beside those of its messages
    messages: list[Message]
    runs: list[Run]
    decisions: list[Decision]
    reason: str | None  # why it is not moving
    remedy: str | None
    # Its own, kept or not, and its subtasks'.
    unmerged: list[UnmergedWork] = field(default_factory=list)
    spent: Spent = field(default_factory=Spent)  # with the tasks under it
    messages_left_out: int = 0  # older ones, with their runs. `show` leaves out none.
    notice: str | None = None  # how the operation differed from what was asked


def full_view(tx: Tx, task_id: int) -> TaskView:
    """Return a task with all of its messages."""
    return _view(tx, task_id, tx.all(lookup.MESSAGES, task_id=task_id), 0, None)


def recent_view(tx: Tx, task_id: int, notice: str | None = None) -> TaskView:
    """Return a task with only its newest messages, so that replying to a change stays cheap."""
    ids = tx.values(_MESSAGE_IDS, task_id=task_id)
    messages: list[MessageRow] = []
    size = 0
    for id in reversed(ids[-RECENT_MESSAGES:]):
        row = tx.require(OUTBOX, id)
        if (size := size + len(row.body) + len(row.response or "")) > RECENT_TEXT:
            break
        messages.insert(0, row)
    return _view(tx, task_id, messages, len(ids) - len(messages), notice)


def _view(
    tx: Tx, task_id: int, messages: list[MessageRow], left_out: int, notice: str | None
) -> TaskView:
    task, brief = tx.require(TASK, task_id), tx.get(BRIEF, task_id)
    task, thread = access.redacted(tx, task, tasks.thread_of(tx, task))
    if task.kind != Kind.CARD and not access.may_read_task(tx, task):
        brief = None  # it holds a thread's first prompt
    reason = diagnosis.of_task(tx, task)
    readable = {row.id: row for row in messages if access.may_read(tx, row)}
    asked = tx.all(decisions.OF_TASK, task_id=task_id)
    may_have_work = task.branch or task.delegates or task.kind == Kind.THREAD
    work = unmerged.readable(tx, unmerged.open_work(tx, task)) if may_have_work else []
    return TaskView(
        **card_fields(tx, task, thread),
        request=brief.request if brief else "",
        refined=brief.refined if brief else "",
        scope=brief.scope if brief else "",
        worktree=task.worktree,
        thread_message=thread.last_message if thread else None,
        files=card_files.of(tx, task) if access.may_read_task(tx, task) else [],
        messages=[*map(outbox.view, readable.values())],
        runs=[
            _run_view(row)
            for row in tx.all(lookup.RUNS, task_id=task_id)
            if row.message_id in readable
        ],
        decisions=[decisions.view(row) for row in asked if access.may_read_decision(tx, row)],
        reason=reason.text if reason else None,
        remedy=reason.remedy if reason else None,
        unmerged=[unmerged.view(tx, row) for row in work[:CHILDREN_SHOWN]],
        spent=card_costs.total(tx, task),
        messages_left_out=left_out,
        notice=notice,
    )


def _run_view(row: RunRow) -> Run:
    return Run(
        id=row.id,
        message=row.message_id,
        bot=row.bot,
        attempt=row.attempt,
        stage=Stage(row.stage) if row.stage else None,
        host=row.host,
        started_at=row.started_at,
        ended_at=row.ended_at,
        outcome=Outcome(row.outcome) if row.outcome else None,
        error=row.error,
        verdict=row.verdict,
        receipt=row.receipt,
        findings=row.findings,
        session=row.session,
        input_tokens=row.input_tokens,
        output_tokens=row.output_tokens,
        cost_usd=row.cost_usd,
    )
