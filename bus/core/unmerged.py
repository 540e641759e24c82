"""Find the unmerged work on a card and under it, and put it into words."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from bus.base.states import WorkState
from bus.base.text import one_line, pluralize
from bus.core import access, checkouts, lookup, merges
from bus.core.checkouts import Changes
from bus.core.merges import Merge
from bus.store.models import CHECKOUT, TASK, TaskRow
from bus.store.sql import arg
from bus.store.transaction import Tx

_WITH_WORK = TASK.select().join(CHECKOUT, CHECKOUT.c.id == TASK.c.id)
ALL = _WITH_WORK.where(CHECKOUT.c.state == WorkState.UNMERGED)
KEPT = _WITH_WORK.where(TASK.c.worktree.is_not(None), CHECKOUT.c.state == WorkState.KEPT)
_IN_FAMILY = ALL.where(TASK.c.root_id == arg("root_id")).order_by(CHECKOUT.c.id)


@dataclass(frozen=True, slots=True)
class UnmergedWork:
    """One task's work, which is not in its base."""

    task: str
    title: str
    changes: Changes
    merge: Merge | None
    summary: str  # one line, to follow the task's id
    stamp: str  # changes when the work does
    busy: bool  # it has a message to answer, so more work may come


def ancestors(tx: Tx, task: TaskRow) -> Iterator[TaskRow]:
    """Yield the tasks that this one is a subtask of, nearest first."""
    while task.root_id:
        yield (task := tx.get(TASK, task.parent_id) or tx.require(TASK, task.root_id))


def below(tx: Tx, task: TaskRow) -> list[TaskRow]:
    """Return the subtasks that have unmerged work, at any depth, and removed ones too."""
    rows = tx.all(_IN_FAMILY, root_id=task.root_id or task.id)
    if not task.root_id:
        return rows
    return [row for row in rows if any(one.id == task.id for one in ancestors(tx, row))]


def on_card(tx: Tx, task: TaskRow) -> list[TaskRow]:
    """Return the task, if it has unmerged work, and then its subtasks that do."""
    return [task, *below(tx, task)] if checkouts.is_unmerged(tx, task) else below(tx, task)


def open_work(tx: Tx, task: TaskRow) -> list[TaskRow]:
    """Like `on_card`, but with the task itself if its work was kept: it can still be merged."""
    own = checkouts.of(tx, task)
    is_open = own and own.state in (WorkState.UNMERGED, WorkState.KEPT)
    return [task, *below(tx, task)] if is_open else below(tx, task)


def readable(tx: Tx, rows: Iterable[TaskRow]) -> list[TaskRow]:
    return [row for row in rows if access.may_read_task(tx, row)]


def undecided(tx: Tx, rows: Iterable[TaskRow]) -> list[TaskRow]:
    """Leave out the tasks that are being merged."""
    return [row for row in rows if not merges.under_way(tx, row)]


def stamp(tx: Tx, rows: Iterable[TaskRow]) -> str:
    """Identify the tasks' latest commits, so that a button acts only on the work that it showed."""
    heads = " ".join(f"{row.id}:{tx.require(CHECKOUT, row.id).head}" for row in rows)
    return hashlib.sha256(heads.encode()).hexdigest()[:16]


def view(tx: Tx, task: TaskRow) -> UnmergedWork:
    changes, merge = checkouts.view(tx.require(CHECKOUT, task.id)), merges.of(tx, task)
    how = "kept unmerged" if changes.state is WorkState.KEPT else "unmerged"
    summary = f"has {size(changes)} {how} on {one_line(changes.branch, 100)}"
    if merge:
        summary += f", and {one_line(merge.summary, 400).rstrip('.')}"
    busy = bool(task.run_id or tx.value(lookup.NEXT_MESSAGE, task_id=task.id))
    ref = lookup.task_ref(task.id)
    return UnmergedWork(ref, task.title, changes, merge, summary, stamp(tx, [task]), busy)


def size(changes: Changes) -> str:
    if not changes.files:  # a worktree from release 0.1.0 is measured when it is next used
        return "work"
    return f"{pluralize(changes.files, 'file')} (+{changes.added:,} -{changes.removed:,})"


def describe(tx: Tx, rows: list[TaskRow], most: int = 10) -> str:
    """Return a sentence for each task, on a line of its own."""
    lines = [f"{lookup.task_ref(row.id)} {view(tx, row).summary}." for row in rows[:most]]
    if len(rows) > most:
        lines.append(f"So do {len(rows) - most:,} more.")
    return "\n".join(lines)
