"""What an agent may change in bus.toml."""

from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from bus.base.actor import Actor
from bus.errors import Forbidden

# These only alter what is displayed.
HARMLESS_SETTINGS = (
    "bots/*/description",
    "context",
    "context/events",
    "context/lookback",
    "board",
    "board/done_visible_days",
    "boards/*/done_visible_days",
)


def check_change(actor: Actor, before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
    """Refuse an agent's edit of bus.toml, unless it changes only harmless settings."""
    old, new = dict(_flattened(before)), dict(_flattened(after))
    changed = [key for key in old | new if old.get(key) != new.get(key)]
    if refused := [key for key in changed if not _is_harmless(key)]:
        raise Forbidden(
            f"Only a person may change {'.'.join(refused[-1])} in bus.toml, "
            f"and {actor.name} is an agent."
        )


def _flattened(
    table: Mapping[str, Any], path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield each key's path and value. Tables are included, as an empty one can define a bot."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield (*path, key), "table"
            yield from _flattened(value, (*path, key))
        else:
            yield (*path, key), repr(value)


def _is_harmless(key: Sequence[str]) -> bool:
    return any(
        len(key) == len(pattern) and all(map(fnmatchcase, map(str.lower, key), pattern))
        for pattern in (setting.split("/") for setting in HARMLESS_SETTINGS)
    )
