"""Queue actions on an outside thread, as deliveries for its program's adapter to carry out."""

import json
from enum import StrEnum, auto
from typing import Any, Protocol

from bus.base.states import EventKind, Progress, Role
from bus.core import boards, deliveries, events, tasks
from bus.errors import NeedsConfirmation
from bus.settings import Settings
from bus.store.models import DELIVERY, THREAD, BoardRow, ColumnRow, TaskRow, ThreadRow
from bus.store.sql import arg
from bus.store.transaction import Tx


class Action(StrEnum):
    CREATE = auto()
    REPLY = auto()
    RENAME = auto()
    ARCHIVE = auto()
    UNARCHIVE = auto()


class Source(Protocol):
    """A program whose threads the board can start and change."""

    def is_configured(self, settings: Settings) -> bool: ...

    def project_of(self, tx: Tx, board: BoardRow) -> str | None:
        """Return the id of the program's project that a board shows, if any."""

    def archiving_risks(self, tx: Tx, id: str) -> tuple[list[str], str]:
        """Return the ids of the threads that archiving this one would harm, and a warning."""


SOURCES: dict[str, Source] = {}  # by name, which is also its delivery channel. `bus.app` fills it.

# These carry a person's text, so they are retried. The others fail at once, for the person to see.
RETRIED = (Action.CREATE, Action.REPLY)

_PENDING_MOVES = (
    DELIVERY.select()
    .where(DELIVERY.c.task_id == arg("task_id"), DELIVERY.c.status == Progress.PENDING)
    .where((DELIVERY.c.kind == Action.ARCHIVE) | (DELIVERY.c.kind == Action.UNARCHIVE))
    .order_by(DELIVERY.c.id.desc())
)


def is_hosted(tx: Tx, thread: ThreadRow) -> bool:
    """Whether the thread is, or is about to be, in a program that is configured."""
    source = SOURCES.get(thread.source or "")
    return bool(source and source.is_configured(tx.settings))


def project_of(tx: Tx, board: BoardRow) -> tuple[str, str] | None:
    """Return the source in which a board's new threads start, and its project's id there."""
    for name, source in SOURCES.items():
        if source.is_configured(tx.settings) and (project := source.project_of(tx, board)):
            return name, project
    return None


def can_act(tx: Tx, thread: ThreadRow) -> bool:
    return is_hosted(tx, thread) and bool(thread.external_id)


def request(tx: Tx, task: TaskRow, action: Action, **payload: Any) -> None:
    lane = f"{'words' if action in RETRIED else 'card'} {task.id}"
    source = str(tx.require(THREAD, task.id).source)
    deliveries.enqueue(
        tx, channel=source, lane=lane, kind=action.value, payload=payload, task_id=task.id
    )
    tx.update(THREAD, task.id, trouble=None)
    events.emit(tx, EventKind.CHANGED, task, action.value)


def request_move(
    tx: Tx, task: TaskRow, column: ColumnRow, below: int | None, *, confirm: bool
) -> bool:
    """Queue the archiving or unarchiving that a move needs first. Return False if it needs none."""
    thread = None if tx.actor.is_agent else tasks.thread_of(tx, task)
    if not (thread and thread.source and thread.external_id and is_hosted(tx, thread)):
        return False
    in_flight = withdraw_moves(tx, task)
    entering, leaving = column.role == Role.DONE, boards.role_of(tx, task) == Role.DONE
    archiving = boards.layout(tx, task.board_id).settings.archive_on_done
    if not archiving or (entering == leaving and not in_flight):
        return False
    action = Action.ARCHIVE if entering else Action.UNARCHIVE
    source = SOURCES[thread.source]
    at_risk, warning = source.archiving_risks(tx, thread.external_id) if entering else ([], "")
    if at_risk and not confirm:
        raise NeedsConfirmation(warning)
    # The adapter checks again, and goes ahead only if no other threads are at risk.
    request(tx, task, action, column=column.id, below=below, confirmed=at_risk)
    return True


def withdraw_moves(tx: Tx, task: TaskRow) -> bool:
    """Withdraw a card's pending moves. Return True if one is already being sent."""
    asked = tx.all(_PENDING_MOVES, task_id=task.id)
    for row in asked:
        if not row.sending:
            deliveries.mark_delivered(tx, row.id, "A later move took its place.")
    return any(row.sending for row in asked)


def destination(tx: Tx, task: TaskRow, thread: ThreadRow | None) -> str | None:
    """Return the name of the column that the card moves to once its thread's program agrees."""
    asked = tx.one(_PENDING_MOVES, task_id=task.id) if thread and can_act(tx, thread) else None
    columns = boards.layout(tx, task.board_id).by_id
    column = columns.get(json.loads(asked.payload).get("column")) if asked else None
    return column.name if column else None
