"""Reads recent events from Hermes's own kanban boards, and formats them for a prompt."""

import json
import logging
import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from bus.base.agents import HERMES
from bus.base.text import one_line, pluralize, quoted
from bus.base.times import ago

TITLE = "Recent Hermes Kanban Activity"
MAX_EVENTS_READ = 1000
_LATEST = """
    SELECT event.id, event.created_at, event.task_id, task.title, event.kind, event.payload
    FROM task_events AS event JOIN tasks AS task ON task.id = event.task_id
    ORDER BY event.id DESC LIMIT ?
"""
_DETAILS = ("status", "reason", "summary", "assignee")

log = logging.getLogger("crossbus")


class Event(NamedTuple):
    board: str
    id: int
    at: float
    task: str
    title: str
    kind: str
    payload: str | None


def latest(hermes_home: Path) -> list[Event]:
    """Return the recent events of every board, newest first."""
    root, _ = HERMES.locate(hermes_home)
    root = Path(os.environ.get("HERMES_KANBAN_HOME") or root).expanduser()
    boards = {file.parent.name: file for file in root.glob("kanban/boards/*/kanban.db")}
    events: list[Event] = []
    for board, file in (boards | {"default": root / "kanban.db"}).items():
        if file.exists():
            uri = f"{file.absolute().as_uri()}?mode=ro"
            try:
                with closing(sqlite3.connect(uri, uri=True, timeout=0.1)) as database:
                    rows = database.execute(_LATEST, [MAX_EVENTS_READ])
                    events += (Event(board, *row) for row in rows)
            except sqlite3.Error as error:
                log.info("%s is left out of the context: %s", file, error)
    return sorted(events, key=lambda event: (event.at, event.id), reverse=True)


def marks(events: list[Event]) -> dict[str, int]:
    """Return the id of each board's last event."""
    return {event.board: event.id for event in sorted(events, key=lambda event: event.id)}


def section(events: list[Event], *, after: dict[str, int], since: float, limit: int) -> str:
    """Format the events later than `after` and `since`. A task's heartbeats share a line."""
    groups: dict[tuple[str, str | int], list[Event]] = {}
    for event in events:
        if event.at >= since and event.id > after.get(event.board, 0):
            key = event.task if event.kind == "heartbeat" else event.id
            groups.setdefault((event.board, key), []).append(event)
    lines = [_line(group) for group in reversed(list(groups.values())[:limit])]
    return "\n".join([f"[{TITLE}]", *lines, f"[End {TITLE}]"]) if lines else ""


def _line(group: list[Event]) -> str:
    event = group[0]
    what = one_line(event.kind.replace("_", " "), 40)
    if event.kind == "heartbeat":
        what = f"worker alive ({pluralize(len(group), 'heartbeat')})"
    elif event.kind != "created" and (detail := _detail(event.payload)):
        what += f" {quoted(str(detail), 160)}"
    where = one_line(f"{event.board}, {event.task}", 100)
    return f"- {ago(time.time() - event.at)}, {where} {quoted(str(event.title), 80)}: {what}"


def _detail(payload: str | None) -> object:
    try:
        fields = json.loads(payload or "{}")
        return next((fields[key] for key in _DETAILS if fields.get(key)), None)
    except (ValueError, AttributeError):
        return None
