"""A typed key-value store, for small values that must survive a restart."""

import json
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, Generic, TypeVar, overload

from pydantic import TypeAdapter

from bus.settings import Settings
from bus.store.models import MEMO
from bus.store.sql import arg, in_list
from bus.store.transaction import Tx

V = TypeVar("V")
Lifetime = Callable[[Settings], float]

_MATCHES_KEY = (MEMO.c.topic == arg("topic")) & (MEMO.c.key == arg("key"))
_ONE = MEMO.select().where(_MATCHES_KEY)
_DELETE = MEMO.delete().where(_MATCHES_KEY)
_ALL = MEMO.select().where(MEMO.c.topic == arg("topic")).order_by(MEMO.c.at)
_OF_TASKS = MEMO.select().where(in_list(MEMO.c.task_id, "ids"))
_EXPIRE = MEMO.delete().where(MEMO.c.topic == arg("topic"), MEMO.c.at < arg("cutoff"))

_lifetimes: dict[str, Lifetime] = {}
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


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
        """Return every value by its key, the least recently written first."""
        rows = tx.all(_ALL, topic=self._topic)
        return {row.key: from_json(self._kind, row.value) for row in rows}

    def of_tasks(self, tx: Tx, ids: list[int]) -> dict[int, V]:
        """Return the values that were stored with one of these as `task_id`, by that id."""
        rows = (row for row in tx.all(_OF_TASKS, ids=str(ids)) if row.topic == self._topic)
        return {row.task_id: from_json(self._kind, row.value) for row in rows if row.task_id}

    def written_at(self, tx: Tx, key: str | int) -> float | None:
        row = tx.one(_ONE, topic=self._topic, key=str(key))
        return row.at if row else None

    def put(self, tx: Tx, key: str | int, value: V, task_id: int | None = None) -> None:
        """Store a value. With `task_id`, it is deleted when that task is."""
        self.delete(tx, key)
        text = to_json(value)
        tx.append(MEMO, topic=self._topic, key=str(key), task_id=task_id, at=tx.now, value=text)

    def delete(self, tx: Tx, key: str | int) -> None:
        tx.post(_DELETE, topic=self._topic, key=str(key))


def expire(tx: Tx, now: float) -> None:
    """Delete the values that have outlived their bucket's lifetime."""
    for topic, lifetime in list(_lifetimes.items()):  # another thread may be importing one
        tx.post(_EXPIRE, topic=topic, cutoff=now - lifetime(tx.settings))


def to_json(value: object) -> str:
    """Like `json.dumps`, but a NamedTuple or a dataclass becomes an object."""
    return json.dumps(_named(value))


def from_json(kind: type[V], text: str) -> V:
    """Parse what `to_json` wrote. Raises ValueError if it is not a `kind`."""
    return _adapter(kind).validate_python(json.loads(text))  # type: ignore[no-any-return]


def _named(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, dict):
        return {key: _named(item) for key, item in value.items()}
    return [_named(item) for item in value] if isinstance(value, list | tuple) else value
