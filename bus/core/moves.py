"""Automatic moves of a card between the columns of a simple board."""

from typing import Any

from bus.base.states import Role
from bus.core import boards
from bus.errors import Refused
from bus.store.models import ColumnRow, TaskRow
from bus.store.transaction import Tx

# By event: the columns that it moves a card from, and to. A card never leaves a column that a
# person added, and leaves Done only if "answered" or "merged" put it there.
MOVES: dict[str, tuple[set[Role], Role]] = {
    "started": ({Role.TODO, Role.REVIEW}, Role.DOING),
    "idle": ({Role.DOING}, Role.REVIEW),
    "failed": ({Role.DOING}, Role.REVIEW),
    "archived": ({Role.TODO, Role.DOING, Role.REVIEW}, Role.DONE),
    "answered": ({Role.TODO, Role.DOING}, Role.DONE),
    "held": ({Role.TODO, Role.DOING}, Role.REVIEW),  # answered, but a subtask needs a person
    "merged": ({Role.TODO, Role.DOING, Role.REVIEW}, Role.DONE),
    "reopened": ({Role.DONE}, Role.TODO),
}


def for_event(tx: Tx, task: TaskRow, event: str) -> dict[str, Any]:
    """Return the changes that move a task's card on this event, if it moves."""
    if task.staged or event not in MOVES:
        return {}
    layout = boards.layout(tx, task.board_id)
    sources, target = MOVES[event]
    column, role = layout.by_role.get(target), layout.by_id[task.column_id].role
    if not column and event == "answered":
        return for_event(tx, task, "idle")
    if task.finished_itself and event == "started":  # a follow-up was already queued
        role = Role.TODO
    is_bound = task.finished_itself and event == "merged" and role != Role.DONE
    if column and (is_bound or (layout.settings.auto_advance and role in sources)):
        return to_column(tx, column, by_itself=event in ("answered", "held", "merged"))
    return {}


def instead_of_done(tx: Tx, task: TaskRow) -> tuple[ColumnRow, str]:
    """Return the column for a card that an agent moves to Done, and a notice saying why."""
    if not (review := boards.layout(tx, task.board_id).by_role.get(Role.REVIEW)):
        raise Refused("Only a person marks work done, and this board has no review column.")
    return review, f"Only a person marks work done, so it is in {review.name}."


def to_column(tx: Tx, column: ColumnRow, *, by_itself: bool = False) -> dict[str, Any]:
    """Return the changes that put a card at the top of a column."""
    return {
        "column_id": column.id,
        "position": -tx.now,
        "moved_at": tx.now,
        "finished_itself": by_itself,
    }
