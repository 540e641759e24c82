"""Ask a person to confirm a move that was made by editing a card's file."""

from bus.base.states import Role
from bus.board import cards
from bus.core import boards, decisions
from bus.errors import Refused
from bus.store.models import TASK, ColumnRow, DecisionRow, TaskRow
from bus.store.transaction import Tx

MOVE, LEAVE = "Move", "Leave"


def column_for(tx: Tx, board_id: int, role: Role | None) -> ColumnRow:
    """Return the column for a role, or else Backlog: a simple board lacks some roles."""
    layout = boards.layout(tx, board_id)
    return layout.by_role.get(role or "") or layout.by_role.get(Role.TODO) or layout.columns[0]


def ask(tx: Tx, id: int, role: Role | None, why: str) -> None:
    """Ask a person to confirm a move, replacing any earlier request. Work on the card goes on."""
    task = tx.require(TASK, id)
    column = column_for(tx, task.board_id, role)
    earlier = _open_request(tx, id)
    if column.id == task.column_id or (earlier and earlier.column_id == column.id):
        return
    if earlier:
        decisions.close(tx, task, earlier.id, None)
    text = f"Its file asks for {column.name}. {why}.\nMove it there?"
    decisions.open(tx, task, "gate", text, [MOVE, LEAVE], column_id=column.id)


def decide(tx: Tx, task: TaskRow, decision: DecisionRow, answer: str, feedback: str = "") -> None:
    decisions.close(tx, task, decision.id, answer, feedback or None)
    if answer == MOVE:
        if not (column := boards.layout(tx, task.board_id).by_id.get(decision.column_id or 0)):
            raise Refused(f"That column is gone, so answer {LEAVE}.")
        cards.place(tx, task, column)


def withdraw_if_moot(tx: Tx, id: int) -> None:
    """Withdraw the request if the card has reached that column anyway, or is off the board."""
    if asked := _open_request(tx, id):
        task = tx.require(TASK, id)
        if asked.column_id == task.column_id or task.removed:
            decisions.close(tx, task, asked.id, None)


def _open_request(tx: Tx, id: int) -> DecisionRow | None:
    rows = tx.all(decisions.OPEN_ON_TASK, task_id=id)
    return next((row for row in rows if row.column_id), None)
