"""Import the outbox of the kanban-context plugin."""

import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from bus.base.actor import bot_name
from bus.base.operation import Who, unpublished
from bus.base.states import Kind, Role, State, Status
from bus.base.text import one_line
from bus.base.times import parse_time
from bus.compat.kanban_api import ABANDONED
from bus.core import boards, bots, lookup, tasks
from bus.core.caller import Caller
from bus.errors import BusError, Invalid, NotFound
from bus.queue import outbox
from bus.queue.outbox import Draft
from bus.store import kv
from bus.store.models import OUTBOX, TASK, MessageRow
from bus.store.sqlite import driver  # type: ignore[attr-defined]
from bus.store.transaction import Tx

BATCH = 200
HELD = "It was pending in kanban-context. `bus retry` starts it."
_IMPORTED = kv.Bucket("imported", int)  # the message that each old row became
_IDLE_STATES = {
    Status.DONE: State.DONE,
    Status.ABANDONED: State.FAILED,
    Status.CANCELLED: State.CANCELLED,
}


@dataclass(slots=True)
class Imported:
    answered: int = 0
    abandoned: int = 0
    held: list[int] = field(default_factory=list)  # the new ids of those that were pending
    started: list[int] = field(default_factory=list)
    already: int = 0
    expiring: int = 0  # imported, but old enough for the next maintenance to delete
    unknown_bots: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


class _OldMessage(NamedTuple):
    key: str  # the same in any copy of the file
    sender: str
    to: str
    subject: str
    body: str
    foreign_task: str
    status: Status  # cancelled, if it was pending
    response: str
    sent_at: float
    ended_at: float


def import_file(caller: Caller, file: Path, *, start: bool = False) -> Imported:
    """Import the rows that were not imported before. With `start`, queue the pending ones."""
    if not file.is_file():
        raise NotFound(f"There is no file {file}.")
    report = Imported()
    for rows in _read(file):
        caller(_import_batch, rows, report, start)
    return report


def _read(file: Path) -> Iterator[list[dict[str, Any]]]:
    """Read with the store's driver: two SQLite libraries on one file break each other's locks."""
    try:
        with closing(driver.connect(f"{file.resolve().as_uri()}?mode=ro", uri=True)) as source:
            source.text_factory = lambda data: data.decode(errors="replace")
            cursor = source.execute(
                "SELECT id, ts, from_bot, to_bot, subject, body, kanban_task_id, status,"
                " response_text, completed_at FROM outbox ORDER BY id"
            )
            names = [column[0].lower() for column in cursor.description]
            while rows := cursor.fetchmany(BATCH):
                yield [dict(zip(names, row, strict=True)) for row in rows]
    except driver.Error as error:
        raise Invalid(f"{file} cannot be read as a kanban-context outbox: {error}.") from None


@unpublished(writes=True, who=Who.LOCAL)
def _import_batch(tx: Tx, rows: list[dict[str, Any]], report: Imported, start: bool) -> None:
    for row in rows:
        try:
            _import_message(tx, _parse_row(row), report, start)
        except (Invalid, NotFound) as error:
            report.faults.append(f"Row {row['id']}: {error}")


def _import_message(tx: Tx, old: _OldMessage, report: Imported, start: bool) -> None:
    # This record outlasts the message, so that work finished here is never imported again.
    if not (id := _IMPORTED.get(tx, old.key)):
        id = _insert(tx, old)
        _IMPORTED.put(tx, old.key, id)
    elif not (held := tx.get(OUTBOX, id)) or not _is_held(tx, held):
        report.already += 1
        return
    elif old.status is not Status.CANCELLED:  # the old plugin has ended it since
        bots.count_deleted(tx, held.to_bot, Status.CANCELLED)
        _set_outcome(tx, id, held.task_id, old)
    elif not start:
        report.already += 1
        return

    if old.to not in (*tx.settings.bots, *report.unknown_bots):
        report.unknown_bots.append(old.to)
    if old.status is not Status.CANCELLED:
        report.answered += old.status is Status.DONE
        report.abandoned += old.status is Status.ABANDONED
        report.expiring += old.ended_at < tx.now - tx.settings.maintenance.keep_finished
    elif start:
        _start(tx, tx.require(OUTBOX, id), report)
    else:
        report.held.append(id)


