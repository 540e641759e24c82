"""What each task's worktree holds. The rules read this record, and never git."""

from dataclasses import dataclass
from typing import Any

from bus.base.states import EventKind, WorkState
from bus.core import events
from bus.store import kv
from bus.store.models import CHECKOUT, OUTBOX, TASK, CheckoutRow, MessageRow, TaskRow
from bus.store.sql import arg
from bus.store.transaction import Tx

_REFRESH = OUTBOX.update().where(OUTBOX.c.task_id == arg("task")).values(changes=arg("copy"))


@dataclass(frozen=True, slots=True)
class Changes:
    """A task's branch, and how it differs from its base."""

    branch: str
    base: str | None  # the branch that it merges into, if it has one
    files: int
    added: int  # lines
    removed: int
    state: WorkState


def of(tx: Tx, task: TaskRow) -> CheckoutRow | None:
    """Return the record of a task's worktree. It outlasts the folder."""
    return tx.get(CHECKOUT, task.id) if task.branch else None


def view(row: CheckoutRow) -> Changes:
    return Changes(row.branch, row.base, row.files, row.added, row.removed, WorkState(row.state))


def changes(tx: Tx, task: TaskRow) -> Changes | None:
    return view(row) if (row := of(tx, task)) else None


def for_messages(row: CheckoutRow) -> str:
    """Return the copy that a message has. `update` keeps it current."""
    return kv.to_json(view(row))


def on_message(message: MessageRow) -> Changes | None:
    return kv.from_json(Changes, message.changes) if message.changes else None


def is_unmerged(tx: Tx, task: TaskRow) -> bool:
    return bool((row := of(tx, task)) and row.state == WorkState.UNMERGED)


def update(tx: Tx, task_id: int, detail: str = "", **values: Any) -> None:
    """Change the record, and tell whoever shows the card."""
    tx.update(CHECKOUT, task_id, **values)
    tx.post(_REFRESH, task=task_id, copy=for_messages(tx.require(CHECKOUT, task_id)))
    events.emit(tx, EventKind.CHANGED, tx.require(TASK, task_id), detail)
