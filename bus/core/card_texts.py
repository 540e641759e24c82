"""Change a card's title, note, request, refinement or scope, and keep their versions.

An edit that began from an outdated text replaces nothing. It is saved as a clash, which shows on
the card until a person uses or dismisses it. Nothing else changes these texts.
"""

from itertools import takewhile
from operator import eq
from typing import Any

from bus.base.actor import Actor
from bus.base.states import EventKind
from bus.core import access, events, lookup
from bus.store.models import BRIEF, REVISION, TASK, RevisionRow, RunRow, TaskRow
from bus.store.sql import arg
from bus.store.transaction import Tx

FILE = Actor("file")  # whoever saved a task file, who may be a person
THREAD = "its thread"  # the author of a title that came from outside
BRIEF_FIELDS = ("request", "refined", "scope")
MOST_BY_AGENTS = 20  # how many versions by agents are kept, of each text
AUTOSAVE_WINDOW = 600  # seconds within which saves that only add to a text are one version

OF_TASK = REVISION.select().where(REVISION.c.task_id == arg("task_id")).order_by(REVISION.c.id)
CLASHES = OF_TASK.where(REVISION.c.clashed)
_IS_FIELD = (REVISION.c.task_id == arg("task_id")) & (REVISION.c.field == arg("field"))
_NEWEST_FIRST = REVISION.select().where(_IS_FIELD).order_by(REVISION.c.id.desc())
_APPLIED = _NEWEST_FIRST.where(REVISION.c.applied)
_LATEST = _APPLIED.limit(1)
_WITH_TEXT = _NEWEST_FIRST.where(REVISION.c.text == arg("text"))
_BY_AGENTS = _NEWEST_FIRST.with_only_columns(REVISION.c.id).where(~REVISION.c.by_person)


def current(tx: Tx, task_id: int, field: str) -> str:
    row = tx.require(BRIEF, task_id) if field in BRIEF_FIELDS else tx.require(TASK, task_id)
    return getattr(row, field) or ""


def write(tx: Tx, task: TaskRow, field: str, text: str, *, author: str | None = None) -> str:
    """Replace a text, keeping both versions, and return the old one. The caller emits the event."""
    if (old := current(tx, task.id, field)) == text:
        return old
    latest = tx.one(_LATEST, task_id=task.id, field=field)
    if not latest or latest.text != old:
        if old:  # the card was made with it
            _record(tx, task, field, old, at=task.created_at, author=task.creator, by_person=True)
    elif latest.author == tx.actor.name == FILE.name and _is_autosave(tx, latest, text):
        tx.delete(REVISION, latest.id)
    _record(tx, task, field, text, author=author or tx.actor.name)
    if field in BRIEF_FIELDS:
        tx.update(BRIEF, task.id, **{field: text})
    else:
        tx.update(TASK, task.id, **{field: text or None})
    return old


def save_version(
    tx: Tx, task: TaskRow, field: str, text: str, *, clashed: bool = False, **columns: Any
) -> int:
    """Save a text as a version without putting it on the card. Return the version's number."""
    if clashed:
        events.emit(tx, EventKind.CHANGED, task, f"two edits to the {field} clashed")
    return _record(tx, task, field, text, applied=False, clashed=clashed, **columns)


def save_clash_if_stale(
    tx: Tx, task: TaskRow, field: str, text: str, base: str | None
) -> str | None:
    """Save an edit as a clash if the text is no longer `base`. Return a notice for its author."""
    now = current(tx, task.id, field)
    if base is None or same(base, now) or same(text, now):
        return None
    stays = f"The {field} has changed since this edit began, so it stays as it is."
    if same(text, base):
        return stays
    number, ref = save_version(tx, task, field, text, clashed=True), lookup.task_ref(task.id)
    return f"{stays} The edit is kept as version {number}: `bus versions {ref}` has both."


def use_thread_title(tx: Tx, task: TaskRow, title: str | None) -> bool:
    """Use a thread's title, unless a person has named the card. Return whether it was used."""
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
    """Return the board edit that a task file's text would silently undo, if any.

    That happens if the file has an earlier text, or was last synced (`as_of`) before the edit.
    """
    if not (versions := tx.all(_APPLIED, task_id=task.id, field=field)):
        return None
    latest, *earlier = versions
    if latest.author == FILE.name or not latest.text or same(latest.text, text):
        return None
    goes_back = not text or any(same(text, version.text) for version in earlier)
    return latest if goes_back or (as_of is not None and latest.at >= as_of) else None


def touch(tx: Tx, task: TaskRow) -> None:
    """Mark a card as touched if a person is acting, so that maintenance keeps it."""
    if _may_be_person(tx) and not task.touched:
        tx.update(TASK, task.id, touched=True)


def same(one: str, other: str) -> bool:
    """Compare texts ignoring white space, which browsers, shells and editors all change."""
    return one.split() == other.split()


def _record(tx: Tx, task: TaskRow, field: str, text: str, **columns: Any) -> int:
    """Store a version, replacing any with the same text, and prune agents' oldest versions."""
    access.require_writable(tx, task)
    where = {"task_id": task.id, "field": field}
    columns = {"at": tx.now, "author": tx.actor.name, "by_person": _may_be_person(tx)} | columns
    if duplicate := tx.one(_WITH_TEXT, text=text, **where):
        columns["by_person"] = bool(columns["by_person"] or duplicate.by_person)
        tx.delete(REVISION, duplicate.id)
    id = tx.insert(REVISION, text=text, **where, **columns)
    for old_id in tx.values(_BY_AGENTS, **where)[MOST_BY_AGENTS:]:
        tx.delete(REVISION, old_id)
    touch(tx, task)
    return id


def _may_be_person(tx: Tx) -> bool:
    return tx.actor.person or tx.actor.name == FILE.name


def _is_autosave(tx: Tx, version: RevisionRow, text: str) -> bool:
    """Whether `text` is a recent version plus one insertion, as an editor's autosave gives."""
    shared = sum(takewhile(bool, map(eq, version.text, text)))  # characters at the start
    return tx.now - version.at < AUTOSAVE_WINDOW and text[shared:].endswith(version.text[shared:])
