"""Track how long the bus has really been up, allowing for downtime and jumps of the clock.

Maintenance records the clock at each run. Time since the last run that it cannot account for is a
gap: the machine was off or asleep, no daemon ran, or the clock is wrong.
"""

from typing import NamedTuple

from sqlalchemy import select

from bus.base.operation import reading
from bus.store import kv
from bus.store.models import EVENT
from bus.store.transaction import Tx

JUMP_PROBATION = 3600  # seconds for which a jump of the clock must last before it is trusted
MOST_GAPS = 500
LEAP = 30 * 86400  # a jump so large that a wrong clock is likelier than downtime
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

    event: int  # the id of the latest event at that time
    at: float
    leap: float = 0  # when a leap since then was first seen


LAST_RUN = kv.Bucket("maintenance", float)
CLOCK = kv.Bucket("clock", ClockCheck)
_AWAKE = kv.Bucket("uptime awake", Awake)
_GAPS = kv.Bucket("uptime gaps", list[Gap])


def last_run(tx: Tx) -> float:
    return LAST_RUN.get(tx, "last", 0)


def is_due(tx: Tx, interval: float) -> bool:
    """Whether maintenance is due. A last run in the future means that the clock was wrong."""
    return abs(tx.now - last_run(tx)) >= interval


def record_run(tx: Tx, awake: float, *, scheduled: bool) -> None:
    """Record a maintenance run. `awake` is the monotonic clock, which stops during sleep."""
    last = last_run(tx) or tx.value(_FIRST_EVENT) or tx.now
    host, was_awake = _AWAKE.get(tx, "awake", Awake(None, 0))
    up_for = awake - was_awake if host == tx.home.host and was_awake <= awake else awake
    interval = tx.settings.maintenance.interval
    if scheduled and tx.now - last > 2 * interval:  # so runs were missed
        up_for = min(up_for, interval)
    gaps = _gaps(tx)
    if tx.now - last > up_for + 1:
        gaps.append(Gap(last + up_for, tx.now))
    if len(gaps) > MOST_GAPS:
        gaps[:2] = [Gap(gaps[0].start, gaps[1].end)]
    _GAPS.put(tx, "gaps", gaps)
    _AWAKE.put(tx, "awake", Awake(tx.home.host, awake))
    LAST_RUN.put(tx, "last", tx.now)


def cutoff(tx: Tx, duration: float) -> float:
    """Return the time since which the bus has been up for `duration`, not counting gaps."""
    moment = tx.now - duration
    for start, end in reversed(_gaps(tx)):
        if end > moment:
            moment -= end - start
    return moment


@reading
def clock_uncertainty(tx: Tx) -> float:
    """Return how many seconds ahead the clock may be, after a jump too recent to trust."""
    expected = (last_run(tx) or tx.now) + 2 * tx.settings.maintenance.interval
    jumps = [end - start for start, end in _gaps(tx) if end > tx.now - JUMP_PROBATION]
    return sum(jump for jump in (*jumps, tx.now - expected) if jump > JUMP_PROBATION)


def leap_delay(tx: Tx) -> float:
    """Return the seconds for which nothing should come due, as the clock has just leapt ahead."""
    checked = CLOCK.get(tx, "checked")
    if not checked or tx.now - checked.at < LEAP:
        return 0
    first_seen = checked.leap
    if not 0 <= tx.now - first_seen < LEAP:
        CLOCK.put(tx, "checked", checked._replace(leap=(first_seen := tx.now)))
    return max(first_seen + LEAP_PROBATION - tx.now, 0)


def _gaps(tx: Tx) -> list[Gap]:
    """Return the gaps, oldest first. Any part in the future came from a wrong clock."""
    gaps = _GAPS.get(tx, "gaps", [])
    return [Gap(start, min(end, tx.now)) for start, end in gaps if start < tx.now]
