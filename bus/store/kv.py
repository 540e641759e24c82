"""A typed key-value store, for small values that must outlast a restart."""

import json
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, Generic, TypeVar, overload

from pydantic import TypeAdapter
from sqlalchemy import select

from bus.base.operation import reading
from bus.settings import Settings
from bus.store.models import MEMO
from bus.store.sql import arg
from bus.store.transaction import Tx

V = TypeVar("V")
Lifetime = Callable[[Settings], float]

_IS_THIS = (MEMO.c.topic == arg("topic")) & (MEMO.c.key == arg("key"))
_ONE = select(MEMO).where(_IS_THIS)
_FORGET = MEMO.delete().where(_IS_THIS)
_TOPIC = select(MEMO).where(MEMO.c.topic == arg("topic")).order_by(MEMO.c.at)
_EXPIRE = MEMO.delete().where(MEMO.c.topic == arg("topic"), MEMO.c.at < arg("cutoff"))

_lifetimes: dict[str, Lifetime] = {}
_adapter = cache(TypeAdapter[Any])


class Bucket(Generic[V]):
    """Values of one type, by key. Declare it once, in the module that uses it.

    Use a NamedTuple or a dataclass for a value with several parts. Fields are stored by name, so
    a new one needs only a default. Renaming or removing one needs a migration.

    With a `lifetime`, maintenance deletes a value that many seconds after it was last written,
    provided that its process has imported the bucket.
    """

    def __init__(self, topic: str, kind: type[V], lifetime: Lifetime | None = None) -> None:
        self._topic, self._kind = topic, kind
        if lifetime:
            _lifetimes[topic] = lifetime

    @overload
    def get(self, tx: Tx, key: str | int) -> V | None: ...
    @overload
    def get(self, tx: Tx, key: str | int, default: V) -> V: ...
    def get(self, tx: Tx, key: str | int, default: V | None = None) -> V | None:
        row = tx.one(_ONE, topic=self._topic, key=str(key))
        return from_json(self._kind, row.value) if row else default

    def all(self, tx: Tx) -> dict[str, V]:
        """Every value by its key, the least recently written first."""
        rows = tx.all(_TOPIC, topic=self._topic)
        return {row.key: from_json(self._kind, row.value) for row in rows}

    def written_at(self, tx: Tx, key: str | int) -> float | None:
        row = tx.one(_ONE, topic=self._topic, key=str(key))
        return row.at if row else None

    def put(self, tx: Tx, key: str | int, value: V, task_id: int | None = None) -> None:
        """Store a value. With `task_id`, it is deleted when that task is."""
        self.delete(tx, key)
        text = to_json(value)
        tx.append(MEMO, topic=self._topic, key=str(key), task_id=task_id, at=tx.now, value=text)

    def delete(self, tx: Tx, key: str | int) -> None:
        tx.post(_FORGET, topic=self._topic, key=str(key))


def expire(tx: Tx, now: float) -> None:
    """Delete the values that have outlived their bucket's lifetime."""
    for topic, lifetime in list(_lifetimes.items()):  # another thread may be importing one
        tx.post(_EXPIRE, topic=topic, cutoff=now - lifetime(tx.settings))


def to_json(value: object) -> str:
    """Like `json.dumps`, but a NamedTuple or a dataclass becomes an object."""
    return json.dumps(_named(value))


def from_json(kind: type[V], text: str) -> V:
    """Rebuild what `to_json` wrote. Raises ValueError if it is not a `kind`."""
    return _adapter(kind).validate_python(json.loads(text))  # type: ignore[no-any-return]


def _named(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, dict):
        return {key: _named(item) for key, item in value.items()}
    return [_named(item) for item in value] if isinstance(value, list | tuple) else value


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
