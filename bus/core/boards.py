"""Find and create boards, keep them in step with bus.toml, and look up their columns."""

import re
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, cast

from sqlalchemy import func, select

from bus.base import git
from bus.base.operation import reading
from bus.base.states import Kind, Role
from bus.core import access, hosts, workflows
from bus.errors import Forbidden, NotFound, suggest
from bus.settings.boards import BoardSettings
from bus.store.models import BOARD, COLUMN, TASK, BoardRow, ColumnRow, TaskRow
from bus.store.rows import Query
from bus.store.sql import arg
from bus.store.transaction import Tx

DEFAULT = "default"  # for work that belongs to no project
LAYOUTS = {
    "simple": {
        Role.TODO: "Backlog",
        Role.DOING: "In progress",
        Role.REVIEW: "Needs review",
        Role.DONE: "Done",
    },
    "staged": {
        Role.TODO: "Backlog",
        Role.REFINE: "Refine",
        Role.SCOPED: "Scoped",
        Role.APPROVED: "Approved",
        Role.DOING: "In progress",
        Role.REVIEW: "Validation",
        Role.DONE: "Done",
    },
}

ALL = BOARD.select().order_by(BOARD.c.name)
SHOWN_IN_COLUMN = (TASK.c.column_id == arg("column")) & TASK.c.root_id.is_(None) & ~TASK.c.removed
_CARD_COUNT = select(func.count()).where(SHOWN_IN_COLUMN)
_BY_NAME = BOARD.select().where(BOARD.c.name == arg("name"))
_BY_PATH = BOARD.select().where(BOARD.c.path == arg("path"))
_CARDS = TASK.select().where(TASK.c.board_id == arg("board_id"), TASK.c.kind == Kind.CARD)
# The join saves each send a statement. Its rows serve as `ColumnRow`s, which no NamedTuple can.
_LAYOUT = cast(
    "Query[_ColumnAndBoard]",
    select(COLUMN, BOARD.c.name.label("board"), BOARD.c.workflow)
    .join(BOARD, BOARD.c.id == COLUMN.c.board_id)
    .where(COLUMN.c.board_id == arg("board_id")),
)

if TYPE_CHECKING:

    class _ColumnAndBoard(ColumnRow):
        board: str
        workflow: str


class Layout:
    """One board's columns, in order, and its settings.

    The board's row decides whether it is staged. Only `apply_settings` changes that, converting the
    cards too, so a staged board that is removed from bus.toml stays staged.
    """

    def __init__(self, tx: Tx, board_id: int) -> None:
        rows = tx.all(_LAYOUT, board_id=board_id)
        self.columns: list[ColumnRow] = sorted(rows, key=lambda row: row.position)
        self.name = rows[0].board
        self.settings = tx.settings.board_named(self.name)
        if self.settings.workflow != (workflow := rows[0].workflow):
            self.settings = self.settings.model_copy(update={"workflow": workflow})
        self.by_id = {column.id: column for column in self.columns}
        self.by_role = {column.role: column for column in self.columns if column.role}

    def find(self, ref: int | str) -> ColumnRow:
        """Return the column with that name, role or id."""
        text = " ".join(str(ref).split()).casefold()
        for key in ("name", "role", "id"):
            for column in self.columns:
                if str(getattr(column, key) or "").casefold() == text:
                    return column
        names = [*(column.name.lower() for column in self.columns), *self.by_role]
        raise NotFound(f"{self.name} has no column {str(ref)[:80]!r}. {suggest(text, set(names))}")


def layout(tx: Tx, board_id: int) -> Layout:
    if not (found := tx.cache.get(("layout", board_id))):
        found = tx.cache["layout", board_id] = Layout(tx, board_id)
    return found


def role_of(tx: Tx, task: TaskRow) -> Role | None:
    role = layout(tx, task.board_id).by_id[task.column_id].role
    return Role(role) if role else None


def count_cards(tx: Tx, column: ColumnRow) -> int:
    return int(tx.value(_CARD_COUNT, column=column.id))


def stage_column(tx: Tx, board_id: int, role: Role) -> ColumnRow:
    """Return a staged board's column for a role, restoring it if an earlier version deleted it."""
    if role not in layout(tx, board_id).by_role:
        _arrange_columns(tx, board_id, "staged", was="staged")
    return layout(tx, board_id).by_role[role]


def find(tx: Tx, name: str | None) -> BoardRow | None:
    """Return the board with that name or path, or the caller's project's. None if not yet made."""
    if path := _project_path(tx, name):
        return tx.one(_BY_PATH, path=path)
    board_name = (name or DEFAULT).strip().lower()
    found = tx.one(_BY_NAME, name=board_name)
    if not found and board_name != DEFAULT and board_name not in tx.settings.boards:
        known = {DEFAULT, *(board.name for board in tx.all(ALL) if access.is_unconfined(tx))}
        raise NotFound(f"There is no board {board_name[:80]!r}. {suggest(board_name, known)}")
    return found


