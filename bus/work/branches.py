"""Describe a task's branch, for a person who is about to publish it or discard it."""

from dataclasses import dataclass

from sqlalchemy import select

from bus.base.actor import SYSTEM
from bus.base.operation import Who, operation
from bus.base.states import Outcome, Stage, WorkState
from bus.core import access, checkouts, hosts, lookup
from bus.core.checkouts import Changes
from bus.core.lookup import Ref
from bus.errors import Refused
from bus.store.models import CHECKOUT, OUTBOX, RUN, CheckoutRow, TaskRow
from bus.store.sql import among, arg
from bus.store.transaction import Tx

BASED_ON = select(CHECKOUT.c.id).where(
    among(CHECKOUT.c.state, (WorkState.UNMERGED, WorkState.KEPT)),
    CHECKOUT.c.base_task_id == arg("task_id"),
)
_LAST_ANSWER = (
    select(OUTBOX.c.response)
    .join(RUN, RUN.c.message_id == OUTBOX.c.id)
    .where(RUN.c.task_id == arg("task_id"), RUN.c.outcome == Outcome.ANSWERED)
    .where(
        RUN.c.stage.is_(None) & (OUTBOX.c.from_bot != SYSTEM.name) | (RUN.c.stage == Stage.DEVELOP)
    )
    .order_by(RUN.c.id.desc())
    .limit(1)
)


@dataclass(frozen=True, slots=True)
class BranchDetails:
    task: str
    title: str
    description: str  # its bot's last answer; empty for a private task
    changes: Changes
    repository: str
    folder: str | None  # its worktree, until that is removed
    host: str | None  # where they are, if not here
    busy: bool  # it has a run or an unanswered message
    lead: str | None  # the task whose branch is its base
    based_on_it: list[str]  # the tasks whose unmerged work has its branch as their base


@operation(who=Who.PERSON)
def describe_work(tx: Tx, id: Ref) -> BranchDetails:
    """Describe the work on a task's branch, and say where it is."""
    task = lookup.task(tx, id)
    row, ref = require(tx, task), lookup.task_ref(task.id)
    answer = None if task.private_to else tx.value(_LAST_ANSWER, task_id=task.id)
    return BranchDetails(
        task=ref,
        title=f"Work on {ref}" if task.private_to else task.title,
        description=answer or "",
        changes=checkouts.view(row),
        repository=row.repository,
        folder=task.worktree,
        host=None if hosts.is_local(tx, task.host) else task.host,
        busy=is_busy(tx, task),
        lead=lookup.task_ref(row.base_task_id) if row.base_task_id else None,
        based_on_it=[*map(lookup.task_ref, tx.values(BASED_ON, task_id=task.id))],
    )


def require(tx: Tx, task: TaskRow) -> CheckoutRow:
    """Return the record of a task's work, or raise if it has none or the caller may not read it."""
    ref = lookup.task_ref(task.id)
    if not access.may_read_task(tx, task):
        raise Refused(f"{ref} is private.")
    if not (row := checkouts.of(tx, task)):
        raise Refused(f"{ref} has no worktree, so it has no work of its own.")
    return row


def is_busy(tx: Tx, task: TaskRow) -> bool:
    return bool(task.run_id or tx.value(lookup.NEXT_MESSAGE, task_id=task.id))
