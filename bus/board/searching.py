"""The board's filters. A card matches if it, one of its messages or one of its subtasks does."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, exists, or_, select

from bus.base import words
from bus.base.states import Kind
from bus.base.words import Excerpt, Query
from bus.core import access, bots, lookup
from bus.search import documents, index, terms
from bus.search.documents import CHUNK, Document, Key
from bus.store import fulltext
from bus.store.models import BOARD, SEARCH_ENTRY, TASK, THREAD, ColumnRow, TaskRow
from bus.store.rows import Query as Rows
from bus.store.rows import only
from bus.store.sql import arg, in_list
from bus.store.transaction import Tx

MANY = 4000  # candidates; with more, it is quicker to go down each column until its page is full

_Keys = dict[int, list[Key]]  # by top-level card

_child = TASK.alias("child")
_SOURCES = select(THREAD.c.source).where(THREAD.c.source.is_not(None)).distinct()
_PLACE = only(TASK.select(), "id", "root_id", "column_id", "position", "removed")
_PLACES = _PLACE.where(in_list(TASK.c.id, "ids"), access.on_board())
_CHILDREN = _PLACE.where(
    in_list(TASK.c.root_id, "ids"), TASK.c.root_id.is_not(None), access.on_board()
)
_ENTRIES = SEARCH_ENTRY.select().where(in_list(SEARCH_ENTRY.c.task_id, "ids"))


def _has_bot(task: Any) -> ColumnElement[bool]:
    """Match the assignee or, for a thread, the program that it lives in."""
    lives_in = exists().where(THREAD.c.id == task.c.id, THREAD.c.source == arg("bot"))
    in_thread = (task.c.kind == Kind.THREAD) & lives_in.correlate_except(THREAD)
    return or_(task.c.assignee == arg("bot"), in_thread)


_CHILD_HAS_BOT = exists().where(
    _child.c.root_id == TASK.c.id, access.in_scope(_child), _has_bot(_child)
)
HAS_BOT = or_(_has_bot(TASK), _CHILD_HAS_BOT)
_PLACES_OF_BOT = _PLACES.where(HAS_BOT)


class Match(NamedTuple):
    task: TaskRow  # with only its `id` and `position`
    document: Document | None = None  # the one that has the words, unless the title does


def bot_names(tx: Tx) -> set[str]:
    """Return the bots that have had work, and the programs that threads live in."""
    return {*(row.name for row in tx.all(bots.ALL)), *tx.values(_SOURCES)}


class Search:
    """What was typed in a board's search box, looked up once for all of its columns."""

    def __init__(self, tx: Tx, typed: str, bot: str) -> None:
        digits = typed.strip().lower().removeprefix("t")
        self._tx, self._bot = tx, bot
        self._by_id = (lookup.number(digits) if lookup.is_message_id(digits) else 0), None
        self._query = words.parse(typed[: words.MAX_QUERY])
        self._access = access.board_arguments(tx)
        self._few: dict[Query, tuple[list[TaskRow], _Keys] | None] = {}

    def matches(
        self, column: ColumnRow, places: Rows[TaskRow], most: int, where: dict[str, Any]
    ) -> list[Match]:
        """Return a column's first matches. `places` is the `limited` query of all of its cards."""
        tx = self._tx
        if not self._query:
            return []
        # A card shows its project's name too.
        if not (query := words.missing(self._query, [tx.require(BOARD, column.board_id).name])):
            return [*map(Match, tx.all(places, limit=most, **where))]
        if query not in self._few:
            self._few[query] = self._look_up(query)
        if few := self._few[query]:
            cards, keys = few
            in_column = (row for row in cards if row.column_id == column.id)
            shown = [row for row in in_column if row.position < where["before"]]
            return [*islice(self._confirmed(query, shown, keys), most)]
        found = (
            self._confirmed(query, cards, self._candidates(query, [row.id for row in cards]))
            for cards in _in_chunks(tx, places, where)
        )
        return [*islice(chain.from_iterable(found), most)]

    def excerpt(self, match: Match) -> Excerpt | None:
        """Return the text around a match, unless it is in the card's title or labels."""
        if not (found := match.document):
            return None
        last = found.last_message or ""
        last += "…" if len(last) == lookup.EXCERPT_SIZE else ""
        excerpt = words.excerpt(self._query, (*found.texts, last))
        return excerpt if excerpt.marks else None

    def _look_up(self, query: Query) -> tuple[list[TaskRow], _Keys] | None:
        """Return the cards that may match, in order, and their candidates. None if there are many."""
        tx = self._tx
        entries = fulltext.entries(tx, terms.needed(query, extras=True), fulltext.NEWEST, MANY)
        recent = [*islice(chain.from_iterable(index.unindexed(tx)), MANY)]
        if MANY in (len(entries), len(recent)):
            return None
        keys = [*(entry[1:] for entry in entries), *self._unindexed(query, recent), self._by_id]
        members = tx.all(_PLACES, ids=str([*{key[0] for key in keys}]), **self._access)
        by_card = _by_card(members, keys)
        places = _PLACES_OF_BOT if self._bot else _PLACES
        cards = tx.all(places, ids=str([*by_card]), bot=self._bot, **self._access)
        shown = (row for row in cards if not row.removed)
        return sorted(shown, key=lambda row: (row.position, -row.id)), by_card

    def _candidates(self, query: Query, card_ids: list[int]) -> _Keys:
        """Return the documents that may match, for each of these cards that has any."""
        tx, needs = self._tx, terms.needed(query, extras=True)
        members = [
            row
            for family in (_PLACES, _CHILDREN)
            for row in tx.all(family, ids=str(card_ids), **self._access)
        ]
        ids = [row.id for row in members]
        entries = tx.all(_ENTRIES, ids=str(ids))
        keys = [(row.task_id, row.message_id) for row in entries if fulltext.meet(row.terms, needs)]
        keys += self._unindexed(query, index.unindexed_among(tx, ids))
        return _by_card(members, [*keys, self._by_id])

    def _unindexed(self, query: Query, task_ids: list[int]) -> list[Key]:
        return [one[:2] for one in documents.outdated(self._tx, task_ids) if _has(query, one)]

    def _confirmed(self, query: Query, cards: list[TaskRow], keys: _Keys) -> Iterator[Match]:
        """Yield the cards of which a candidate does have the words."""
        for card in cards:
            for key in keys.get(card.id, ()):
                if key == self._by_id:
                    yield Match(card)
                    break
                if (found := documents.one(self._tx, *key)) and _has(query, found):
                    in_title = key == (card.id, None) and not words.missing(query, found.texts[:1])
                    yield Match(card, None if in_title else found)
                    break


def _has(query: Query, document: Document) -> bool:
    return not words.missing(query, (*document.texts, *document.extras))


def _by_card(members: list[TaskRow], keys: list[Key]) -> _Keys:
    """Group these tasks' documents by top-level card: a card's own first, and then the newest."""
    card_of = {row.id: row.root_id or row.id for row in members if not row.removed}
    grouped = defaultdict(list)
    for key in sorted(set(keys), key=lambda key: (key[0], key[1] is not None, -(key[1] or 0))):
        if key[0] in card_of:
            grouped[card_of[key[0]]].append(key)
    return grouped


def _in_chunks(tx: Tx, places: Rows[TaskRow], where: dict[str, Any]) -> Iterator[list[TaskRow]]:
    done, limit = 0, CHUNK
    while rows := tx.all(places, limit=limit, **where)[done:]:
        yield from (rows[start : start + CHUNK] for start in range(0, len(rows), CHUNK))
        done, limit = done + len(rows), limit * 8