def _is_held(tx: Tx, message: MessageRow) -> bool:
    newest = tx.one(lookup.NEWEST_MESSAGE, task_id=message.task_id)
    return bool(newest and newest.error == HELD)


def _start(tx: Tx, held: MessageRow, report: Imported) -> None:
    draft = Draft(held.to_bot, held.body, held.subject, task=lookup.task_ref(held.task_id))
    try:
        with tx.as_system():
            report.started.append(outbox.post(tx, draft, sender=held.from_bot).id)
    except BusError as error:
        report.held.append(held.id)
        report.faults.append(f"Message {held.id} was not started. {error}")


def _insert(tx: Tx, old: _OldMessage) -> int:
    """Insert a message and its task. No event is emitted, so nobody is notified of old news."""
    title = old.subject.strip() or old.body.lstrip()[:1000].partition("\n")[0] or "Imported"
    note = f"For {one_line(old.foreign_task, 200)}" if old.foreign_task else None
    board = boards.ensure(tx, boards.DEFAULT)
    task_id = tasks.create(tx, Kind.REQUEST, title, board, assignee=old.to, note=note)
    id = tx.insert(
        OUTBOX,
        task_id=task_id,
        from_bot=old.sender,
        to_bot=old.to,
        subject=old.subject,
        body=old.body,
        created_at=old.sent_at,
        due_at=old.sent_at,
        seen=True,
    )
    _set_outcome(tx, id, task_id, old)
    return id


def _set_outcome(tx: Tx, id: int, task_id: int, old: _OldMessage) -> None:
    held, answered = old.status is Status.CANCELLED, old.status is Status.DONE
    at = tx.now if held else old.ended_at
    error = None if answered else HELD if held else "It was abandoned in kanban-context."
    response = old.response if answered else None
    tx.update(OUTBOX, id, status=old.status, finished_at=at, response=response, error=error)
    bots.count_ended(tx, old.to, old.status)
    task = tx.require(TASK, task_id)
    column = boards.layout(tx, task.board_id).by_role.get(Role.REVIEW if held else Role.DONE)
    tasks.settle(
        tx,
        task,
        idle_state=_IDLE_STATES[old.status],
        column_id=column.id if column else task.column_id,
        position=-at,
        moved_at=at,
        finished_itself=not held,
        stopped_at=None,
    )


def _parse_row(row: dict[str, Any]) -> _OldMessage:
    text = {name: _text(value) for name, value in row.items()}
    sent_at = _time(row["ts"])
    status = {"pending": Status.CANCELLED, "done": Status.DONE}.get(text["status"].strip().lower())
    if not status:
        raise Invalid(f"its status is {text['status'][:40]!r}, neither pending nor done.")
    if text["response_text"] == ABANDONED:
        status = Status.ABANDONED
    sender, to = (bot_name(_slug(text[side]) or "unknown") for side in ("from_bot", "to_bot"))
    return _OldMessage(
        f"{row['id']} {sent_at!r} {sender} {to}",
        sender,
        to,
        text["subject"],
        text["body"] if text["body"].strip() else text["subject"],
        text["kanban_task_id"].strip(),
        status,
        text["response_text"],
        sent_at,
        _time(row["completed_at"]) if row["completed_at"] else sent_at,
    )


def _slug(name: str) -> str:
    """Make a valid bot name. The old plugin allowed any text."""
    return re.sub(r"[^\w.-]+", "-", name).strip("-.")


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if value is None else str(value)


def _time(value: object) -> float:
    if isinstance(value, int | float) and 0 <= value < 1e11:
        return float(value)
    if isinstance(value, str) and re.match(r"\d{10}|\d{4}-", value):
        return parse_time(value, 0)
    raise Invalid(f"{_text(value)[:40]!r} is not a time in seconds since 1970.")
