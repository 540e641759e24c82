"""Acting on an outside thread. Each act is a delivery, which its program's adapter carries out."""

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
        """The id of its project that a board shows, if there is one."""

    def archiving_risks(self, tx: Tx, id: str) -> tuple[list[str], str]:
        """The ids of the threads that archiving this one would harm, and a warning."""


SOURCES: dict[str, Source] = {}  # by name, which is also its delivery channel. `bus.app` fills it.

# These carry someone's words, so they are retried. The rest fail at once, while a person watches.
PATIENT = (Action.CREATE, Action.REPLY)

_MOVES_ASKED = (
    DELIVERY.select()
    .where(DELIVERY.c.task_id == arg("task_id"), DELIVERY.c.status == Progress.PENDING)
    .where((DELIVERY.c.kind == Action.ARCHIVE) | (DELIVERY.c.kind == Action.UNARCHIVE))
    .order_by(DELIVERY.c.id.desc())
)


def is_hosted(tx: Tx, thread: ThreadRow) -> bool:
    """Whether the card's thread is, or is about to be, in a program that we can reach."""
    source = SOURCES.get(thread.source or "")
    return bool(source and source.is_configured(tx.settings))


def project_of(tx: Tx, board: BoardRow) -> tuple[str, str] | None:
    """The source in which a board's new threads start, and the id of its project there."""
    for name, source in SOURCES.items():
        if source.is_configured(tx.settings) and (project := source.project_of(tx, board)):
            return name, project
    return None


def can_act(tx: Tx, thread: ThreadRow) -> bool:
    return is_hosted(tx, thread) and bool(thread.external_id)


def request(tx: Tx, task: TaskRow, act: Action, **payload: Any) -> None:
    lane = f"{'words' if act in PATIENT else 'card'} {task.id}"
    source = str(tx.require(THREAD, task.id).source)
    deliveries.enqueue(
        tx, channel=source, lane=lane, kind=act.value, payload=payload, task_id=task.id
    )
    tx.update(THREAD, task.id, trouble=None)
    events.emit(tx, EventKind.CHANGED, task, act.value)


def request_move(
    tx: Tx, task: TaskRow, column: ColumnRow, below: int | None, *, confirm: bool
) -> bool:
    """Whether a move has to archive or unarchive the thread first. If so, that is now asked for."""
    thread = None if tx.actor.is_agent else tasks.thread_of(tx, task)
    if not (thread and thread.source and thread.external_id and is_hosted(tx, thread)):
        return False
    under_way = withdraw_moves(tx, task)
    entering, leaving = column.role == Role.DONE, boards.role_of(tx, task) == Role.DONE
    archiving = boards.layout(tx, task.board_id).settings.archive_on_done
    if not archiving or (entering == leaving and not under_way):
        return False
    act = Action.ARCHIVE if entering else Action.UNARCHIVE
    source = SOURCES[thread.source]
    harmed, warning = source.archiving_risks(tx, thread.external_id) if entering else ([], "")
    if harmed and not confirm:
        raise NeedsConfirmation(warning)
    # The adapter looks again, and goes ahead only if it finds no others than these.
    request(tx, task, act, column=column.id, below=below, confirmed=harmed)
    return True


def withdraw_moves(tx: Tx, task: TaskRow) -> bool:
    """Take back the moves that were asked for. True if one is too far along for that."""
    asked = tx.all(_MOVES_ASKED, task_id=task.id)
    for row in asked:
        if not row.sending:
            deliveries.mark_delivered(tx, row.id, "A later move took its place.")
    return any(row.sending for row in asked)


def destination(tx: Tx, task: TaskRow, thread: ThreadRow | None) -> str | None:
    """The name of the column that the card will move to, once its thread's host has agreed."""
    asked = tx.one(_MOVES_ASKED, task_id=task.id) if thread and can_act(tx, thread) else None
    columns = boards.layout(tx, task.board_id).by_id
    column = columns.get(json.loads(asked.payload).get("column")) if asked else None
    return column.name if column else None
