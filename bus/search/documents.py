"""What is searched. Each message is one document, with its answer, and so is each card.

A message has its subject, body, and answer or error. A card has its title, note, request,
refinement, scope, open question and its thread's last words.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from zlib import crc32

from sqlalchemy import case, func, select

from bus.core import decisions, lookup
from bus.store.models import BRIEF, DECISION, OUTBOX, SEARCH_ENTRY, TASK, THREAD
from bus.store.sql import arg, in_list
from bus.store.transaction import Tx

CHUNK = 200  # documents that are read at once
_SHORT = 8000  # characters; longer messages are read one at a time

Key = tuple[int, int | None]  # a document's first two fields


class Document(NamedTuple):
    task_id: int
    message_id: int | None  # none for a card
    stamp: str  # changes whenever anything below does
    owners: tuple[str, ...]  # the bots that are party to it, and its board
    texts: tuple[str, ...]
    last_message: str | None = None  # its start, on a card
    labels: tuple[str, ...] = ()

    @property
    def extras(self) -> tuple[str, ...]:
        """The rest of what a card shows, which only the board searches."""
        return _present(self.last_message, *self.labels)


def _first(query: Any, table: Any) -> Any:
    return query.limit(1).correlate_except(table).scalar_subquery()


_TEXTS = OUTBOX.c["body", "response", "error", "subject"]
_BOARD = _first(select(TASK.c.board_id).where(TASK.c.id == OUTBOX.c.task_id), TASK).label("board")
_HEADER = (*OUTBOX.c["id", "task_id", "from_bot", "to_bot", "finished_at"], _BOARD)
_HEADERS = select(*_HEADER).where(in_list(OUTBOX.c.task_id, "ids")).order_by(OUTBOX.c.id)
_MESSAGES = select(*_HEADER, *(func.substr(text, 1, _SHORT).label(text.name) for text in _TEXTS))
_MESSAGES = _MESSAGES.where(in_list(OUTBOX.c.id, "ids"))
_WHOLE = select(*_TEXTS).where(OUTBOX.c.id == arg("id"))
_LAST = select(lookup.EXCERPT).where(OUTBOX.c.task_id == TASK.c.id).order_by(OUTBOX.c.id.desc())
_ASKED = select(DECISION.c.text).where(DECISION.c.task_id == TASK.c.id, decisions.IS_OPEN)
_HAS_QUESTION = (TASK.c.questions > 0) | TASK.c.staged
_CARDS = (
    select(
        *TASK.c["id", "board_id", "creator", "assignee", "branch"],
        THREAD.c.source,
        _first(_LAST, OUTBOX).label("last"),
        *TASK.c["title", "note"],
        THREAD.c.last_message,
        *BRIEF.c["request", "refined", "scope"],
        case((_HAS_QUESTION, _first(_ASKED.order_by(DECISION.c.id), DECISION))).label("question"),
    )
    .select_from(TASK.outerjoin(THREAD).outerjoin(BRIEF))
    .where(in_list(TASK.c.id, "ids"))
)
_STAMPS = select(*SEARCH_ENTRY.c["task_id", "message_id", "stamp"]).where(
    in_list(SEARCH_ENTRY.c.task_id, "ids")
)


def board_as_owner(board_id: int) -> str:
    return f"/{board_id}"  # which no bot can be named


def cards(tx: Tx, task_ids: Sequence[int]) -> Iterator[Document]:
    """Yield the documents of the cards that still exist, in the order given."""
    for rows in _read(tx, _CARDS, task_ids):
        for id, board, creator, assignee, branch, source, last, *own in rows:
            texts, labels = _present(*own), _present(branch, assignee, source)
            owners = _present(creator, assignee, board_as_owner(board))
            stamp = f"{crc32(repr((owners, texts, last, labels)).encode()):x}"
            yield Document(id, None, stamp, owners, texts, last, labels)


def messages(tx: Tx, ids: Sequence[int]) -> Iterator[Document]:
    """Yield the documents of the messages that still exist, in the order given."""
    for rows in _read(tx, _MESSAGES, ids):
        for row in rows:
            texts = _present(*row[len(_HEADER) :])
            if any(len(text) >= _SHORT for text in texts):
                texts = _present(*_rows(tx, _WHOLE, id=row.id)[0])
            owners = row.from_bot, row.to_bot, board_as_owner(row.board)
            yield Document(row.task_id, row.id, _stamp(row), owners, texts)


def one(tx: Tx, task_id: int, message_id: int | None) -> Document | None:
    return next(messages(tx, [message_id]) if message_id else cards(tx, [task_id]), None)


def many(tx: Tx, keys: Sequence[Key]) -> Iterator[Document]:
    """Yield the documents that still exist, in the order given."""
    for start in range(0, len(keys), CHUNK):
        some = keys[start : start + CHUNK]
        of_cards = {one[:2]: one for one in cards(tx, [task for task, id in some if not id])}
        of_messages = messages(tx, [id for _, id in some if id])  # lazily, as they may be large
        message = next(of_messages, None)
        for key in some:
            if key in of_cards:
                yield of_cards[key]
            elif message and message.message_id == key[1]:
                yield message
                message = next(of_messages, None)


def outdated(tx: Tx, task_ids: Sequence[int], *, newest_first: bool = False) -> Iterator[Document]:
    """Yield the documents of these tasks that the index lacks, or has in an earlier form."""
    for start in range(0, len(task_ids), CHUNK):
        ids = list(task_ids[start : start + CHUNK])
        indexed = set(_rows(tx, _STAMPS, ids=str(ids)))
        headers = _rows(tx, _HEADERS, ids=str(ids))
        changed = [row.id for row in headers if (row.task_id, row.id, _stamp(row)) not in indexed]
        yield from messages(tx, changed[::-1] if newest_first else changed)
        yield from (card for card in cards(tx, ids) if card[:3] not in indexed)


def _read(tx: Tx, query: Any, ids: Sequence[int]) -> Iterator[list[Any]]:
    for start in range(0, len(ids), CHUNK):
        some = list(ids[start : start + CHUNK])
        found = {row.id: row for row in _rows(tx, query, ids=str(some))}
        yield [found[id] for id in some if id in found]


def _rows(tx: Tx, query: Any, **arguments: Any) -> list[Any]:
    return tx.all(query, **arguments)


def _stamp(message: Any) -> str:
    """A message's texts change only when it ends. It may also go to another bot or board."""
    return f"{message.to_bot} {message.board}{'' if message.finished_at is None else ' ended'}"


def _present(*texts: str | None) -> tuple[str, ...]:
    return tuple(filter(None, texts))
