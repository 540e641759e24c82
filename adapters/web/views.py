"""The values for each page's template, read in one transaction."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import islice
from math import ceil
from typing import Any

from adapters.web import conversation
from adapters.web.templating import HUES
from bus.admin.needs import needs_you
from bus.admin.status import status
from bus.base.operation import reading
from bus.board import attempts, cards, columns, effects, listing, searching, traces, versions
from bus.board.listing import ColumnView
from bus.core import access, boards, card_files, feed, lookup, tokens
from bus.errors import NotFound
from bus.integrations import task_files
from bus.store.models import CHECKOUT, MERGE
from bus.store.transaction import Tx
from bus.work import messages, schedules

PAGE_SIZE = 50
STEPS_SHOWN = 200


@dataclass(frozen=True, slots=True)
class ColumnPage:
    """One page of a column's cards."""

    column: ColumnView
    number: int = 1
    above: str | None = None  # the previous page's last card; a drop at the top goes below it

    @property
    def first(self) -> int:
        return (self.number - 1) * PAGE_SIZE + 1

    @property
    def last(self) -> int:
        return self.first + len(self.column.tasks) - 1


@reading
def board_page(tx: Tx, query: Mapping[str, str]) -> dict[str, Any]:
    projects = listing.boards(tx)
    project = next((one for one in projects if one.name == query.get("board", "").lower()), None)
    ids = {row.name: row.id for row in tx.all(boards.ALL)}
    missing = []
    if query.get("board") and not project:
        missing.append(f"There is no project {query['board'][:80]!r}, so all are shown.")
    card = None
    try:
        card = cards.show(tx, query["card"]) if query.get("card") else None
    except NotFound as error:
        missing.append(str(error))
    search, bot = query.get("q", ""), query.get("bot", "")
    filters = (project.name if project else listing.EVERY_BOARD), search, bot
    pages = [
        _paginate(tx, filters, column, query.get(f"page.{column.key}", ""))
        for column in listing.board(tx, *filters, limit=PAGE_SIZE).columns
    ]
    shown = [task for page in pages for task in page.column.tasks]
    turns = conversation.turns(card) if card else []
    show_all = card and query.get("whole") == card.id
    earlier = 0 if show_all else max(0, len(turns) - conversation.SHOWN)
    peers = [peer.name for peer in messages.peers(tx)]
    return {
        "report": status(tx),
        "query": query,
        "missing": missing,
        "projects": projects,
        "project": project,
        "oldest_project": min(ids, key=ids.__getitem__, default=None),
        "lost_roles": columns.lost_roles(boards.layout(tx, ids[project.name])) if project else {},
        "hues": hues(tx),
        "search": search,
        "bot": bot,
        "bots": sorted({*peers, *searching.bot_names(tx), bot} - {""}),
        "peers": peers,
        "pages": pages,
        "layouts": {
            name: columns.columns(tx, name) for name in {one.board for one in (*shown, card) if one}
        },
        "with_files": {one.id for one in shown if card_files.has_any(tx, int(one.id[1:]))},
        "card": card,
        "activity": feed.activity(tx, card.id) if card else [],
        "attempts": attempts.of(tx, card.id) if card and card.children else [],
        **(_versions(tx, card.id, listed=query.get("versions") == card.id) if card else {}),
        **(_changes(tx, card.id) if card else {}),
        **(_effects(tx, card.id) if card else {}),
        **(_timeline(tx, card.id) if card and query.get("tab") == "timeline" else {}),
        "plannotator": tx.settings.plannotator.enabled and not tx.actor.teammate,
        "turns": turns[earlier:],
        "earlier": earlier,
    }


@reading
def status_page(tx: Tx) -> dict[str, Any]:
    dead = needs_you(tx, PAGE_SIZE, ["dead letter"]).items
    return {"report": status(tx), "dead": dead, "schedules": schedules.schedules(tx)}


@reading
def people_page(tx: Tx) -> dict[str, Any]:
    access.refuse_teammate(tx.actor, "manage tokens")
    public = tx.settings.web.public_url
    address = public and f"{public.rstrip('/')}/"
    return {"report": status(tx), "tokens": tokens.tokens(tx), "address": address}


def hues(tx: Tx) -> dict[str, str]:
    """Return each project's colour, which no later project changes."""
    return {row.name: f"hue-{(row.id - 1) % HUES}" for row in tx.all(boards.ALL)}


def _versions(tx: Tx, id: str, *, listed: bool) -> dict[str, Any]:
    count = versions.count(tx, id)
    return {
        "version_count": count,
        "clashes": versions.versions(tx, id, clashed=True) if count else [],
        "versions": versions.versions(tx, id) if listed else [],
    }


def _timeline(tx: Tx, id: str) -> dict[str, Any]:
    if not (trace := traces.of_card(tx, lookup.task(tx, id))):
        return {}
    steps = (
        one for top in ([trace] if trace.to_bot else trace.children) for one in traces.walk(top)
    )
    return {"trace": trace, "steps": [*islice(steps, STEPS_SHOWN)]}


def _effects(tx: Tx, id: str) -> dict[str, Any]:
    task = lookup.task(tx, id)
    return {
        "reply_effect": effects.of_reply(tx, task),
        "removal": effects.of_removal(tx, task),
        "file_problem": task_files.problem(tx, task),
    }


def _changes(tx: Tx, id: str) -> dict[str, Any]:
    """Return a card's checkout, and the earlier points that its changes can be shown since."""
    row = tx.get(CHECKOUT, lookup.task(tx, id).id)
    merge = row and tx.get(MERGE, row.id)
    points = {"review": row and row.reviewed, "merge": merge and merge.fixes}
    return {"checkout": row, "since_choices": [name for name, known in points.items() if known]}


def _paginate(tx: Tx, filters: tuple[str, str, str], column: ColumnView, asked: str) -> ColumnPage:
    number = int(asked) if asked.isdecimal() and len(asked) < 8 else 1
    if column.count_is_exact:
        number = min(number, ceil(column.count / PAGE_SIZE))
    if number < 2:
        return ColumnPage(column)
    offset = (number - 1) * PAGE_SIZE - 1
    found = listing.board(tx, *filters, column.key, PAGE_SIZE + 1, offset).columns
    later = next(one for one in found if one.key == column.key)
    if len(later.tasks) < 2:
        return ColumnPage(column)
    return ColumnPage(replace(later, tasks=later.tasks[1:]), number, later.tasks[0].id)
