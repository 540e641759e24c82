"""What a card has used, with the tasks under it, even after those have been cleaned away."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import BigInteger, ColumnElement, cast, func, or_, select

from bus.base.states import Kind
from bus.core import access, spending, tasks
from bus.core.spending import Spent
from bus.store import kv
from bus.store.models import OUTBOX, RUN, TASK, TaskRow
from bus.store.rows import Query, select_as
from bus.store.sql import in_list
from bus.store.transaction import Tx


class _Runs(NamedTuple):
    """Runs that are alike in who may read them, and in what they reported."""

    runs: int
    tokens: int
    cost_usd: float
    cause_id: int | None
    agent: str | None
    outcome: str | None
    from_bot: str
    to_bot: str
    private_to: str | None


def _runs_where(condition: ColumnElement[bool]) -> Query[_Runs]:
    tokens = RUN.c.input_tokens + RUN.c.output_tokens
    alike = *RUN.c["agent", "outcome"], *OUTBOX.c["from_bot", "to_bot", "private_to"]
    query = select(
        func.count().label("runs"),
        cast(func.sum(tokens), BigInteger).label("tokens"),
        func.sum(RUN.c.cost_usd).label("cost_usd"),
        func.min(OUTBOX.c.cause_id).label("cause_id"),
        *alike,
    )
    return select_as(
        _Runs,
        query.join_from(RUN, OUTBOX, OUTBOX.c.id == RUN.c.message_id)
        .where(condition, or_(RUN.c.agent.is_not(None), tokens > 0, RUN.c.cost_usd > 0))
        .group_by(*alike, OUTBOX.c.cause_id.is_(None), tokens > 0, RUN.c.cost_usd > 0),
    )


_OF_TASKS = _runs_where(in_list(RUN.c.task_id, "ids"))

_CLEANED = kv.Bucket("cleaned spending", Spent)  # by task: that of its deleted subtasks


def total(tx: Tx, task: TaskRow) -> Spent:
    """Add up the runs of a task and of those under it, as far as the caller may read them."""
    ids = [task.id]
    if not task.root_id:
        ids += tx.values(tasks.CHILD_IDS, id=task.id)
    elif task.delegates or task.kind == Kind.THREAD:
        ids += (row.id for row in tasks.descendants(tx, task))
    kept = _total(run for run in tx.all(_OF_TASKS, ids=str(ids)) if access.may_read(tx, run))
    cleaned = (
        spent
        for id, spent in _CLEANED.of_tasks(tx, ids).items()
        if access.may_read_task(tx, tx.require(TASK, id))
    )
    return spending.total([kept, *cleaned])


def hand_up(tx: Tx, task: TaskRow) -> None:
    """Keep what a subtask used in the totals above it, as it is about to be deleted."""
    if not task.root_id:
        return
    parts = [_total(tx.all(_OF_TASKS, ids=str([task.id]))), _CLEANED.get(tx, task.id, Spent())]
    heir = tx.get(TASK, task.parent_id) or tx.require(TASK, task.root_id)
    if any(part.runs for part in parts) and heir.private_to == task.private_to:
        spent = spending.total([*parts, _CLEANED.get(tx, heir.id, Spent())])
        _CLEANED.put(tx, heir.id, spent, heir.id)


def _total(found: Iterable[_Runs]) -> Spent:
    return spending.total(
        spending.of_run(
            one.tokens, one.cost_usd, agent=one.agent, outcome=one.outcome, runs=one.runs
        )
        for one in found
    )
