"""Keep the search index up to date, in short transactions of its own.

Sending and answering write nothing here. A cursor follows new tasks by id, and changes to earlier
ones through the event log. A search reads what lies past the cursor directly, so a late index
makes it slower but never wrong. Entries are deleted with their task.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import func, select

from bus.base.operation import reading
from bus.base.times import countdown
from bus.core import events
from bus.core.caller import Caller
from bus.search import documents, terms
from bus.search.documents import CHUNK, Document
from bus.store import fulltext, kv
from bus.store.engine import Store
from bus.store.models import EVENT, SEARCH_ENTRY, TASK
from bus.store.rows import only
from bus.store.sql import arg, in_list, limited
from bus.store.transaction import Tx

BATCH_TEXT = 60_000  # characters, after which a batch takes no more documents
PAUSE = 0.001  # lets a waiting writer take its turn


class Cursor(NamedTuple):
    task: int = 0  # the tasks up to this one are indexed,
    event: int = 0  # as they were at this event
    turn: int = 0  # counts writes, so that two indexers cannot undo each other's work


class _Batch(NamedTuple):
    start: Cursor
    end: Cursor
    documents: list[Document]
    is_last: bool


CURSOR = kv.Bucket("search", Cursor)
_IS_CHANGE = (EVENT.c.id > arg("event")) & (EVENT.c.task_id <= arg("task"))
_CHANGES = limited(only(EVENT.select(), "id", "task_id").where(_IS_CHANGE).order_by(EVENT.c.id))
_CHANGED = select(EVENT.c.task_id).where(_IS_CHANGE).order_by(EVENT.c.id.desc())
_NEW = select(TASK.c.id).where(TASK.c.id > arg("task"))
_OLDEST_NEW = limited(_NEW.order_by(TASK.c.id))
_NEWEST_NEW = limited(_NEW.where(TASK.c.id < arg("before")).order_by(TASK.c.id.desc()))
_EXISTING = select(TASK.c.id).where(in_list(TASK.c.id, "ids"))
_ENTRIES = only(SEARCH_ENTRY.select(), "id", "task_id", "message_id").where(
    in_list(SEARCH_ENTRY.c.task_id, "ids")
)
_DELETE = SEARCH_ENTRY.delete().where(in_list(SEARCH_ENTRY.c.id, "ids"))
_LAST_TASK = select(func.coalesce(func.max(TASK.c.id), 0))


def cursor(tx: Tx) -> Cursor:
    return CURSOR.get(tx, "cursor", Cursor())


@reading
def last_event(tx: Tx) -> int:
    return int(tx.value(events.LAST_ID))


@reading
def lag(tx: Tx) -> int:
    """Return about how many new tasks and events the index has yet to look at."""
    at = cursor(tx)
    return int(max(tx.value(_LAST_TASK) - at.task, 0) + max(last_event(tx) - at.event, 0))


def unindexed(tx: Tx) -> Iterator[list[int]]:
    """Yield the ids of the tasks that are new or have changed, in lists, the newest first."""
    at, before = cursor(tx), 2**62
    yield _changed(tx, at)
    while ids := tx.values(_NEWEST_NEW, task=at.task, before=before, limit=CHUNK):
        yield ids
        before = ids[-1]


def unindexed_among(tx: Tx, task_ids: list[int]) -> list[int]:
    if "unindexed" not in tx.cache:
        at = cursor(tx)
        tx.cache["unindexed"] = at.task, set(_changed(tx, at))
    last, changed = tx.cache["unindexed"]
    return [id for id in task_ids if id > last or id in changed]


def _changed(tx: Tx, at: Cursor) -> list[int]:
    return list(dict.fromkeys(tx.values(_CHANGED, **at._asdict()))) if at.task else []


def catch_up(store: Store, seconds: float | None = None, *, new: bool = True) -> Iterator[float]:
    """Index what has changed and, with `new`, the new tasks. Yields a pause after each write.

    It stops once it is up to date, or at the end of a document after `seconds`.
    """
    caller, left = Caller(store), countdown(seconds)
    while left() > 0 and (batch := caller(_next_batch, new)):
        turn = batch.start
        *parts, last = _parts(batch.documents)
        for part in parts:
            if not caller(_write, part, turn, turn):
                break
            turn = turn._replace(turn=turn.turn + 1)
            yield PAUSE
        else:
            caller(_write, last, turn, batch.end)
        yield PAUSE
        if batch.is_last:
            return


def erase_deleted(store: Store) -> Iterator[float]:
    """Erase what is left of deleted entries, which no search finds. Yields a pause between writes."""
    caller, begin = Caller(store), True
    while caller(fulltext.merge_some, begin=begin):
        begin = False
        yield PAUSE


@reading
def _next_batch(tx: Tx, new: bool) -> _Batch | None:
    start = cursor(tx)
    changes = tx.all(_CHANGES, limit=CHUNK, **start._asdict()) if start.task else []
    is_full = len(changes) == CHUNK
    fresh = tx.values(_OLDEST_NEW, task=start.task, limit=CHUNK) if new and not is_full else []
    if not changes and not fresh:
        return None
    found: list[Document] = []
    size, changed = 0, {row.task_id for row in changes if row.task_id}
    for document in documents.outdated(tx, sorted({*changed, *fresh})):
        if size > BATCH_TEXT:  # the cursor stays, and the next batch skips those that are done
            return _Batch(start, start, found, is_last=False)
        found.append(document)
        size += sum(map(len, (*document.texts, *document.extras)))
    event = changes[-1].id if is_full else last_event(tx)
    end = Cursor(max(fresh, default=start.task), event)
    return _Batch(start, end, found, is_last=not is_full and len(fresh) < CHUNK)


class _Row(NamedTuple):
    task_id: int
    message_id: int | None
    stamp: str  # empty on all of a document's pieces but the last, so half of one is outdated
    terms: str
    is_first: bool


def _parts(batch: Sequence[Document]) -> list[list[_Row]]:
    """Return the rows for each transaction. Each further piece of a document starts a new one."""
    parts: list[list[_Row]] = [[]]
    for document in batch:
        pieces = [*terms.of(document)]
        for number, piece in enumerate(pieces, 1):
            if number > 1:
                parts.append([])
            stamp = document.stamp if number == len(pieces) else ""
            parts[-1].append(_Row(*document[:2], stamp, piece, is_first=number == 1))
    return parts


def _write(tx: Tx, rows: list[_Row], start: Cursor, end: Cursor) -> bool:
    """Store the rows and move the cursor, unless another indexer has written meanwhile."""
    if cursor(tx) != start:
        return False
    ids = str([row.task_id for row in rows])
    replaced = {row[:2] for row in rows if row.is_first}
    entries = tx.all(_ENTRIES, ids=ids)
    if old := [one.id for one in entries if (one.task_id, one.message_id) in replaced]:
        tx.post(_DELETE, ids=str(old))
    existing = set(tx.values(_EXISTING, ids=ids))
    for task_id, message_id, stamp, text, _ in rows:
        if task_id in existing:
            tx.append(SEARCH_ENTRY, task_id=task_id, message_id=message_id, stamp=stamp, terms=text)
    CURSOR.put(tx, "cursor", end._replace(turn=start.turn + 1))
    return True
