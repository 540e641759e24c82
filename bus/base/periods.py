"""Parse a time in the past as people write it, for `--since` and `--until`."""

import calendar
import re
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from bus.base.times import parse_duration
from bus.errors import Invalid

_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_CLOCK = re.compile(r"(.*?)(?:^| |(?<=\d)t)(?:at )?(\d?\d)(?::(\d\d)(?::(\d\d))?)? ?([ap]m)?")
_DAY = timedelta(days=1)
WEEK = 7 * 86400


class Period(NamedTuple):
    """From `start` until before `end`, in epoch seconds. They are equal for a moment."""

    start: float
    end: float


def parse_period(value: float | str, now: float) -> Period:
    """Return the moment ("2h", "09:30") or the whole local period ("yesterday") that is meant."""
    text = " ".join(str(value)[:80].lower().replace(",", " ").split())
    try:
        if text in ("all", "ever", "all time", "0", "0.0"):
            return Period(0, now)
        if days := _days(text, date.fromtimestamp(now)):
            return Period(*map(midnight, days))
        moment = _moment(text, now)
        datetime.fromtimestamp(moment)  # rejects a year that could not be displayed
        return Period(moment, moment)
    except (ValueError, OverflowError, OSError, Invalid):
        raise Invalid(
            f'{str(value).strip()[:40]!r} is not a time. Give an age ("7d", "2h"), a day '
            '("yesterday", "monday", "1 Mar"), "last month", or a date with the year first '
            '("2027-03-01 09:30").'
        ) from None


def parse_range(since: float | str | None, until: float | str | None, now: float) -> Period:
    """Return the time from the start of `since` to the end of `until`. By default it is a week."""
    end = now if until in (None, "") else parse_period(until or 0, now).end
    start = min(end, now) - WEEK if since in (None, "") else parse_period(since or 0, now).start
    if start > min(end, now):
        why = "in the future" if start > now else f"after its end at {local_time(end)}"
        raise Invalid(f"The range would start at {local_time(start)}, which is {why}.")
    return Period(start, end)


def local_time(at: float) -> str:
    return datetime.fromtimestamp(at).isoformat(" ", "minutes")


def midnight(day: date) -> float:
    """Return when a local day begins."""
    return datetime.combine(day, time()).timestamp()


def _moment(text: str, now: float) -> float:
    if text == "now":
        return now
    if re.fullmatch(r"\d{10}(\.\d*)?", text):
        return float(text)
    if (match := _CLOCK.fullmatch(text)) and (match[3] or match[5]):
        day, hour, minute, second, half = match.groups()
        hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
        clock = time(hours, int(minute or 0), int(second or 0))
        if days := _days(day or "today", date.fromtimestamp(now)):
            moment = datetime.combine(days[0], clock)
            return (moment if day or moment.timestamp() <= now else moment - _DAY).timestamp()
    if re.match(r"\d{4}-|\d{8}", text):
        return datetime.fromisoformat(text.upper().replace(" UTC", "Z")).timestamp()
    age = re.sub(r"^(last |past |-)| ago$", "", text)
    age = re.sub(r"^(an? )?(?=[a-z])", "1 ", age)
    if match := re.fullmatch(r"(\d+) ?(?:(mo|months?)|y|yrs?|years?)", age):
        moment = datetime.fromtimestamp(now)
        month = _month(moment.year, moment.month - int(match[1]) * (1 if match[2] else 12))
        day = min(moment.day, calendar.monthrange(month.year, month.month)[1])
        return datetime.combine(month.replace(day=day), moment.time()).timestamp()
    if not age[-1:].isalpha():
        raise ValueError("a bare number could be days as well as seconds")
    return now - parse_duration(age)


def _days(text: str, today: date) -> tuple[date, date] | None:
    """Return the first day of a day, week, month or year, and the first day after it."""
    if text in ("today", "yesterday"):
        return _one_day(today if text == "today" else today - _DAY)
    if match := re.fullmatch(r"(this|last) (week|month|year)", text):
        back = match[1] == "last"
        if match[2] == "week":
            monday = today - (today.weekday() + 7 * back) * _DAY
            return monday, monday + 7 * _DAY
        if match[2] == "month":
            return _calendar(today.year, today.month - back)
        return _calendar(today.year - back)
    if weekday := _number(text.removeprefix("last "), _WEEKDAYS):
        days_ago = (today.isoweekday() - weekday) % 7 or 7 * text.startswith("last ")
        return _one_day(today - days_ago * _DAY)
    if match := re.fullmatch(r"(\d{4})(?:[-/.](\d\d?)(?:[-/.](\d\d?))?)?", text):
        numbers = [int(part) for part in match.groups() if part]
        date(*(*numbers, 1, 1)[:3])  # rejects a thirteenth month
        return _calendar(*numbers)
    if re.fullmatch(r"\d{8}", text):
        return _one_day(date.fromisoformat(text))
    return _by_month_name(text, today)


def _by_month_name(text: str, today: date) -> tuple[date, date] | None:
    """Parse "march", "1 mar" or "march 1st 2027". With no year, it is the latest that has begun."""
    found = re.fullmatch(
        r"(?:(\d\d?)(?:st|nd|rd|th)? )?([a-z]+)\.?(?: (\d\d?)(?:st|nd|rd|th)?)?(?: (\d{4}))?", text
    )
    if not found or (found[1] and found[3]) or not (month := _number(found[2], _MONTHS)):
        return None
    day = int(found[1] or found[3]) if found[1] or found[3] else None
    year = int(found[4] or today.year - ((month, day or 1) > (today.month, today.day)))
    return _calendar(year, month, day)


def _number(word: str, names: str) -> int | None:
    """Return the position, from 1, of the name that three or more letters begin."""
    numbered = enumerate(names.split(), 1)
    return next((number for number, name in numbered if word[2:] and name.startswith(word)), None)


def _calendar(year: int, month: int | None = None, day: int | None = None) -> tuple[date, date]:
    if month is None:
        return date(year, 1, 1), date(year + 1, 1, 1)
    if day is None:
        return _month(year, month), _month(year, month + 1)
    return _one_day(date(year, month, day))


def _month(year: int, month: int) -> date:
    """Return a month's first day. Month 0 is the December before."""
    years, index = divmod(month - 1, 12)
    return date(year + years, index + 1, 1)


def _one_day(day: date) -> tuple[date, date]:
    return day, day + _DAY
