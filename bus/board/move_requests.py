"""A move that a card's file asks for, put to a person."""

from bus.base.states import Role
from bus.board import cards
from bus.core import boards, decisions
from bus.errors import Refused
from bus.store.models import TASK, ColumnRow, DecisionRow, TaskRow
from bus.store.transaction import Tx

MOVE, LEAVE = "Move", "Leave"


def column_for(tx: Tx, board_id: int, role: Role | None) -> ColumnRow:
    """A simple board has fewer columns than a file has states."""
    layout = boards.layout(tx, board_id)
    return layout.by_role.get(role) or layout.by_role.get(Role.TODO) or layout.columns[0]


def ask(tx: Tx, id: int, role: Role | None, why: str) -> None:
    """Put a move to a person, in place of any earlier one. Work on the card goes on meanwhile."""
    task = tx.require(TASK, id)
    column = column_for(tx, task.board_id, role)
    earlier = _asked(tx, id)
    if column.id == task.column_id or (earlier and earlier.column_id == column.id):
        return
    if earlier:
        decisions.close(tx, task, earlier.id, None)
    text = f"Its file asks for {column.name}. {why}.\nMove it there?"
    decisions.open(tx, task, "gate", text, [MOVE, LEAVE], column_id=column.id)


def decide(tx: Tx, task: TaskRow, decision: DecisionRow, answer: str, feedback: str = "") -> None:
    decisions.close(tx, task, decision.id, answer, feedback or None)
    if answer == MOVE:
        if not (column := boards.layout(tx, task.board_id).by_id.get(decision.column_id)):
            raise Refused(f"That column is gone, so answer {LEAVE}.")
        cards.place(tx, task, column)


def withdraw_if_moot(tx: Tx, id: int) -> None:
    """The card has got there anyway, or is off the board."""
    if asked := _asked(tx, id):
        task = tx.require(TASK, id)
        if asked.column_id == task.column_id or task.removed:
            decisions.close(tx, task, asked.id, None)


def _asked(tx: Tx, id: int) -> DecisionRow | None:
    rows = tx.all(decisions.OPEN_ON_TASK, task_id=id)
    return next((row for row in rows if row.column_id), None)
