"""Translate the kanban-context plugin's environment variables into settings."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ValidationError

from bus.errors import ConfigError
from bus.settings.fields import Section
from bus.settings.services import Context, Maintenance
from bus.settings.telegram import Telegram


def _pairs(text: str) -> dict[str, str]:
    entries = (entry.split("=") for entry in text.split(",") if entry.strip())
    return {key.strip(): value.strip() for key, value in entries}


def _with_unit(unit: str) -> Callable[[str], str]:
    return lambda text: f"{float(text):f}".rstrip("0").rstrip(".") + unit


VARIABLES: dict[str, tuple[str, str, Callable[[str], Any]]] = {
    "KANBAN_CONTEXT_EVENT_LIMIT": ("context", "events", int),
    "KANBAN_CONTEXT_LOOKBACK_H": ("context", "lookback", _with_unit("h")),
    "KANBAN_CONTEXT_CLEANUP_INTERVAL": ("maintenance", "interval", _with_unit("s")),
    "KANBAN_CONTEXT_OUTBOX_RETENTION": ("maintenance", "keep_finished", _with_unit("d")),
    "KANBAN_CONTEXT_LOG_RETENTION": ("maintenance", "keep_logs", _with_unit("d")),
    "KANBAN_CONTEXT_TOPIC_MAP": ("telegram", "topics", _pairs),
    "KANBAN_CONTEXT_MENTION_MAP": ("telegram", "mentions", _pairs),
}
_SECTIONS: dict[str, type[Section]] = {
    "context": Context,
    "maintenance": Maintenance,
    "telegram": Telegram,
}


def translate(env: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    """Return the variables as tables of bus.toml. Raises for an invalid one."""
    tables: dict[str, dict[str, Any]] = {}
    for variable, (table, key, convert) in VARIABLES.items():
        if text := env.get(variable, "").strip():
            parse_variable(variable, text)
            tables.setdefault(table, {})[key] = convert(text)
    return tables


def parse_all(env: Mapping[str, str]) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the valid variables' values, and the invalid ones' error messages."""
    values, faults = {}, {}
    for variable in VARIABLES:
        if text := env.get(variable, "").strip():
            try:
                values[variable] = parse_variable(variable, text)
            except ConfigError as error:
                faults[variable] = str(error)
    return values, faults


def parse_variable(variable: str, text: str) -> Any:
    """Parse and validate one variable, and return the setting's value."""
    table, key, convert = VARIABLES[variable]
    try:
        return getattr(_SECTIONS[table].model_validate({key: convert(text)}), key)
    except ValidationError as error:
        rule = error.errors()[0]["msg"].removeprefix("Value error, ").replace("Input ", "it ")
        raise ConfigError(f"{variable} is {text!r}, but {rule.rstrip('.')}.") from None
    except ValueError:
        forms: dict[Any, str] = {_pairs: "KEY=VALUE, with commas between", int: "a whole number"}
        form = forms.get(convert, "a number")
        raise ConfigError(f"{variable} must be {form}, not {text!r}.") from None
