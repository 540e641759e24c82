"""Crontab expressions, with the meaning that cron gives them.

APScheduler finds the matching wall-clock times. It is handed plain lists of numbers and no time
zone, because its own rules differ from cron's: its week starts on Monday, it wants both day
fields to match, and it fires twice in the hour that autumn repeats.

cronsim (2.9) cannot replace this. It refuses ranges that wrap, such as fri-mon and 22-2, and drops
`* 2 * * *` on the night that 02:00 is skipped. Even given plain lists, it misses a firing of
`35 * * * *` when the clocks go back by half an hour.
"""

import bisect
import calendar
import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from apscheduler.triggers.combining import OrTrigger
from apscheduler.triggers.cron import CronTrigger

SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
ITEM = re.compile(r"(?:\*|(?P<first>\w+)(?:-(?P<last>\w+))?)(?:/(?P<step>\d{1,9}))?", re.ASCII)
LEAP_YEAR = 2000


@dataclass(frozen=True)
class CronField:
    label: str
    low: int
    high: int
    names: str = ""
    high_is_low: bool = False

    def parse(self, text: str) -> set[int]:
        return {value for item in text.split(",") for value in self._expand(item)}

    def _expand(self, item: str) -> set[int]:
        match = ITEM.fullmatch(item)
        if not match:
            raise ValueError(f"{self.label}: {item!r} must look like *, 5, 1-5, */2 or 1-5/2")
        first, last = self.low, self.high
        if match["first"]:
            first, last = self._value(match["first"]), self._value(match["last"] or match["first"])
        if match["step"] and match["first"] and not match["last"]:
            raise ValueError(f"{self.label}: the step in {item!r} must follow * or a range")
        cycle = self.high - self.low + (0 if self.high_is_low else 1)
        step = int(match["step"] or 1)
        if not 1 <= step <= cycle:
            raise ValueError(f"{self.label}: the step in {item!r} must be from 1 to {cycle}")
        if last < first:  # fri-mon, 22-2
            last += cycle
        return {(value - self.low) % cycle + self.low for value in range(first, last + 1, step)}

    def _value(self, word: str) -> int:
        names = self.names.split()
        for value, name in enumerate(names, self.low):
            if len(word) >= 3 and name.startswith(word):
                return value
        if word.isdigit() and len(word) < 10 and self.low <= int(word) <= self.high:
            return int(word)
        rule = f"from {self.low} to {self.high}"
        if names:
            rule += f", or a name from {names[0][:3]} to {names[-1][:3]}"
        raise ValueError(f"{self.label}: {word!r} must be {rule}")


MONTHS = "january february march april may june july august september october november december"
WEEKDAYS = "sunday monday tuesday wednesday thursday friday saturday"
FIELDS = (
    CronField("minute", 0, 59),
    CronField("hour", 0, 23),
    CronField("day of month", 1, 31),
    CronField("month", 1, 12, MONTHS),
    CronField("day of week", 0, 7, WEEKDAYS, high_is_low=True),
)


class Cron:
    """When a crontab expression fires, in `timezone` or else in the machine's zone.

    When the clocks change, an expression for every hour keeps its rhythm. Any other fires once
    for a time that comes twice (the first time), and at the jump for a time that is skipped.
    """

    def __init__(self, expression: str, timezone: str | None = None) -> None:
        texts = _split(expression)
        minutes, hours, days, months, weekdays = map(CronField.parse, FIELDS, texts)
        self._zone = None if timezone is None else _find_zone(timezone)
        self._every_hour = len(hours) == 24

        # Cron's rule: either day field may match, unless one of them starts with a star.
        if texts[2].startswith("*") or texts[4].startswith("*"):
            choices = [(days, weekdays)]
        else:
            choices = [(days, set(range(7))), (set(range(1, 32)), weekdays)]
        longest_month = max(calendar.monthrange(LEAP_YEAR, month)[1] for month in months)
        triggers = [
            CronTrigger(
                minute=_listed(minutes),
                hour=_listed(hours),
                day=_listed(of_month),
                month=_listed(months),
                day_of_week=_listed({(day - 1) % 7 for day in of_week}),
                timezone=UTC,
            )
            for of_month, of_week in choices
            if min(of_month) <= longest_month
        ]
        if not triggers:
            raise ValueError(
                f"day of month: month {texts[3]} has no day {texts[2]}, so this never fires"
            )
        self._trigger = OrTrigger(triggers)

    def next_after(self, moment: float) -> float:
        """Return the first firing strictly later than `moment`. Both are epoch seconds."""
        now = self._wall_time(moment)
        searches = [self._firings(now, fold=0)]
        if self._every_hour:
            # Just before the clocks go back, wall times that have passed will come again.
            setback = self._instant(now, fold=1) - self._instant(now, fold=now.fold)
            searches.append(self._firings(now - timedelta(seconds=setback), fold=1))
        return min(next(firing for firing in search if firing > moment) for search in searches)

    def _firings(self, start: datetime, fold: int) -> Iterator[float]:
        """Yield each matching instant from `start` on. `fold` picks among repeated wall times."""
        cursor = start.replace(tzinfo=UTC)
        while cursor := self._trigger.get_next_fire_time(None, cursor):
            wall_time = cursor.replace(tzinfo=None)
            first, second = self._instant(wall_time, fold=0), self._instant(wall_time, fold=1)
            if first <= second:
                yield second if fold else first
            elif not self._every_hour:  # The clock skips this time: find the jump.
                around = range(int(second), int(first) + 1)
                yield float(around[bisect.bisect(around, wall_time, key=self._wall_time)])
            cursor += timedelta(minutes=1)

    def _wall_time(self, instant: float) -> datetime:
        return datetime.fromtimestamp(instant // 1, self._zone).replace(tzinfo=None)

    def _instant(self, wall_time: datetime, fold: int) -> float:
        return wall_time.replace(tzinfo=self._zone, fold=fold).timestamp()


def _split(expression: str) -> list[str]:
    text = expression.strip().lower()
    if text.startswith("@") and text not in SHORTHANDS:
        raise ValueError(f"{expression!r} must be one of {', '.join(SHORTHANDS)}")
    texts = SHORTHANDS.get(text, text).split()
    if len(texts) != len(FIELDS):
        labels = ", ".join(field.label for field in FIELDS)
        raise ValueError(f"{expression!r} must have 5 fields ({labels}), not {len(texts)}")
    return texts


def _find_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        known = {zone.lower(): zone for zone in available_timezones()}
    wanted = name.strip().lower()
    if wanted in known:
        return ZoneInfo(known[wanted])
    close = difflib.get_close_matches(wanted, known, n=1)
    hint = f"; did you mean {known[close[0]]}?" if close else ""
    raise ValueError(f"timezone: {name!r} must be an IANA name such as Europe/Lisbon{hint}")


def _listed(values: set[int]) -> str:
    return ",".join(map(str, sorted(values)))
