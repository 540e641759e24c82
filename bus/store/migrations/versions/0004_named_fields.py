"""Name the fields of values that were stored by position, and split `decision.gate` in two."""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_MEMOS = sa.text("SELECT topic, key, value FROM memo")
_SET_MEMO = sa.text(
    "UPDATE memo SET topic = :new_topic, key = :new_key, value = :value "
    "WHERE topic = :topic AND key = :key"
)
_TRAILS = sa.text("SELECT id, trail FROM outbox WHERE trail IS NOT NULL")
_SET_TRAIL = sa.text("UPDATE outbox SET trail = :trail WHERE id = :id")
# A gate's name begins with a letter. A file's request for a move had its column's id there.
_MOVES = """
    UPDATE decision SET column_id = CAST(gate AS BIGINT), gate = NULL
    WHERE substr(gate, 1, 1) BETWEEN '0' AND '9'
"""
_FIELDS = {
    "chat account": "id username bots receives",
    "chat posted": "bot task decision",
    "chat ration": "since used",
    "context": "event messages answers decisions",
    "session": "at event text",
}


def upgrade() -> None:
    database = op.get_bind()
    op.execute(_MOVES)
    memos = []
    for topic, key, text in database.execute(_MEMOS):
        if converted := _convert(topic, key, json.loads(text)):
            new_topic, new_key, value = converted
            changes = {"new_topic": new_topic, "new_key": new_key, "value": json.dumps(value)}
            memos.append({"topic": topic, "key": key} | changes)
    if memos:
        database.execute(_SET_MEMO, memos)
    for id, text in database.execute(_TRAILS).all():
        trail = _named("cause first depth routes doubtful", json.loads(text))
        database.execute(_SET_TRAIL, {"id": id, "trail": json.dumps(trail)})


def _convert(topic: str, key: str, value: Any) -> tuple[str, str, Any] | None:
    """A memo's new topic, key and value, or None if it stays as it is."""
    match topic, value:
        case "context", dict() if key.endswith(" marks"):
            return "context marks", key.removesuffix(" marks"), value
        case _, list() if topic in _FIELDS:
            return topic, key, _named(_FIELDS[topic], value)
        case "chat buttons", _:
            return topic, key, [_named("speaker chat topic message", one) for one in value]
        case "schedule", {"rule": rule}:
            return topic, key, value | {"rule": _named("cron timezone", rule)}
        case _, {"sheet": list(sheet)} if topic.startswith("task files "):
            return topic, key, value | {"sheet": _named("title role request refined scope", sheet)}
        case "maintenance", _ if key == "awake":
            return "uptime awake", key, _named("host seconds", value)
        case "maintenance", _ if key == "gaps":
            return "uptime gaps", key, [_named("start end", gap) for gap in value]
        case "brakes", _ if key.startswith("trail "):
            senders = [name for name in value if name.startswith("cause of ")]
            causes = {name.removeprefix("cause of "): value.pop(name) for name in senders}
            return "loops", key, value | {"last_causes": causes}
    return None


def _named(fields: str, values: list[Any]) -> dict[str, Any]:
    return dict(zip(fields.split(), values, strict=False))
