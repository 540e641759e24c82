"""Everything that the bus raises on purpose. Each message names the cause, and is fit to print."""

from collections.abc import Iterable


class BusError(Exception):
    """The base of them all."""


class Invalid(BusError):
    """The input makes no sense."""


class NotFound(BusError):
    """No bot, message, task, board or column goes by that name."""


class Refused(BusError):
    """A rule forbids it, as things stand."""


class Forbidden(Refused):
    """This caller may not do it."""


class Stale(Refused):
    """The run is over, so its word no longer counts."""


class NeedsConfirmation(Refused):
    """It would destroy something. Ask a person, then call again with `confirm`."""


class Brake(Refused):
    """A loop, flood or deadlock was stopped. Trips that share a key raise one alert."""

    def __init__(self, reason: str, key: str = "", task_id: int | None = None) -> None:
        super().__init__(reason)
        self.key = key
        self.task_id = task_id


class ConfigError(BusError):
    """The settings are wrong."""


class StoreError(BusError):
    """The database cannot be used: it is busy, full, damaged, unreachable or too new."""


class Busy(StoreError):
    """The daemon has no room for this call just now. Nothing was done, so it is safe to repeat."""


class Unanswered(BusError):
    """A request ended without an answer."""


class WaitTimeout(BusError, TimeoutError):
    """The wait is over, and the work goes on."""

    def __init__(self, reason: str, id: int | None = None) -> None:
        super().__init__(reason)
        self.id = id


def suggest(word: str, known: Iterable[str]) -> str:
    """The sentence that follows "there is no such thing as `word`"."""
    from difflib import get_close_matches

    names = sorted(known)
    if close := get_close_matches(word.lower()[:100], names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"There is: {', '.join(names[:20])}." if names else "There are none yet."
