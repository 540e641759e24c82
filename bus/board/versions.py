"""Operations on the saved versions of a card's texts: list, recover and dismiss."""

from dataclasses import dataclass

from sqlalchemy import func

from bus.base.operation import Who, operation
from bus.base.states import EventKind
from bus.board import cards, task_views
from bus.board.task_views import TaskView
from bus.core import boards, card_texts, events, lookup
from bus.core.lookup import Ref
from bus.errors import NotFound
from bus.staged import transitions
from bus.store.models import REVISION, TASK, RevisionRow, TaskRow
from bus.store.transaction import Tx

# A version that was on the card and then lost a clash can only have been replaced by a task file.
_REPLACED_BY_FILE = card_texts.CLASHES.where(REVISION.c.applied)
_COUNT = card_texts.OF_TASK.with_only_columns(func.count()).order_by(None)


@dataclass(frozen=True, slots=True)
class Version:
    id: int
    field: str
    text: str
    author: str
    at: float
    current: bool
    clashed: bool  # it lost to another edit, and no person has used or dismissed it yet


@operation(who=Who.PERSON)
def versions(tx: Tx, id: Ref, clashed: bool = False) -> list[Version]:
    """List the versions of a card's texts, oldest first. With `clashed`, only edits that lost."""
    task = lookup.task(tx, id)
    rows = tx.all(card_texts.CLASHES if clashed else card_texts.OF_TASK, task_id=task.id)
    texts = {field: card_texts.current(tx, task.id, field) for field in {row.field for row in rows}}
    return [
        Version(
            id=row.id,
            field=row.field,
            text=row.text,
            author=row.author,
            at=row.at,
            current=row.text == texts[row.field],
            clashed=bool(row.clashed),
        )
        for row in rows
    ]


@operation(writes=True, who=Who.PERSON, team=True)
def recover(tx: Tx, id: Ref, version: int | None = None) -> TaskView:
    """Restore a saved version of one of a card's texts.

    Without `version`, undo what its task file did: restore the card and the texts it replaced.
    """
    task = lookup.task(tx, id)
    if version is None:
        rows = [*{row.field: row for row in tx.all(_REPLACED_BY_FILE, task_id=task.id)}.values()]
        if task.removed:
            cards.place(tx, task, boards.layout(tx, task.board_id).by_id[task.column_id])
    else:
        rows = [_version(tx, task, version)]
    ref, notice = lookup.task_ref(task.id), None
    if not (rows or task.removed):
        notice = f"No file has taken anything from {ref}. `bus versions {ref}` lists its texts."
    for row in rows:
        tx.update(REVISION, row.id, clashed=False)
        notice = _apply(tx, tx.require(TASK, task.id), row) or notice
    return task_views.recent_view(tx, task.id, notice)


@operation(writes=True, who=Who.PERSON, team=True)
def dismiss(tx: Tx, id: Ref, version: int) -> TaskView:
    """Dismiss an edit that lost a clash, keeping the card's text. It stays as a version."""
    task = lookup.task(tx, id)
    tx.update(REVISION, _version(tx, task, version).id, clashed=False)
    events.emit(tx, EventKind.CHANGED, task)
    return task_views.recent_view(tx, task.id)


def count(tx: Tx, id: Ref) -> int:
    return int(tx.value(_COUNT, task_id=lookup.task(tx, id).id))


def _version(tx: Tx, task: TaskRow, number: int) -> RevisionRow:
    row = tx.get(REVISION, number) if 0 < number < 2**63 else None
    if not row or row.task_id != task.id:
        ref = lookup.task_ref(task.id)
        raise NotFound(f"{ref} has no version {number}. `bus versions {ref}` lists them.")
    return row


def _apply(tx: Tx, task: TaskRow, version: RevisionRow) -> str | None:
    if version.field == "title":
        return cards.retitle(tx, task, version.text)
    if version.field == "note":
        return cards.annotate(tx, task, version.text)
    transitions.revise(tx, task, **{version.field: version.text})
    return None
