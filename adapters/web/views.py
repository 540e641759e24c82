"""What each page shows, read in one transaction."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from adapters.web import conversation
from adapters.web.templating import HUES
from bus.admin.status import status
from bus.base.operation import reading
from bus.base.states import Progress
from bus.board import cards, columns, listing, versions
from bus.board.listing import ColumnView
from bus.core import deliveries
from bus.errors import NotFound
from bus.store.transaction import Tx
from bus.work import messages

PAGE = 50


@dataclass(frozen=True, slots=True)
class Page:
    """The part of a column that is on show."""

    column: ColumnView
    number: int = 1
    above: str | None = None  # the last card of the page before, which a drop at the top goes under

    @property
    def first(self) -> int:
        return (self.number - 1) * PAGE + 1

    @property
    def last(self) -> int:
        return self.first + len(self.column.tasks) - 1


@reading
def board_page(tx: Tx, query: Mapping[str, str]) -> dict[str, Any]:
    projects = listing.boards(tx)
    project = next((one for one in projects if one.name == query.get("board", "").lower()), None)
    missing = []
    if query.get("board") and not project:
        missing.append(f"There is no project {query['board'][:80]!r}, so all are shown.")
    card = None
    try:
        card = cards.show(tx, query["card"]) if query.get("card") else None
    except NotFound as error:
        missing.append(str(error))
    search, bot = query.get("q", ""), query.get("bot", "")
    where = (project.name if project else listing.EVERY_BOARD), search, bot
    pages = [
        _page(tx, where, column, query.get(f"page.{column.key}", ""))
        for column in listing.board(tx, *where, limit=PAGE).columns
    ]
    faces = [face for page in pages for face in page.column.tasks]
    turns = conversation.turns(card) if card else []
    whole = card and query.get("whole") == card.id
    earlier = 0 if whole else max(0, len(turns) - conversation.SHOWN)
    peers = [peer.name for peer in messages.peers(tx)]
    return {
        "report": status(tx),
        "query": query,
        "missing": missing,
        "projects": projects,
        "project": project,
        "hues": {one.name: f"hue-{index % HUES}" for index, one in enumerate(projects)},
        "search": search,
        "bot": bot,
        "bots": sorted(
            {*peers, *filter(None, [bot, *(face.assignee or face.source for face in faces)])}
        ),
        "peers": peers,
        "pages": pages,
        "layouts": {
            name: columns.columns(tx, name)
            for name in {face.board for face in (*faces, card) if face}
        },
        "card": card,
        **(_versions(tx, card.id, listed=query.get("versions") == card.id) if card else {}),
        "plannotator": tx.settings.plannotator.enabled,
        "turns": turns[earlier:],
        "earlier": earlier,
    }


@reading
def status_page(tx: Tx) -> dict[str, Any]:
    dead = [one for one in deliveries.deliveries(tx) if one.status is Progress.DEAD]
    return {"report": status(tx), "dead": dead}


def _versions(tx: Tx, id: str, *, listed: bool) -> dict[str, Any]:
    count = versions.count(tx, id)
    return {
        "version_count": count,
        "clashes": versions.versions(tx, id, clashed=True) if count else [],
        "versions": versions.versions(tx, id) if listed else [],
    }


def _page(tx: Tx, where: tuple[str, str, str], column: ColumnView, asked: str) -> Page:
    number = int(asked) if asked.isdecimal() and len(asked) < 8 else 1
    if column.count_is_exact:
        number = min(number, -(-column.count // PAGE))
    if number < 2:
        return Page(column)
    offset = (number - 1) * PAGE - 1
    found = listing.board(tx, *where, column.key, PAGE + 1, offset).columns
    later = next(one for one in found if one.key == column.key)
    if len(later.tasks) < 2:
        return Page(column)
    return Page(replace(later, tasks=later.tasks[1:]), number, later.tasks[0].id)
