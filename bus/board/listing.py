"""List the cards of one board, or of all boards with their columns merged by role."""

from dataclasses import dataclass, field

from sqlalchemy import func, select

import bus.core.boards
from bus.base.operation import Who, operation
from bus.base.states import Role, Stage
from bus.board import card_views, searching
from bus.board.card_views import Card
from bus.core import access, lookup, unmerged
from bus.core.unmerged import UnmergedWork
from bus.store.models import BOARD, CHECKOUT, TASK, BoardRow, ColumnRow
from bus.store.rows import only
from bus.store.sql import arg, limited
from bus.store.transaction import Tx

EVERY_BOARD = "*"
MAX_PAGE_SIZE = 10_000
DONE_COUNT_LIMIT = 1000  # Done can hold millions, so its count stops this far past the page
SEARCH_COUNT_LIMIT = 50  # and so does a search's, as it reads each match


@dataclass(frozen=True, slots=True)
class ColumnView:
    id: int | None  # none when it merges several
    key: str  # its role, or else its name: what `move` and `column` take on any board
    name: str
    role: Role | None
    stage: Stage | None  # the stage that runs in this column
    persona: str | None  # the persona of that stage
    count: int
    count_is_exact: bool
    tasks: list[Card]


@dataclass(frozen=True, slots=True)
class BoardView:
    name: str | None  # none for all projects together
    path: str | None
    workflow: str
    columns: list[ColumnView]
    # Up to 20, each on a card that is in Done or removed.
    unmerged: list[UnmergedWork] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Project:
    name: str
    path: str | None
    workflow: str


_STAGE_IN = {Role.REFINE: Stage.REFINE, Role.DOING: Stage.DEVELOP, Role.REVIEW: Stage.VALIDATE}
_UNMERGED = unmerged.ALL.order_by(CHECKOUT.c.id.desc())
_VISIBLE = (bus.core.boards.SHOWN_IN_COLUMN, TASK.c.position < arg("before"))
_ALLOWED = (*_VISIBLE, access.on_board())
_FILTERS = {"all": _VISIBLE, "allowed": _ALLOWED, "of bot": (*_ALLOWED, searching.HAS_BOT)}
# Variants of each query, as the count of all cards needs to read only the index.
_PAGE, _PLACES, _COUNT = {}, {}, {}
for _kind, _where in _FILTERS.items():
    _PAGE[_kind] = limited(TASK.select().where(*_where).order_by(TASK.c.position, TASK.c.id.desc()))
    _PLACES[_kind] = only(_PAGE[_kind], "id", "position")
    _COUNT[_kind] = select(func.count()).select_from(
        limited(select(TASK.c.id).where(*_where)).subquery()
    )


@operation(who=Who.LOCAL)
def boards(tx: Tx) -> list[Project]:
    """List the projects that have a board."""
    return [Project(row.name, row.path, row.workflow) for row in tx.all(bus.core.boards.ALL)]


@operation(who=Who.LOCAL)
def board(
    tx: Tx,
    board: str | None = None,
    search: str = "",
    bot: str | None = None,
    column: str | None = None,
    limit: int = 50,
    offset: int = 0,
) -> BoardView:
    """Show a page of cards for each column, or only for `column`. The board "*" merges all."""
    limit, offset = max(0, min(limit, MAX_PAGE_SIZE)), max(0, min(offset, 10**9))
    everywhere = board == EVERY_BOARD or (
        not board and tx.actor.person and not bus.core.boards.current_project(tx)
    )
    found = tx.all(bus.core.boards.ALL) if everywhere else [resolve_board(tx, board)]
    if not (rows := [row for row in found if row]):
        names = bus.core.boards.LAYOUTS["simple"].items()
        empty = [
            ColumnView(
                id=None,
                key=role,
                name=name,
                role=role,
                stage=None,
                persona=None,
                count=0,
                count_is_exact=True,
                tasks=[],
            )
            for role, name in names
        ]
        return BoardView(None, tx.actor.project, "simple", empty)
    bot = (bot or "").lower().removeprefix("@")[:64]
    words = searching.Search(tx, search, bot) if search.strip() else None
    columns = [
        _column_view(tx, members, words, bot, limit, offset)
        for key, members in _merge_columns(tx, rows).items()
        if column is None or column.casefold() in (key.casefold(), members[0].name.casefold())
    ]
    hidden = [] if column or words or bot else _out_of_sight(tx, {row.id for row in rows})
    if everywhere and (len(rows) > 1 or board):
        return BoardView(None, None, "simple", columns, hidden)
    return BoardView(rows[0].name, rows[0].path, rows[0].workflow, columns, hidden)


