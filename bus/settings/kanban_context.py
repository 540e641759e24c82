"""The kanban-context plugin's variables, as settings of ours."""

from collections.abc import Callable, Mapping
from typing import Any

from bus.errors import ConfigError


def _pairs(text: str) -> dict[str, str]:
    entries = (entry.split("=") for entry in text.split(",") if entry.strip())
    return {key.strip(): value.strip() for key, value in entries}


VARIABLES: dict[str, tuple[str, str, Callable[[str], Any]]] = {
    "KANBAN_CONTEXT_EVENT_LIMIT": ("context", "events", int),
    "KANBAN_CONTEXT_LOOKBACK_H": ("context", "lookback", lambda hours: f"{float(hours):g}h"),
    "KANBAN_CONTEXT_CLEANUP_INTERVAL": ("maintenance", "interval", float),
    "KANBAN_CONTEXT_OUTBOX_RETENTION": ("maintenance", "keep_finished", lambda d: f"{float(d):g}d"),
    "KANBAN_CONTEXT_LOG_RETENTION": ("maintenance", "keep_logs", lambda d: f"{float(d):g}d"),
    "KANBAN_CONTEXT_TOPIC_MAP": ("telegram", "topics", _pairs),
    "KANBAN_CONTEXT_MENTION_MAP": ("telegram", "mentions", _pairs),
}


def translate(env: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    tables: dict[str, dict[str, Any]] = {}
    for variable, (table, key, convert) in VARIABLES.items():
        if text := env.get(variable, "").strip():
            try:
                tables.setdefault(table, {})[key] = convert(text)
            except ValueError:
                form = (
                    "a list of KEY=VALUE with commas between" if convert is _pairs else "a number"
                )
                raise ConfigError(f"{variable} must be {form}, not {text!r}.") from None
    return tables
