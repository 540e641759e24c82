"""Each task's latest merge: its record, and how it is shown."""

from dataclasses import dataclass

from bus.base.states import EventKind, MergeState, Topic, WorkState
from bus.core import boards, checkouts, events, lookup
from bus.store.models import CHECKOUT, MERGE, MergeRow, TaskRow
from bus.store.transaction import Tx

UNDER_WAY = (MergeState.QUEUED, MergeState.MERGING, MergeState.WAITING, MergeState.SENT_BACK)


@dataclass(frozen=True, slots=True)
class Merge:
    task: str
    state: MergeState
    summary: str  # one line, to follow the task's id: "is merged into main"
    output: str  # of a `verify` that failed
    base: str | None
    asked_by: str
    fixes: list[str]  # the commits that were made after it was sent back, oldest first
    ended: bool
    unserved: bool = False  # no daemon is running where its worktree is
    after_your_turn: bool = False  # it cannot go on until the calling agent ends its turn


def view(tx: Tx, row: MergeRow) -> Merge:
    summary, _, output = row.detail.partition("\n")
    return Merge(
        task=lookup.task_ref(row.id),
        state=MergeState(row.state),
        summary=summary,
        output=output,
        base=tx.require(CHECKOUT, row.id).base,
        asked_by=row.asked_by,
        fixes=row.fixes.split(),
        ended=row.state not in (*UNDER_WAY, MergeState.DISCARDING),
    )


def of(tx: Tx, task: TaskRow) -> Merge | None:
    """Return the merge to show on a card. One that was cancelled or is outdated is left out."""
    row = tx.get(MERGE, task.id) if task.branch else None
    if not row or row.state in (MergeState.CANCELLED, MergeState.DISCARDING):
        return None
    outdated = row.state == MergeState.MERGED and not _is_merged(tx, task)
    return None if outdated else view(tx, row)


def under_way(tx: Tx, task: TaskRow) -> MergeRow | None:
    row = tx.get(MERGE, task.id) if task.branch else None
    return row if row and row.state in UNDER_WAY else None


def begin(tx: Tx, task: TaskRow, state: MergeState, detail: str) -> None:
    """Start a task's record afresh. It keeps the fixes of a merge that has yet to succeed."""
    fresh = {"state": state, "detail": detail, "asked_by": tx.actor.name, "asked_at": tx.now}
    fresh["open"] = state is not MergeState.MERGED
    if not (row := tx.get(MERGE, task.id)):
        tx.append(MERGE, id=task.id, **fresh)
    else:
        fixes = "" if row.state == MergeState.MERGED else row.fixes
        tx.update(MERGE, task.id, returns=0, verified=None, given_to=None, fixes=fixes, **fresh)
    events.emit(tx, EventKind.CHANGED, task, detail)
    tx.wake.add(Topic.MERGE)


def enqueue(tx: Tx, task: TaskRow) -> None:
    """Queue a merge. The caller has checked permission."""
    base = tx.require(CHECKOUT, task.id).base
    begin(tx, task, MergeState.QUEUED, f"is in line to merge into {base}")


def enqueue_if_auto(tx: Tx, task: TaskRow) -> bool:
    """Queue the merge of accepted work, if its board says so. A lead merges its own subtasks."""
    if boards.layout(tx, task.board_id).settings.merge != "auto":
        return False
    work = checkouts.of(tx, task)
    if not work or work.state != WorkState.UNMERGED or not work.base or work.base_task_id:
        return False
    if under_way(tx, task) or tx.value(lookup.NEXT_MESSAGE, task_id=task.id):
        return False
    with tx.as_system():
        enqueue(tx, task)
    return True


def _is_merged(tx: Tx, task: TaskRow) -> bool:
    return tx.require(CHECKOUT, task.id).state == WorkState.MERGED
