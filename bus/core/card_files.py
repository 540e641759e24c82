"""A card's own files, such as a picture of a bug. Every run on the card is given them."""

from collections.abc import Sequence

from sqlalchemy import select, union_all

from bus.base.operation import reading
from bus.base.states import EventKind, Kind
from bus.core import attachments, events
from bus.core.attachments import File
from bus.store.models import ATTACHMENT, FILE, OUTBOX, TASK, FileRow, TaskRow
from bus.store.sql import arg
from bus.store.transaction import Tx

_OF_CARD = (
    FILE.select()
    .join(ATTACHMENT)
    .where(ATTACHMENT.c.task_id == arg("task_id"))
    .order_by(ATTACHMENT.c.id)
)
_CARDS_WITH_FILES = (
    select(ATTACHMENT.c.task_id)
    .join(TASK)
    .where(ATTACHMENT.c.task_id.is_not(None), TASK.c.board_id == arg("board_id"))
    .distinct()
)
_RELEASE = ATTACHMENT.delete().where(
    ATTACHMENT.c.task_id == arg("task_id"), ATTACHMENT.c.file_id == arg("file_id")
)
_ANY = union_all(
    select(ATTACHMENT.c.id).where(ATTACHMENT.c.task_id == arg("task_id")),
    select(ATTACHMENT.c.id).join(OUTBOX).where(OUTBOX.c.task_id == arg("task_id")),
).limit(1)


def of(tx: Tx, task: TaskRow) -> list[File]:
    rows = tx.all(_OF_CARD, task_id=task.id) if task.kind == Kind.CARD else []
    return [*map(attachments.view, rows)]


def has_any(tx: Tx, task_id: int) -> bool:
    """Whether a task has files: its own, or on its messages."""
    return bool(tx.value(_ANY, task_id=task_id))


def replace(tx: Tx, task_id: int, ids: Sequence[str]) -> None:
    """Set the files that the caller gives a card. Those that others gave it stay."""
    wanted = [file.id for file in attachments.resolve(tx, ids)]
    held = {row.id: row for row in tx.all(_OF_CARD, task_id=task_id)}
    for row in held.values():
        if row.uploader == tx.actor.name and row.id not in wanted:
            tx.run(_RELEASE, task_id=task_id, file_id=row.id)
    for id in wanted:
        if id not in held:
            tx.append(ATTACHMENT, task_id=task_id, file_id=id)
            tx.update(FILE, id, expires_at=None)
    events.emit(tx, EventKind.CHANGED, tx.require(TASK, task_id), "files")


@reading
def added_by_caller(tx: Tx, board_id: int) -> dict[int, list[FileRow]]:
    """Return, for each card of a board, the files that the caller gave it."""
    return {
        id: [row for row in tx.all(_OF_CARD, task_id=id) if row.uploader == tx.actor.name]
        for id in tx.values(_CARDS_WITH_FILES, board_id=board_id)
    }
