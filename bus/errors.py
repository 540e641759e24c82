"""The errors that the bus raises on purpose. Each message names the cause, and can be printed."""

from collections.abc import Iterable, Sequence
from typing import Any

MAX_SUGGESTED = 20


class BusError(Exception):
    """The base class of every error below."""


class Invalid(BusError):
    """The input is invalid."""


class NotFound(BusError):
    """There is no bot, message, task, board or column with that name."""


class TooLarge(Invalid):
    """A proxy did not pass the request on, because of its size."""


class Refused(BusError):
    """A rule forbids the action in the current state."""


class Forbidden(Refused):
    """The caller lacks permission."""


class Stale(Refused):
    """The run has ended, so it can no longer act."""


class NeedsConfirmation(Refused):
    """The action is destructive. Ask a person, then call again with `confirm`."""


class HasUnmergedWork(Refused):
    """The card has unmerged work. Ask a person, with `unmerged_work`, and then call `finish`."""


class Brake(Refused):
    """A loop, flood or deadlock was stopped. Errors with the same key raise one alert."""

    def __init__(self, reason: str, key: str = "", task_id: int | None = None) -> None:
        super().__init__(reason)
        self.key = key
        self.task_id = task_id


class ConfigError(BusError):
    """The settings are invalid."""


class StoreError(BusError):
    """The database cannot be used: it is busy, full, damaged, unreachable or too new."""


class Busy(StoreError):
    """The daemon is at capacity. Nothing was done, so the call is safe to repeat."""


class Unreachable(StoreError):
    """The daemon did not accept the call, so nothing happened."""


class NoResponse(StoreError):
    """The daemon accepted the call but did not answer, so it may have taken effect."""


class Unanswered(BusError):
    """A request ended without an answer."""


class WaitTimeout(BusError, TimeoutError):
    """The wait timed out. The work itself continues."""

    def __init__(self, reason: str, id: int | None = None, messages: Sequence[Any] = ()) -> None:
        super().__init__(reason)
        self.id = id
        self.messages = messages  # all those of a wait for several, as they stand


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """Return a hint for an unknown name: the closest known one, or else a list, or `otherwise`."""
    from difflib import get_close_matches

    names = sorted(known)
    if close := get_close_matches(word.lower()[:100], names, n=1):
        return f"Did you mean {close[0]!r}?"
    if otherwise or not names:
        return otherwise or "There are none yet."
    more = f", and {len(names) - MAX_SUGGESTED:,} more" if len(names) > MAX_SUGGESTED else ""
    return f"There is: {', '.join(names[:MAX_SUGGESTED])}{more}."
