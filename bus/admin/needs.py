"""The one list of what needs a person: decisions, work to merge, prompts, failures, dead letters."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Select, case, exists, func, literal, select

from bus.base.operation import Who, operation
from bus.base.states import EventKind, MergeState, Progress, State, WorkState
from bus.base.text import one_line
from bus.board import diagnosis
from bus.core import access, boards, decisions, deliveries, events, lookup, merges, tasks, unmerged
from bus.core.lookup import Ref
from bus.errors import Refused
from bus.store.models import CHECKOUT, DECISION, DELIVERY, MERGE, OUTBOX, RUN, TASK, TaskRow
from bus.store.rows import select_as
from bus.store.sql import among, limited
from bus.store.transaction import Tx

NeedKind = Literal[
    "question", "permission", "review", "gate", "merge", "prompt", "failure", "dead letter"
]
MOST_COUNTED = 1000  # from each query
LONGEST_TEXT = 500


@dataclass(frozen=True, slots=True)
class Need:
    id: str  # a task that needs a person a second time gets another
    kind: NeedKind
    since: float
    task: str | None
    board: str | None
    title: str  # of its card
    bot: str | None
    text: str  # what is asked, or what went wrong
    remedy: str | None
    decision: int | None
    delivery: int | None


@dataclass(frozen=True, slots=True)
class NeedsYou:
    items: list[Need]  # oldest first
    count: int
    count_is_exact: bool
    kinds: dict[str, int]  # the count of each kind that has any


class _Found(NamedTuple):
    since: float
    kind: NeedKind
    id: int  # of the decision, delivery or task

    @property
    def key(self) -> str:
        return f"{self.kind.replace(' ', '-')}-{self.id}-{self.since * 1000:.0f}"


def _query(since: Any, kind: Any, id: Any) -> "Select[*tuple[Any, ...]]":
    return select(since.label("since"), kind.label("kind"), id.label("id"))


def _has_open(task_id: Any, *where: Any) -> ColumnElement[bool]:
    return exists().where(DECISION.c.task_id == task_id, decisions.IS_OPEN, *where)


_root = TASK.alias("root")
_BUSY = (State.QUEUED, State.RUNNING, State.WAITING)
_IS_GATE = DECISION.c.kind == "gate"
_LAST_RUN = select(func.max(RUN.c.ended_at)).where(RUN.c.task_id == TASK.c.id).scalar_subquery()
_IS_MERGING = exists().where(
    MERGE.c.id == TASK.c.id, among(MERGE.c.state, (*merges.UNDER_WAY, MergeState.DISCARDING))
)
_MERGE_IS_BLOCKED = exists().where(MERGE.c.id == TASK.c.id, MERGE.c.state == MergeState.WAITING)
_IS_FINISHED_WORK = (
    ~among(TASK.c.state, _BUSY)
    & ~_IS_MERGING
    & (TASK.c.stopped_at.is_(None) | TASK.c.removed)  # its failure comes first
    # A busy lead may merge it.
    & ~exists().where(_root.c.id == TASK.c.root_id, among(_root.c.state, _BUSY))
    & ~_has_open(func.coalesce(TASK.c.root_id, TASK.c.id), _IS_GATE)
)

_DECISIONS = (
    _query(DECISION.c.created_at, DECISION.c.kind, DECISION.c.id)
    .where(decisions.IS_OPEN, DECISION.c.put_to.is_(None))
    .where(access.task_in_scope(DECISION.c.task_id))
    .order_by(DECISION.c.id)
)
_WORK = (
    _query(func.coalesce(_LAST_RUN, TASK.c.created_at), literal("merge"), TASK.c.id)
    .join_from(CHECKOUT, TASK, CHECKOUT.c.id == TASK.c.id)
    .where(CHECKOUT.c.state == WorkState.UNMERGED, access.in_scope())
    .where(_IS_FINISHED_WORK | _MERGE_IS_BLOCKED)
    .order_by(CHECKOUT.c.id)
)
_STOP = case((TASK.c.state == State.FAILED, "failure"), else_="prompt")
_STOPPED = (
    _query(TASK.c.stopped_at, _STOP, TASK.c.id)
    .where(TASK.c.stopped_at.is_not(None), ~TASK.c.removed, access.in_scope())
    .where(~_has_open(TASK.c.id))  # the question or gate stands for it
    .where(~TASK.c.fans_out | TASK.c.pending_from.is_not(None))  # and its attempts for a fan-out
    .order_by(TASK.c.stopped_at)
)
# These are apart, so that no flood of failures hides a prompt.
_PROMPTS = _STOPPED.where(TASK.c.idle_state == State.WAITING)
_FAILURES = _STOPPED.where(TASK.c.idle_state == State.FAILED)
_DEAD = (
    _query(DELIVERY.c.created_at, literal("dead letter"), DELIVERY.c.id)
    .where(DELIVERY.c.status == Progress.DEAD, access.task_in_scope(DELIVERY.c.task_id))
    .order_by(DELIVERY.c.id)
)
_QUERIES = [
    limited(select_as(_Found, one)) for one in (_DECISIONS, _WORK, _PROMPTS, _FAILURES, _DEAD)
]
_ERROR = lookup.NEWEST_MESSAGE.with_only_columns(func.substr(OUTBOX.c.error, 1, 4 * LONGEST_TEXT))
_DISMISS_IN_SCOPE = tasks.DISMISS_FAILURES.where(access.in_scope())


@operation(who=Who.LOCAL)
def needs_you(
    tx: Tx, limit: int = 50, kinds: Sequence[NeedKind] = (), known: Sequence[str] = ()
) -> NeedsYou:
    """List what needs a person on every board, oldest first.

    The items are limited to `kinds`, and leave out the ids in `known`. The counts are of all.
    """
    pages = [tx.all(query, scope=access.scope(tx), limit=MOST_COUNTED) for query in _QUERIES]
    found, skipped = sorted(_Found(*row) for page in pages for row in page), set(known)
    wanted = [one for one in found if not kinds or one.kind in kinds]
    wanted = [one for one in wanted if one.key not in skipped] if skipped else wanted
    return NeedsYou(
        items=[_describe(tx, one) for one in wanted[: max(limit, 0)]],
        count=len(found),
        count_is_exact=max(map(len, pages)) < MOST_COUNTED,
        kinds=dict(Counter(one.kind for one in found)),
    )


@operation(writes=True, who=Who.PERSON, team=True)
def dismiss_need(tx: Tx, id: Ref | None = None) -> int:
    """Take a task's failure or prompt off the list of what needs you, or else every failure.

    The tasks stay as they are. Returns how many were dismissed.
    """
    task = None if id is None else lookup.task(tx, id)
    if not task:
        count = tx.run(_DISMISS_IN_SCOPE, scope=access.scope(tx))
    elif task.stopped_at:
        tx.update(TASK, task.id, stopped_at=None)
        count = 1
    else:
        raise Refused(f"{lookup.task_ref(task.id)} has no failure or prompt to dismiss.")
    events.emit(tx, EventKind.CHANGED, task, "dismissed")
    return count


def _describe(tx: Tx, found: _Found) -> Need:
    decision = delivery = None
    remedy: str | None
    if found.kind == "dead letter":
        delivery = deliveries.view(row := tx.require(DELIVERY, found.id))
        task, bot, remedy = tx.get(TASK, row.task_id), delivery.bot, "bus deliveries"
        text = deliveries.describe(delivery)
    elif found.kind in ("merge", "prompt", "failure"):
        task = tx.require(TASK, found.id)
        bot, text, remedy = _of_task(tx, task, found.kind)
    else:
        decision = tx.require(DECISION, found.id)
        task, bot = tx.require(TASK, decision.task_id), decision.asker
        text, remedy = decision.text, diagnosis.how_to_decide(decision)
    return Need(
        id=found.key,
        kind=found.kind,
        since=found.since,
        task=lookup.task_ref(task.id) if task else None,
        board=boards.layout(tx, task.board_id).name if task else None,
        title=task.title if task else "",
        bot=task.assignee if task and found.kind == "gate" else bot,
        text=one_line(text, LONGEST_TEXT),
        remedy=remedy,
        decision=decision.id if decision else None,
        delivery=delivery.id if delivery else None,
    )


def _of_task(tx: Tx, task: TaskRow, kind: NeedKind) -> tuple[str | None, str, str | None]:
    """Return the bot, the text and the remedy."""
    ref = lookup.task_ref(task.id)
    if kind == "merge":
        return task.assignee, f"It {unmerged.view(tx, task).summary}", f"bus diff {ref}"
    error = tx.value(_ERROR, task_id=task.id) if kind == "failure" else None
    if not error and (thread := tasks.thread_of(tx, task)):
        said = "It waits at a prompt" if kind == "prompt" else "It failed"
        return thread.handle or thread.source, thread.last_message or said, None
    return task.assignee, error or "It failed", f"bus retry {ref}"
