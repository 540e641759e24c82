"""Search messages, answers and cards, within what the caller may read."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

from bus.base import words
from bus.base.operation import Steps, Who, procedure, unpublished
from bus.base.words import Excerpt, Query
from bus.core import access, lookup, tasks
from bus.core.caller import Caller
from bus.errors import Invalid, StoreError
from bus.search import documents, index, terms
from bus.search.documents import Document, Key
from bus.store import fulltext
from bus.store.models import OUTBOX, TASK, MessageRow, TaskRow
from bus.store.rows import only
from bus.store.sql import arg
from bus.store.transaction import Tx

MAX_LIMIT = 1000
TOLERATED_LAG = 200  # of the index, as reading that much directly is quicker than a commit
CATCH_UP_SECONDS = 2

_FIELDS = "id", "created_at", "finished_at", *access.MESSAGE_COLUMNS.keys()
_HEADER = only(OUTBOX.select(), *_FIELDS).where(OUTBOX.c.id == arg("id"))
_FIRST = only(lookup.MESSAGES, "id").limit(1)

Owners = Callable[[Tx], set[str]]  # a document must have one of them, if there are any


@dataclass(frozen=True, slots=True)
class Hit:
    task: str
    message: int | None  # none if the words are on the card itself
    title: str
    from_bot: str | None
    to_bot: str | None
    at: float  # when the message ended or was sent, or the card last moved
    excerpt: str
    marks: list[tuple[int, int]]  # where each match starts and ends in the excerpt


@procedure(team=True)
def search(caller: Caller, query: str, limit: int = 20) -> Steps[list[Hit]]:
    """Find the messages, answers and cards that have all of the words, the newest first.

    Case and accents are ignored, and words in quotes must follow one another. If nothing has the
    whole words, longer words that begin with them count.
    """
    return (yield from among(caller, query, limit, _if_token))


def _if_token(tx: Tx) -> set[str]:
    return set() if access.is_unconfined(tx) else {tx.actor.name}


def among(caller: Caller, typed: str, limit: int, whose: Owners) -> Steps[list[Hit]]:
    """Search only what belongs to certain bots or boards."""
    if not typed.strip():
        raise Invalid("Say which words to search for.")
    query, limit = words.parse(typed), max(0, min(limit, MAX_LIMIT))
    if not query or not limit:
        return []
    if Caller(caller.store)(index.lag) > TOLERATED_LAG:  # no daemon may be doing it
        with suppress(StoreError):  # such as a full disk, which need not stop a search
            yield from index.catch_up(caller.store, CATCH_UP_SECONDS)
    return caller(_find, query, limit, whose)


@unpublished(writes=False, who=Who.BOTS)
def _find(tx: Tx, query: Query, limit: int, whose: Owners) -> list[Hit]:
    owners = whose(tx)
    recent: list[Key] = []  # kept for the second pass, so that the rest are read only once

    def unindexed() -> Iterator[Document]:
        for ids in index.unindexed(tx):
            for document in documents.outdated(tx, ids, newest_first=True):
                if not words.missing(query, document.texts):
                    recent.append(document[:2])
                    yield document

    def look(asked: Query, first: Iterator[Document]) -> list[Hit]:
        candidates = chain(first, _indexed(tx, asked, owners, limit))
        return [*islice(_hits(tx, asked, candidates, owners), limit)]

    hits = look(whole := words.whole(query), unindexed())
    if not hits and whole != query:
        hits = look(query, documents.many(tx, recent))
    return sorted(hits, key=lambda hit: (hit.at, hit.message or 0), reverse=True)


def _indexed(tx: Tx, query: Query, owners: set[str], limit: int) -> Iterator[Document]:
    """Yield the documents that the index has under the query's terms, the newest first."""
    needs = terms.needed(query, owners=owners)
    before, size = fulltext.NEWEST, limit * 2  # a card's title often repeats its message
    while found := fulltext.entries(tx, needs, before, size):
        yield from documents.many(tx, [entry[1:] for entry in found])
        if len(found) < size:
            return
        before, size = found[-1].id, min(size * 4, 10_000)


def _hits(tx: Tx, query: Query, candidates: Iterator[Document], owners: set[str]) -> Iterator[Hit]:
    """Yield a hit for each candidate that has the words, in texts that the caller may read."""
    seen: set[Key] = set()

    def hit(document: Document) -> Hit | None:
        seen.add(document[:2])
        if words.missing(query, document.texts) or (owners and owners.isdisjoint(document.owners)):
            return None
        task = tx.require(TASK, document.task_id)
        message = tx.one(_HEADER, id=document.message_id) if document.message_id else None
        texts = _readable(tx, task, message, document)
        if texts is not document.texts and words.missing(query, texts):
            return None
        return _view(tx, task, message, words.excerpt(query, texts))

    for document in candidates:
        if document[:2] in seen or not (found := hit(document)):
            continue
        # A title that repeats the card's first message is not a second result.
        first = None if found.message else tx.value(_FIRST, task_id=document.task_id)
        if first and (source := documents.one(tx, document.task_id, first)):
            is_new, repeated = source[:2] not in seen, hit(source)
            if repeated and not is_new:
                continue
            found = repeated or found
        yield found


def _readable(tx: Tx, task: TaskRow, message: MessageRow | None, found: Document) -> Sequence[str]:
    if message:
        return found.texts if access.may_read(tx, message) else ()
    if task.removed:
        return ()
    if access.may_read_task(tx, task):
        return found.texts
    return [title] if (title := _title(tx, task)) != access.HIDDEN_TITLE else ()


def _title(tx: Tx, task: TaskRow) -> str:
    if access.may_read_task(tx, task):
        return task.title
    if not access.may_see(tx, task):
        return access.HIDDEN_TITLE
    return access.redacted(tx, task, tasks.thread_of(tx, task))[0].title


def _view(tx: Tx, task: TaskRow, message: MessageRow | None, excerpt: Excerpt) -> Hit:
    return Hit(
        task=lookup.task_ref(task.id),
        message=message.id if message else None,
        title=_title(tx, task),
        from_bot=message.from_bot if message else None,
        to_bot=message.to_bot if message else None,
        at=(message.finished_at or message.created_at) if message else task.moved_at,
        excerpt=excerpt.text,
        marks=excerpt.marks,
    )