def ensure(tx: Tx, name: str | None) -> BoardRow:
    """Like `find`, but create the board on first use."""
    if not (board := tx.cache.get(("board", name))):
        if tx.settings.boards and not match_settings(tx):
            apply_settings(tx)
        board = find(tx, name)
        if not board and (path := _project_path(tx, name)):
            board = create(tx, Path(path).name, path)
        board = tx.cache["board", name] = board or _insert(tx, DEFAULT, None, "simple")
    return board


def create(tx: Tx, title: str, path: str | None = None) -> BoardRow:
    """Create a simple board, with a free name based on `title`."""
    stem = re.sub(r"[^\w.-]+", "-", title.lower()).strip("-.")[:56] or "project"
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    taken = {DEFAULT, *tx.settings.boards, *(board.name for board in tx.all(ALL))}
    return _insert(tx, next(name for name in names if name not in taken), path, "simple")


@reading
def match_settings(tx: Tx) -> bool:
    return all(
        (row := tx.one(_BY_NAME, name=name))
        and row.workflow == wanted.workflow
        and (not hosts.is_single_host(tx) or row.path == _path_of(tx, wanted, row))
        for name, wanted in tx.settings.boards.items()
    )


def apply_settings(tx: Tx) -> None:
    """Create or update each board in bus.toml. A known project keeps its cards."""
    for name, wanted in tx.settings.boards.items():
        named = tx.one(_BY_NAME, name=name)
        path = _path_of(tx, wanted, named)
        at_path = tx.one(_BY_PATH, path=path)
        if at_path and (named or at_path.name in tx.settings.boards) and at_path.name != name:
            tx.update(BOARD, at_path.id, path=None)
            at_path = None
        if not (row := named or at_path):
            _insert(tx, name, path, wanted.workflow)
            continue
        tx.update(BOARD, row.id, name=name, path=path, workflow=wanted.workflow)
        tx.cache.pop(("layout", row.id), None)
        if row.workflow != wanted.workflow:
            _arrange_columns(tx, row.id, wanted.workflow, was=row.workflow)
            for task in tx.all(_CARDS, board_id=row.id):
                task = workflows.of(task).halt(tx, task, "Its board changed its workflow")
                workflows.BY_NAME[wanted.workflow].take_over(tx, task)
    workflows.settings_changed(tx)


def current_project(tx: Tx) -> str | None:
    """Return the caller's project folder: the innermost board path in bus.toml, or its git root."""
    folder, project = tx.actor.folder, tx.actor.project
    if not folder or not tx.settings.boards:
        return project
    paths = [Path(row.path) for row in tx.all(ALL) if row.path and row.name in tx.settings.boards]
    enclosing = [path for path in paths if Path(folder).is_relative_to(path)]
    in_project = [path for path in enclosing if path.is_relative_to(project or "/")]
    if not in_project and project and paths and git.work_tree(folder) != project:
        here = git.subfolder(Path(folder))  # a linked worktree shares the boards of the others
        related = (path for path in paths if git.same_repository(path, folder))
        in_project = [path for path in related if here.is_relative_to(git.subfolder(path))]
    return str(max(in_project)) if in_project else project


def _project_path(tx: Tx, name: str | None) -> str | None:
    if not name:
        return current_project(tx)
    if not name.startswith("/"):
        return None
    if not access.is_unconfined(tx):
        raise Forbidden("A bot's token cannot name a folder to work in.")
    access.refuse_teammate(tx.actor, "name a folder on the server")
    return git.project_root(name) or name


def _path_of(tx: Tx, wanted: BoardSettings, row: BoardRow | None) -> str | None:
    if not wanted.path:
        return row.path if row else None
    return str((tx.home.path / wanted.path).resolve())


def _insert(tx: Tx, name: str, path: str | None, workflow: str) -> BoardRow:
    board_id = tx.insert(BOARD, name=name, path=path, workflow=workflow)
    _arrange_columns(tx, board_id, workflow, was=workflow)
    return tx.require(BOARD, board_id)


def _arrange_columns(tx: Tx, board_id: int, workflow: str, was: str) -> None:
    """Add or reorder the workflow's columns. Other columns lose their roles and go last."""
    names = LAYOUTS[workflow]
    present = tx.all(_LAYOUT, board_id=board_id)
    others = [column for column in present if column.role not in names]
    for position, (role, name) in enumerate(names.items()):
        column = next((column for column in present if column.role == role), None)
        if column:
            renamed = column.name != LAYOUTS[was].get(role)
            tx.update(COLUMN, column.id, position=position, name=column.name if renamed else name)
        elif column := next((one for one in others if one.name.lower() == name.lower()), None):
            others.remove(column)  # it lost its role in an earlier change, and still has its cards
            tx.update(COLUMN, column.id, position=position, role=role)
        else:
            tx.append(COLUMN, board_id=board_id, name=name, role=role, position=position)
    for column in others:
        tx.update(COLUMN, column.id, role=None, position=len(names) + column.position)
    tx.cache.pop(("layout", board_id), None)
