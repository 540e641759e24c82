"""Change a merge's state, and tell the lead or the person who needs to know."""

from typing import Any

from bus.base.states import EventKind, MergeState, Status, Topic
from bus.base.text import one_line
from bus.core import events, lookup, merges
from bus.queue import delegation
from bus.store.models import MERGE, TASK, MergeRow, MessageRow, TaskRow
from bus.store.transaction import Tx


def change(tx: Tx, row: MergeRow, state: MergeState, detail: str, **values: Any) -> None:
    """Set the state. The first line of `detail` is its summary, and any others are output."""
    is_open = state in merges.UNDER_WAY or bool(row.token)
    tx.update(MERGE, row.id, state=state, detail=detail, open=is_open, **values)
    summary = detail.partition("\n")[0]
    events.emit(tx, EventKind.CHANGED, tx.require(TASK, row.id), summary)
    tx.wake.add(Topic.MERGE)
    if state is MergeState.NEEDS_PERSON:
        text = f"{lookup.task_ref(row.id)} {summary}"
        events.alert(tx, f"merge {row.id} {tx.now}", text, row.id)
    if row.owed_to and state not in merges.UNDER_WAY:
        delegation.resume(tx, row.owed_to)


def not_merged(task_id: int, why: str) -> str:
    """Word the detail of a merge that needs a person."""
    summary, _, output = why.partition("\n")
    again = f"`bus merge {lookup.task_ref(task_id)}` tries again"
    return f"was not merged: {summary.rstrip('.:')}. {again}.\n{output}".strip()


def message_ended(
    tx: Tx, task: TaskRow, message: MessageRow, status: Status, text: str, *, review: bool
) -> None:
    """Go on with a merge once its bot has answered. Any other message is new work, and ends it."""
    if not (row := merges.under_way(tx, task)) or row.token:
        return
    if message.id != row.message_id:
        if status is not Status.CANCELLED:
            withdraw_for_new_work(tx, row)
    elif status is Status.CANCELLED:
        change(tx, row, MergeState.CANCELLED, f"was not merged: {one_line(text, 200)}")
    elif status is Status.DONE and not review:
        change(tx, row, MergeState.QUEUED, f"is in line again, as {message.to_bot} has answered")
    else:
        how = "was denied something that it needed" if review else f"failed\n{text}"
        why = f"it was sent back to {message.to_bot}, which {how}"
        change(tx, row, MergeState.NEEDS_PERSON, not_merged(task.id, why))


def withdraw_for_new_work(tx: Tx, row: MergeRow) -> None:
    """End a merge, as whoever asked for it has not seen the work that would now go with it."""
    change(tx, row, MergeState.CANCELLED, "was not merged, as it has been given more work")