def resolve_board(tx: Tx, name: str | None) -> BoardRow | None:
    """Return the board named, or else that of the caller's card, or else of its project."""
    own = None if name else lookup.own_task(tx)
    return tx.get(BOARD, own.board_id) if own else bus.core.boards.find(tx, name)


def _out_of_sight(tx: Tx, board_ids: set[int]) -> list[UnmergedWork]:
    """Return the unmerged work that no open card on these boards shows."""
    found = []
    for task in unmerged.readable(tx, tx.all(_UNMERGED)):
        top = tx.get(TASK, task.root_id) or task
        is_closed = task.removed or top.removed or bus.core.boards.role_of(tx, top) == Role.DONE
        if is_closed and top.board_id in board_ids:
            found.append(task)
    return [unmerged.view(tx, task) for task in found[: card_views.CHILDREN_SHOWN]]


def _merge_columns(tx: Tx, rows: list[BoardRow]) -> dict[str, list[ColumnRow]]:
    """Group columns by role or name. A new group goes after the one it follows on its board."""
    order: list[str] = []
    groups: dict[str, list[ColumnRow]] = {}
    for row in sorted(rows, key=lambda row: row.workflow != "staged"):
        place = 0
        for column in bus.core.boards.layout(tx, row.id).columns:
            key = column.role or column.name.casefold()
            if key not in groups:
                order.insert(place, key)
            groups.setdefault(key, []).append(column)
            place = order.index(key) + 1
    return {key: groups[key] for key in order}


def _column_view(
    tx: Tx,
    members: list[ColumnRow],
    search: searching.Search | None,
    bot: str,
    limit: int,
    offset: int,
) -> ColumnView:
    first = members[0]
    role = Role(first.role) if first.role else None
    count_limit = offset + limit + DONE_COUNT_LIMIT if role is Role.DONE else 2**31 - 1
    if search:
        count_limit = offset + limit + SEARCH_COUNT_LIMIT
    rows, counts = [], []
    matches: dict[int, searching.Match] = {}
    kind = "of bot" if bot else "all" if access.scope(tx) == access.EVERYTHING else "allowed"
    for column in members:
        days = bus.core.boards.layout(tx, column.board_id).settings.done_visible_days
        before = -(tx.now - days * 86400) if role is Role.DONE and days else 0
        where = access.board_arguments(tx) | {"column": column.id, "before": before, "bot": bot}
        if search:
            found = search.matches(column, _PLACES[kind], count_limit, where)
            counts.append(len(found))
            rows += [match.task for match in found]
            matches |= {match.task.id: match for match in found}
        elif bot:  # one pass gives both the count and the page
            places = tx.all(_PLACES[kind], limit=count_limit, **where)
            counts.append(len(places))
            rows += places[: offset + limit]
        else:
            counts.append(tx.value(_COUNT[kind], limit=count_limit, **where))
            rows += tx.all(_PAGE[kind], limit=offset + limit, **where) if counts[-1] else []
    page = sorted(rows, key=lambda row: (row.position, -row.id))[offset : offset + limit]
    cards = card_views.cards(tx, [tx.require(TASK, r.id) for r in page] if search or bot else page)
    for row, card in zip(page, cards, strict=True):
        if search and (excerpt := search.excerpt(matches[row.id])):
            card.excerpt, card.marks = excerpt
    unmerged = len(members) == 1
    settings = bus.core.boards.layout(tx, first.board_id).settings
    stage = _STAGE_IN.get(role) if role and unmerged and settings.workflow == "staged" else None
    name = first.name
    if role and any(column.name != name for column in members):
        name = bus.core.boards.LAYOUTS["simple"].get(role, name)
    return ColumnView(
        id=first.id if unmerged else None,
        key=role or first.name,
        name=name,
        role=role,
        stage=stage,
        persona=settings.stage(stage).persona if stage else None,
        count=sum(counts),
        count_is_exact=max(counts) < count_limit,
        tasks=cards,
    )
