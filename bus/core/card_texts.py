"""The one place that changes a card's title, note, request, refinement or scope.

Every version is kept. An edit that began from an older text replaces nothing: it is kept as a
clash, which shows on the card until a person uses or dismisses it.
"""

from os.path import commonprefix
from typing import Any

from bus.base.actor import Actor
from bus.base.states import EventKind
from bus.core import access, events, lookup
from bus.store.models import BRIEF, REVISION, TASK, RevisionRow, RunRow, TaskRow
from bus.store.sql import arg
from bus.store.transaction import Tx

FILE = Actor("file")  # whoever saved a task file, who may be a person
THREAD = "its thread"  # the author of a title that came from outside
LONG = ("request", "refined", "scope")
MOST_BY_AGENTS = 20  # versions of one text
TYPING = 600  # seconds within which saves that only add to a text are one version

OF_TASK = REVISION.select().where(REVISION.c.task_id == arg("task_id")).order_by(REVISION.c.id)
CLASHES = OF_TASK.where(REVISION.c.clashed)
_IS_FIELD = (REVISION.c.task_id == arg("task_id")) & (REVISION.c.field == arg("field"))
_NEWEST_FIRST = REVISION.select().where(_IS_FIELD).order_by(REVISION.c.id.desc())
_APPLIED = _NEWEST_FIRST.where(REVISION.c.applied)
_LATEST = _APPLIED.limit(1)
_TWIN = _NEWEST_FIRST.where(REVISION.c.text == arg("text"))
_BY_AGENTS = _NEWEST_FIRST.with_only_columns(REVISION.c.id).where(~REVISION.c.by_person)


def current(tx: Tx, task_id: int, field: str) -> str:
    row = tx.require(BRIEF, task_id) if field in LONG else tx.require(TASK, task_id)
    return getattr(row, field) or ""


def write(tx: Tx, task: TaskRow, field: str, text: str, *, author: str | None = None) -> str:
    """Replace a text, keeping both versions. Gives the old one. The caller emits the event."""
    if (old := current(tx, task.id, field)) == text:
        return old
    latest = tx.one(_LATEST, task_id=task.id, field=field)
    if not latest or latest.text != old:
        if old:  # the card was made with it
            _record(tx, task, field, old, at=task.created_at, author=task.creator, by_person=True)
    elif latest.author == tx.actor.name == FILE.name and _is_typed_on(tx, latest, text):
        tx.delete(REVISION, latest.id)
    _record(tx, task, field, text, author=author or tx.actor.name)
    if field in LONG:
        tx.update(BRIEF, task.id, **{field: text})
    else:
        tx.update(TASK, task.id, **{field: text or None})
    return old


def keep(
    tx: Tx, task: TaskRow, field: str, text: str, *, clashed: bool = False, **about: Any
) -> int:
    """Keep a text as a version without putting it on the card. Gives the version's number."""
    if clashed:
        events.emit(tx, EventKind.CHANGED, task, f"two edits to the {field} clashed")
    return _record(tx, task, field, text, applied=False, clashed=clashed, **about)


def keep_if_stale(tx: Tx, task: TaskRow, field: str, text: str, base: str | None) -> str | None:
    """Keep an edit as a clash if `base` is no longer the card's text. Gives what to tell its author."""
    now = current(tx, task.id, field)
    if base is None or same(base, now) or same(text, now):
        return None
    stays = f"The {field} has changed since this edit began, so it stays as it is."
    if same(text, base):
        return stays
    number, ref = keep(tx, task, field, text, clashed=True), lookup.task_ref(task.id)
    return f"{stays} The edit is kept as version {number}: `bus versions {ref}` has both."


def follow_thread(tx: Tx, task: TaskRow, title: str | None) -> bool:
    """Take the title that a thread reports, unless a person has named the card. True if taken."""
    if not title or title == task.title:
        return False
    latest = tx.one(_LATEST, task_id=task.id, field="title")
    if latest and latest.by_person and latest.author != THREAD:
        return False
    write(tx, task, "title", title, author=THREAD)
    return True


def edited_during(tx: Tx, run: RunRow, field: str) -> bool:
    """Whether someone else has changed a text since the run was given it."""
    latest = tx.one(_LATEST, task_id=run.task_id, field=field)
    return bool(latest and latest.at >= run.started_at and latest.author != run.bot)


def undone_by_file(
    tx: Tx, task: TaskRow, field: str, text: str, as_of: float | None
) -> RevisionRow | None:
    """The version written on the board that a file's text would undo unseen, if there is one.

    The file either goes back to an earlier text, or was last in step at `as_of`, before that edit.
    """
    if not (versions := tx.all(_APPLIED, task_id=task.id, field=field)):
        return None
    latest, *earlier = versions
    if latest.author == FILE.name or not latest.text or same(latest.text, text):
        return None
    goes_back = not text or any(same(text, version.text) for version in earlier)
    return latest if goes_back or (as_of is not None and latest.at >= as_of) else None


def touch(tx: Tx, task: TaskRow) -> None:
    """Mark a card as a person's, if a person is acting. Maintenance then keeps it."""
    if _may_be_person(tx) and not task.touched:
        tx.update(TASK, task.id, touched=True)


def same(one: str, other: str) -> bool:
    """Browsers, shells and files each change line ends and the space around a text."""
    return one.split() == other.split()


def _record(tx: Tx, task: TaskRow, field: str, text: str, **about: Any) -> int:
    """Each text is stored once. Of the versions that agents wrote, only the newest stay."""
    access.require_writable(tx, task)
    where = {"task_id": task.id, "field": field}
    about = {"at": tx.now, "author": tx.actor.name, "by_person": _may_be_person(tx)} | about
    if twin := tx.one(_TWIN, text=text, **where):
        about["by_person"] = bool(about["by_person"] or twin.by_person)
        tx.delete(REVISION, twin.id)
    id = tx.insert(REVISION, text=text, **where, **about)
    for old_id in tx.values(_BY_AGENTS, **where)[MOST_BY_AGENTS:]:
        tx.delete(REVISION, old_id)
    touch(tx, task)
    return id


def _may_be_person(tx: Tx) -> bool:
    return tx.actor.person or tx.actor.name == FILE.name


def _is_typed_on(tx: Tx, version: RevisionRow, text: str) -> bool:
    """Whether a text is a recent version with something put in, as when an editor saves by itself."""
    shared = len(commonprefix([version.text, text]))  # noqa: RUF071 (these are not paths)
    return tx.now - version.at < TYPING and text[shared:].endswith(version.text[shared:])
