"""Small things to remember across restarts, and duties that one host holds at a time."""

import json
from typing import Any

from sqlalchemy import select

from bus.base.operation import reading
from bus.store.models import MEMO
from bus.store.sql import arg
from bus.store.transaction import Tx

_IS_THIS = (MEMO.c.topic == arg("topic")) & (MEMO.c.key == arg("key"))
_ONE = select(MEMO).where(_IS_THIS)
_FORGET = MEMO.delete().where(_IS_THIS)
_TOPIC = select(MEMO).where(MEMO.c.topic == arg("topic")).order_by(MEMO.c.at)


@reading
def recall(tx: Tx, topic: str, key: str, default: Any = None) -> Any:
    row = tx.one(_ONE, topic=topic, key=key)
    return json.loads(row.value) if row else default


@reading
def recall_all(tx: Tx, topic: str) -> dict[str, Any]:
    """The oldest first."""
    return {row.key: json.loads(row.value) for row in tx.all(_TOPIC, topic=topic)}


def remember(tx: Tx, topic: str, key: str, value: Any, task_id: int | None = None) -> None:
    """A memo about a task is deleted with the task."""
    forget(tx, topic, key)
    tx.append(MEMO, topic=topic, key=key, task_id=task_id, at=tx.now, value=json.dumps(value))


def forget(tx: Tx, topic: str, key: str) -> None:
    tx.post(_FORGET, topic=topic, key=key)


def hold_duty(tx: Tx, duty: str) -> bool:
    """Take or keep a duty. Another host takes it over once this one has stopped asking."""
    if not tx.backend.shared:
        return True
    host, term = tx.home.host, tx.settings.dispatcher.silent_after
    row = tx.one(_ONE, topic="duty", key=duty)
    if row and json.loads(row.value) != host and abs(tx.now - row.at) < term:
        return False
    remember(tx, "duty", duty, host)
    return True


def give_up_duties(tx: Tx) -> None:
    for duty, host in recall_all(tx, "duty").items():
        if host == tx.home.host:
            forget(tx, "duty", duty)
