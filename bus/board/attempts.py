"""The children of a fan-out, as attempts for a person to compare."""

from dataclasses import dataclass

from sqlalchemy import func, select

from bus.base.states import Status
from bus.board import card_views
from bus.board.card_views import Card
from bus.core import access, lookup
from bus.core.lookup import Ref
from bus.queue import fan_out
from bus.store.models import OUTBOX, TaskRow
from bus.store.rows import only
from bus.store.sql import arg
from bus.store.transaction import Tx

MOST_COMPARED = 8
LONGEST_TEXT = 4000

_NEWEST = only(lookup.NEWEST_MESSAGE, "id", "status", "answer_schema", "notice")
_ENDING = select(
    func.substr(func.coalesce(OUTBOX.c.response, OUTBOX.c.error, ""), 1, LONGEST_TEXT + 1)
).where(OUTBOX.c.id == arg("id"))


@dataclass(frozen=True, slots=True)
class Attempt:
    card: Card
    status: Status  # of its newest message
    text: str  # the start of the answer, or of the error
    is_json: bool
    notice: str | None


def of(tx: Tx, ref: Ref) -> list[Attempt]:
    """Return a card's attempts in the order asked. Empty unless it fans out to a few."""
    task = lookup.task(tx, ref)
    rows = fan_out.children(tx, task) if task.fans_out and access.may_read_task(tx, task) else []
    if not 1 < len(rows) <= MOST_COMPARED:
        return []
    return [_view(tx, *pair) for pair in zip(rows, card_views.cards(tx, rows), strict=True)]


def _view(tx: Tx, task: TaskRow, card: Card) -> Attempt:
    (message,) = tx.all(_NEWEST, task_id=task.id)
    text = tx.value(_ENDING, id=message.id)
    return Attempt(
        card=card,
        status=Status(message.status),
        text=text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]} […]",
        is_json=bool(message.answer_schema),
        notice=message.notice,
    )
