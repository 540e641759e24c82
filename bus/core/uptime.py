"""Tell the time that the bus was there for from time away, and from a jump of the clock.

Maintenance notes the clock at each run. Whatever it cannot account for since the last is a gap:
the machine was off or asleep, no daemon ran, or the clock is wrong.
"""

from typing import NamedTuple

from sqlalchemy import select

from bus.base.operation import reading
from bus.store import kv
from bus.store.models import EVENT
from bus.store.transaction import Tx

PROBATION = 3600  # seconds for which the clock must stand by a jump before it is believed
MOST_GAPS = 500
LEAP = 30 * 86400  # a step of the clock that is likelier a fault than an absence
LEAP_PROBATION = 60

_FIRST_EVENT = select(EVENT.c.at).order_by(EVENT.c.id).limit(1)


class Awake(NamedTuple):
    """A host's monotonic clock at the last run."""

    host: str | None
    seconds: float


class Gap(NamedTuple):
    start: float
    end: float


class ClockCheck(NamedTuple):
    """When the stored times were last found to be right."""

    event: int  # the latest then
    at: float
    leap: float = 0  # when a leap since then was first seen


LAST_RUN = kv.Bucket("maintenance", float)
CLOCK = kv.Bucket("clock", ClockCheck)
_AWAKE = kv.Bucket("uptime awake", Awake)
_GAPS = kv.Bucket("uptime gaps", list[Gap])


def last_run(tx: Tx) -> float:
    return LAST_RUN.get(tx, "last", 0)


def is_due(tx: Tx, interval: float) -> bool:
    """Whether maintenance is. A last run in the future was by a wrong clock."""
    return abs(tx.now - last_run(tx)) >= interval


def record_run(tx: Tx, awake: float, *, scheduled: bool) -> None:
    """`awake` is the monotonic clock, which neither jumps nor runs while the machine sleeps."""
    last = last_run(tx) or tx.value(_FIRST_EVENT) or tx.now
    host, was_awake = _AWAKE.get(tx, "awake", Awake(None, 0))
    present = awake - was_awake if host == tx.home.host and was_awake <= awake else awake
    interval = tx.settings.maintenance.interval
    if scheduled and tx.now - last > 2 * interval:  # so runs were missed
        present = min(present, interval)
    gaps = _gaps(tx)
    if tx.now - last > present + 1:
        gaps.append(Gap(last + present, tx.now))
    if len(gaps) > MOST_GAPS:
        gaps[:2] = [Gap(gaps[0].start, gaps[1].end)]
    _GAPS.put(tx, "gaps", gaps)
    _AWAKE.put(tx, "awake", Awake(tx.home.host, awake))
    LAST_RUN.put(tx, "last", tx.now)


def before(tx: Tx, duration: float) -> float:
    """The moment since which the bus has been there for `duration`."""
    moment = tx.now - duration
    for start, end in reversed(_gaps(tx)):
        if end > moment:
            moment -= end - start
    return moment


@reading
def clock_uncertainty(tx: Tx) -> float:
    """How many seconds ahead the clock may be, because of a jump that is too new to believe."""
    expected = (last_run(tx) or tx.now) + 2 * tx.settings.maintenance.interval
    jumps = [end - start for start, end in _gaps(tx) if end > tx.now - PROBATION]
    return sum(jump for jump in (*jumps, tx.now - expected) if jump > PROBATION)


def leap_delay(tx: Tx) -> float:
    """Seconds for which nothing should come due, because the clock has just leapt ahead."""
    checked = CLOCK.get(tx, "checked")
    if not checked or tx.now - checked.at < LEAP:
        return 0
    first_seen = checked.leap
    if not 0 <= tx.now - first_seen < LEAP:
        CLOCK.put(tx, "checked", checked._replace(leap=(first_seen := tx.now)))
    return max(first_seen + LEAP_PROBATION - tx.now, 0)


def _gaps(tx: Tx) -> list[Gap]:
    """The oldest first. What lies in the future was a clock that has since come back."""
    gaps = _GAPS.get(tx, "gaps", [])
    return [Gap(start, min(end, tx.now)) for start, end in gaps if start < tx.now]
