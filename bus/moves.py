"""Where lifecycle events take a card on a simple board."""

from typing import Any

from bus import boards
from bus.states import Role
from bus.store.sql import Row
from bus.store.transaction import Tx

# Neither Done nor a column that a person added is ever a starting point, but for "reopened",
# which only undoes "answered".
MOVES: dict[str, tuple[set[Role], Role]] = {
    "started": ({Role.TODO, Role.REVIEW}, Role.DOING),
    "idle": ({Role.DOING}, Role.REVIEW),
    "failed": ({Role.DOING}, Role.REVIEW),
    "archived": ({Role.TODO, Role.DOING, Role.REVIEW}, Role.DONE),
    "answered": ({Role.TODO, Role.DOING}, Role.DONE),
    "reopened": ({Role.DONE}, Role.TODO),
}


def after(tx: Tx, task: Row, event: str) -> dict[str, Any]:
    """The changes to a task that the event calls for."""
    if task.staged or event not in MOVES:
        return {}
    layout = boards.layout(tx, task.board_id)
    sources, target = MOVES[event]
    column = layout.by_role.get(target)
    if column and layout.settings.auto_advance and layout.by_id[task.column_id].role in sources:
        return to(tx, column, by_itself=event == "answered")
    return {}


def to(tx: Tx, column: Row, *, by_itself: bool = False) -> dict[str, Any]:
    """The changes that put a card at the top of a column."""
    return {
        "column_id": column.id,
        "position": -tx.now,
        "moved_at": tx.now,
        "finished_itself": by_itself,
    }
