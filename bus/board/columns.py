"""Operations on a board's columns: list, add, rename, move and delete."""

from dataclasses import dataclass

from bus.base.operation import Who, operation
from bus.base.states import EventKind, Role
from bus.base.text import one_line
from bus.board import listing
from bus.core import boards, events
from bus.errors import Invalid, Refused
from bus.staged import transitions
from bus.store.models import COLUMN, TASK, ColumnRow
from bus.store.sql import arg
from bus.store.transaction import Tx

MAX_COLUMNS = 30
MAX_NAME_LENGTH = 40

_MOVE_CARDS = (
    TASK.update()
    .where(TASK.c.column_id == arg("old"))
    .values(column_id=arg("new"), finished_itself=False)
)
_STAGED_IN = TASK.select().where(TASK.c.column_id == arg("column"), TASK.c.staged)


@dataclass(frozen=True, slots=True)
class Column:
    id: int | None  # none until the board is first used
    name: str
    role: Role | None


@operation(who=Who.LOCAL)
def columns(tx: Tx, board: str | None = None) -> list[Column]:
    """List a board's columns, in order."""
    if row := listing.resolve_board(tx, board):
        return [*map(_view, boards.layout(tx, row.id).columns)]
    return [Column(None, name, role) for role, name in boards.LAYOUTS["simple"].items()]


@operation(writes=True, who=Who.PERSON, team=True)
def add_column(
    tx: Tx,
    name: str,
    board: str | None = None,
    position: int | None = None,
    role: Role | None = None,
) -> list[Column]:
    """Add a column at `position`, counting from 1, or else where its role goes, or before Done.

    `role` restores a role that the board lost when a column was deleted, and so does that column's
    original name. If a column without a role has the name already, it gets the role.
    """
    board_id = boards.ensure(tx, board).id
    layout = boards.layout(tx, board_id)
    key = one_line(name, MAX_NAME_LENGTH + 1).casefold()
    lost = lost_roles(layout).items()
    role = role or next((one for one, usual in lost if key in (one, usual.casefold())), None)
    if role in layout.by_role:
        raise Refused(f"{layout.by_role[role].name} has the role {role} already.")
    if role and role not in boards.LAYOUTS[layout.settings.workflow]:
        raise Invalid(f"The role {role} is for staged boards.")
    same = next((one for one in layout.columns if one.name.casefold() == key), None)
    if role and same and not same.role:
        tx.update(COLUMN, same.id, role=str(role))
        return _reload(tx, board_id)
    if len(layout.columns) >= MAX_COLUMNS:
        raise Refused(f"A board has at most {MAX_COLUMNS} columns.")
    name = _checked_name(layout, name)
    id = tx.insert(COLUMN, board_id=board_id, name=name, role=role and str(role), position=0)
    order = [column.id for column in layout.columns]
    position = _usual_position(layout, role) if position is None else position
    return _insert_at(tx, board_id, order, id, position)


@operation(writes=True, who=Who.PERSON, team=True)
def rename_column(tx: Tx, column: int | str, name: str, board: str | None = None) -> list[Column]:
    """Rename a column, keeping its role."""
    layout, row = _find(tx, board, column)
    tx.update(COLUMN, row.id, name=_checked_name(layout, name, row))
    return _reload(tx, row.board_id)


@operation(writes=True, who=Who.PERSON, team=True)
def move_column(tx: Tx, column: int | str, position: int, board: str | None = None) -> list[Column]:
    """Move a column to a position, counting from 1."""
    layout, row = _find(tx, board, column)
    others = [other.id for other in layout.columns if other.id != row.id]
    return _insert_at(tx, row.board_id, others, row.id, position)


@operation(writes=True, who=Who.PERSON, team=True)
def delete_column(tx: Tx, column: int | str, board: str | None = None) -> list[Column]:
    """Delete a column, moving its cards to the first column."""
    layout, row = _find(tx, board, column)
    others = [other for other in layout.columns if other.id != row.id]
    if not others:
        raise Refused("A board needs one column at least.")
    if row.role and layout.settings.workflow == "staged":
        raise Refused(f"{row.name} is a stage of this board's workflow, so it has to stay.")
    staged = tx.all(_STAGED_IN, column=row.id)
    if others[0].role == Role.DONE and boards.count_cards(tx, row):
        raise Refused(f"Its cards would go to {others[0].name}. Put another column first.")
    tx.run(_MOVE_CARDS, old=row.id, new=others[0].id)
    tx.delete(COLUMN, row.id)
    remaining = _reload(tx, row.board_id)
    for task in staged:
        transitions.stop_at_gate(tx, tx.require(TASK, task.id), auto=False)
    return remaining


def lost_roles(layout: boards.Layout) -> dict[Role, str]:
    """Return the roles that a board has no column for, each with its usual name."""
    usual = boards.LAYOUTS[layout.settings.workflow]
    return {role: name for role, name in usual.items() if role not in layout.by_role}


def _usual_position(layout: boards.Layout, role: Role | None) -> int:
    if not role:
        return len(layout.columns) + (layout.columns[-1].role != Role.DONE)
    later = list(Role)[list(Role).index(role) :]
    places = (place for place, one in enumerate(layout.columns, 1) if one.role in later)
    return next(places, len(layout.columns) + 1)


def _find(tx: Tx, board: str | None, column: int | str) -> tuple[boards.Layout, ColumnRow]:
    layout = boards.layout(tx, boards.ensure(tx, board).id)
    return layout, layout.find(column)


def _checked_name(layout: boards.Layout, text: str, renamed: ColumnRow | None = None) -> str:
    name = one_line(text, MAX_NAME_LENGTH + 1)
    if len(name) > MAX_NAME_LENGTH:
        raise Invalid(f"A column's name takes at most {MAX_NAME_LENGTH} characters.")
    if not name or name.isdigit():
        raise Invalid("A column needs a name, and one that cannot be taken for an id.")
    for column in layout.columns:
        if column != renamed and name.casefold() in (column.name.casefold(), column.role):
            raise Refused(f"{name!r} already means the column {column.name}.")
    return name


def _insert_at(tx: Tx, board_id: int, others: list[int], id: int, position: int) -> list[Column]:
    if not 1 <= position <= len(others) + 1:
        raise Invalid(f"The position is from 1 to {len(others) + 1}.")
    others.insert(position - 1, id)
    for index, column_id in enumerate(others):
        tx.update(COLUMN, column_id, position=index)
    return _reload(tx, board_id)


def _reload(tx: Tx, board_id: int) -> list[Column]:
    del tx.cache["layout", board_id]
    layout = boards.layout(tx, board_id)
    events.emit(tx, EventKind.COLUMNS, detail=layout.name)
    return [*map(_view, layout.columns)]


def _view(row: ColumnRow) -> Column:
    return Column(row.id, row.name, Role(row.role) if row.role else None)
