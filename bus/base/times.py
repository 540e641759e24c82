"""Parse and format durations and times as people write them."""

import re
from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING

from bus.errors import Invalid

if TYPE_CHECKING:
    from datetime import datetime, timedelta

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_WORDS = {"sec": "s", "second": "s", "min": "m", "minute": "m", "hr": "h", "hour": "h"}
_WORDS |= {"day": "d", "week": "w"}
_PART = r"(\d+(?:\.\d+)?|\.\d+) *([a-z]+) *"
MAX_DURATION = 100 * 365 * 86400
MAX_BACKOFF = 3600
_EPOCH_SECONDS_START = 1_000_000_000  # 31 years as a duration, so nobody means it as one


def parse_duration(value: float | str) -> float:
    """Return the seconds in a number, or in text such as "90s", "1.5h" or "1h 30m"."""
    try:
        total = float(value)
    except (ValueError, OverflowError):
        total = _sum_of_parts(str(value).strip().lower())
    if not 0 <= total <= MAX_DURATION:
        raise Invalid(f'{str(value)[:40]!r} is not a duration, such as 90, "90s", "1.5h" or "7d".')
    return total


def _sum_of_parts(text: str) -> float:
    if len(text) > 40 or not re.fullmatch(f"(?:{_PART})+", text):
        return -1
    return sum(
        float(number) * _UNITS.get(_WORDS.get(unit.removesuffix("s"), unit), float("nan"))
        for number, unit in re.findall(_PART, text)
    )


def parse_time(value: "float | str | datetime | timedelta", now: float) -> float:
    """Return epoch seconds for a delay ("20m"), the next "09:30", or an ISO date."""
    from datetime import datetime, time, timedelta  # here, as every command imports this module

    if isinstance(value, datetime):
        return value.timestamp()
    if isinstance(value, timedelta):
        return now + value.total_seconds()
    text = str(value).strip()
    try:
        if re.fullmatch(r"\d{10}(\.\d*)?", text) and float(text) >= _EPOCH_SECONDS_START:
            return float(text)
        if re.fullmatch(r"\d?\d:\d\d(:\d\d)?", text):
            clock = time(*map(int, text.split(":")))  # type: ignore[arg-type]
            today = datetime.combine(datetime.fromtimestamp(now), clock)
            return (today if today.timestamp() > now else today + timedelta(days=1)).timestamp()
        if re.match(r"\d{4}-|\d{8}", text):
            # Converting to local time rejects a year that could not be displayed later.
            return datetime.fromisoformat(text.upper()).astimezone().timestamp()
        return now + parse_duration(text.lower().removeprefix("in "))
    except (ValueError, OverflowError, Invalid):
        raise Invalid(
            f'{text[:40]!r} is not a time. Give a delay ("20m"), a time of day ("09:30") '
            'or a date with the year first ("2027-03-01 09:30").'
        ) from None


def format_duration(duration: float) -> str:
    """Format a duration in its largest unit: "40ms", "3s", "5m", "2h", "7d"."""
    for unit in "dhms":
        if duration >= _UNITS[unit] * (2 if unit in "dh" else 1):
            return f"{duration / _UNITS[unit]:.0f}{unit}"
    return f"{max(duration, 0) * 1000:.0f}ms"


def ago(duration: float) -> str:
    return "just now" if duration < 1 else f"{format_duration(duration)} ago"


def backoff(first: float, failures: int, longest: float = MAX_BACKOFF) -> float:
    """Return a delay that doubles with each failure, with jitter to spread out retries."""
    from random import uniform

    return float(min(first * 2 ** min(failures - 1, 30), max(longest, first)) * uniform(1, 1.25))


def countdown(timeout: float | None) -> Callable[[], float]:
    """Return a function that gives the seconds left. A timeout of None never runs out."""
    deadline = monotonic() + (float("inf") if timeout is None else timeout)
    return lambda: deadline - monotonic()
