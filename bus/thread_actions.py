"""Acting on an outside thread. Each act is a delivery, which that host's adapter carries out."""

import json
from typing import Any

from sqlalchemy import select

from bus import boards, deliveries
from bus.models import DELIVERY
from bus.states import Progress, Role
from bus.store.sql import Row, arg
from bus.store.transaction import Tx

_ASKED = (
    select(DELIVERY.c.payload)
    .where(DELIVERY.c.task_id == arg("task_id"), DELIVERY.c.status == Progress.PENDING)
    .where(DELIVERY.c.channel == arg("source"))
    .order_by(DELIVERY.c.id.desc())
)


def can_act(tx: Tx, task: Row) -> bool:
    return bool(task.source == "bb" and tx.settings.bb.url)


def request(tx: Tx, task: Row, action: str, **payload: Any) -> bool:
    """Ask the thread's host to act. False if the card has no thread that we can act on."""
    if not can_act(tx, task):
        return False
    payload["thread"] = task.thread
    deliveries.owe(
        tx, channel=task.source, lane=task.thread, kind=action, payload=payload, task_id=task.id
    )
    return True


def must_agree(tx: Tx, task: Row, column: Row, below: int | None, *, confirm: bool) -> bool:
    """Whether a move has to archive or unarchive the thread first. If so, that is now asked for."""
    entering, leaving = column.role == Role.DONE, boards.role_of(tx, task) == Role.DONE
    if entering == leaving or not boards.layout(tx, task.board_id).settings.archive_on_done:
        return False
    action = "archive" if entering else "unarchive"
    return request(tx, task, action, column=column.id, below=below, confirmed=confirm)


def destination(tx: Tx, task: Row) -> str | None:
    """The name of the column that the card will move to, once its thread's host has agreed."""
    columns = boards.layout(tx, task.board_id).by_id
    for (payload,) in (
        tx.all(_ASKED, task_id=task.id, source=task.source) if can_act(tx, task) else ()
    ):
        if column := columns.get(json.loads(payload).get("column")):
            return str(column.name)
    return None
