"""Record events and alerts, and pass each event to its subscribers."""

from collections.abc import Callable
from typing import Any, NamedTuple

from sqlalchemy import func, select

from bus.base.states import EventKind, Topic
from bus.base.text import one_line
from bus.settings import Settings
from bus.store.models import ALERT, EVENT, TASK, TaskRow
from bus.store.sql import arg
from bus.store.transaction import Tx


class TaskIds(NamedTuple):
    """A task's id and its board's, for when its row has not been read."""

    id: int
    board_id: int


class Emitted(NamedTuple):
    """An event as its subscribers get it."""

    kind: EventKind
    task_id: int | None
    message_id: int | None
    decision_id: int | None
    detail: str
    origin: dict[str, Any] | None  # the chat that a question is asked in


Subscriber = Callable[[Tx, Emitted], None]

_subscribers: list[tuple[Subscriber, Callable[[Settings], bool]]] = []

LAST_ID = select(func.coalesce(func.max(EVENT.c.id), 0))
_ALERT = select(ALERT.c.id).where(ALERT.c.key == arg("key"))


def subscribe(subscriber: Subscriber, *, when: Callable[[Settings], bool]) -> None:
    """Call `subscriber` for each event, in the event's transaction, while `when` holds."""
    _subscribers.append((subscriber, when))


def emit(
    tx: Tx,
    kind: EventKind,
    task: TaskRow | TaskIds | None = None,
    detail: str = "",
    *,
    message_id: int | None = None,
    decision_id: int | None = None,
    actor: str | None = None,
    origin: dict[str, Any] | None = None,
) -> None:
    """Record an event, and pass it to the subscribers."""
    task_id, board_id = (task.id, task.board_id) if task else (None, None)
    tx.append(
        EVENT,
        at=tx.now,
        kind=kind,
        actor=actor or tx.actor.name,
        board_id=board_id,
        task_id=task_id,
        message_id=message_id,
        detail=detail and one_line(detail, 300),
    )
    tx.wake.add(Topic.EVENT)
    for subscriber, wanted in _subscribers:
        if wanted(tx.settings):
            subscriber(tx, Emitted(kind, task_id, message_id, decision_id, detail, origin))


def alert(
    tx: Tx, key: str, text: str, task_id: int | None = None, kind: EventKind = EventKind.ALERT
) -> None:
    """Raise an alert for the operator, unless one with that key exists."""
    if not tx.value(_ALERT, key=key):
        tx.append(ALERT, key=key, at=tx.now, task_id=task_id, text=text)
        emit(tx, kind, tx.get(TASK, task_id), text)
