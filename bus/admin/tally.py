"""Running totals of how messages end and how long they take, which no clean-up lowers.

They are added up from the event log when they are read, and before maintenance deletes anything, so
sending, claiming and finishing do nothing for them. Each event is counted once, whichever host does it.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import Double, case, exists, func, literal_column, select

from bus.base.operation import reading
from bus.base.states import EventKind, Status
from bus.core import events, spending
from bus.core.caller import Caller
from bus.settings import Settings
from bus.store import kv
from bus.store.models import EVENT, OUTBOX, RUN
from bus.store.rows import select_as
from bus.store.sql import among, arg
from bus.store.transaction import Tx

BATCH = 50_000  # events
OTHER = "(other)"  # sessions, threads and removed bots, whose names have no end
# In seconds. Stored counts go by these, so add none but at the end.
BOUNDS = (0.01, 0.05, 0.25, 1, 5, 15, 60, 300, 900, 3600, 14400, 86400)
OUTCOMES = {
    EventKind.ANSWERED: Status.DONE,
    EventKind.FAILED: Status.FAILED,
    EventKind.CANCELLED: Status.CANCELLED,
    EventKind.ABANDONED: Status.ABANDONED,
}


@dataclass(slots=True)
class Histogram:
    counts: dict[int, int] = field(
        default_factory=dict
    )  # by the index of the first bound that fits
    seconds: float = 0


@dataclass(slots=True)
class Tally:
    outcomes: dict[str, int] = field(default_factory=dict)
    to_start: Histogram = field(default_factory=Histogram)
    to_finish: Histogram = field(default_factory=Histogram)  # of those answered or failed


class Used(NamedTuple):
    tokens: int = 0
    cost_usd: float | None = None


class Kept(NamedTuple):
    """The totals from before a restore."""

    tallies: dict[str, Tally]
    spent: dict[str, Used]


class _Group(NamedTuple):
    bot: str
    kind: EventKind
    bucket: int
    events: int
    seconds: float


class _Batch(NamedTuple):
    after: int
    last: int
    groups: list[_Group]


_TALLIES = kv.Bucket("tally", Tally)  # by bot
_COUNTED = kv.Bucket("tally cursor", int)  # the last event
_LOST = kv.Bucket("tally lost", Used)  # by bot: what restores have taken from the record of costs

_NEXT_ID = select(func.min(EVENT.c.id)).where(EVENT.c.id > arg("after"))
_IS_START = EVENT.c.kind == EventKind.STARTED
# A message that has since waited for answers, or for a person, has a later `due_at`.
_WAITED = case(
    (_IS_START & (OUTBOX.c.due_at <= EVENT.c.at), EVENT.c.at - OUTBOX.c.due_at),
    (OUTBOX.c.created_at <= EVENT.c.at, EVENT.c.at - OUTBOX.c.created_at),
    else_=0,
)
_RAN_BEFORE = exists().where(
    RUN.c.task_id == EVENT.c.task_id,
    RUN.c.message_id == EVENT.c.message_id,
    RUN.c.started_at < EVENT.c.at,
)
_BUCKET = case(
    *((literal_column(str(most), Double) >= _WAITED, index) for index, most in enumerate(BOUNDS)),
    else_=len(BOUNDS),
).label("bucket")
_GROUPS = select_as(
    _Group,
    select(
        OUTBOX.c.to_bot.label("bot"),
        EVENT.c.kind,
        _BUCKET,
        func.count().label("events"),
        func.sum(_WAITED).label("seconds"),
    )
    .join_from(EVENT, OUTBOX, OUTBOX.c.id == EVENT.c.message_id)
    .where(EVENT.c.id > arg("after"), EVENT.c.id <= arg("last"))
    .where(among(EVENT.c.kind, OUTCOMES) | (_IS_START & ~_RAN_BEFORE))
    .group_by(OUTBOX.c.to_bot, EVENT.c.kind, _BUCKET),
)


def label(settings: Settings, bot: str | None) -> str:
    return bot if bot and bot in settings.bots else OTHER


def tallies(tx: Tx) -> dict[str, Tally]:
    """Return each bot's totals, as of the last `catch_up`."""
    return _TALLIES.all(tx)


def spent(tx: Tx) -> dict[str, Used]:
    """Return all that each bot has ever used."""
    used = _recorded(tx)
    for bot, lost in _LOST.all(tx).items():
        tokens, cost_usd = used.get(bot, Used())
        if lost.cost_usd:
            cost_usd = round((cost_usd or 0) + lost.cost_usd, 8)
        used[bot] = Used(tokens + lost.tokens, cost_usd)
    return used


def catch_up(caller: Caller) -> None:
    """Count the events since the last time. The write lock is held only to add the sums."""
    until = caller(_last_event)
    while batch := caller(_next_batch, until):
        caller(_add, batch)


def before_restore(tx: Tx) -> Kept:
    while batch := _next_batch(tx, _last_event(tx)):
        _add(tx, batch)
    return Kept(tallies(tx), spent(tx))


def after_restore(tx: Tx, kept: Kept) -> None:
    """Carry on from the totals before. A scraper would take lower ones for all new work."""
    for bot, tally in kept.tallies.items():
        _TALLIES.put(tx, bot, tally)
    if kept.tallies:
        _COUNTED.put(tx, "last", _last_event(tx))
    recorded = _recorded(tx)
    for bot, before in kept.spent.items():
        tokens, cost_usd = recorded.get(bot, Used())
        lost_usd = max((before.cost_usd or 0) - (cost_usd or 0), 0)
        _LOST.put(tx, bot, Used(max(before.tokens - tokens, 0), lost_usd))


def _recorded(tx: Tx) -> dict[str, Used]:
    return {bot: Used(one.tokens, one.cost_usd) for bot, one in spending.totals_by_bot(tx).items()}


@reading
def _last_event(tx: Tx) -> int:
    return int(tx.value(events.LAST_ID))


@reading
def _next_batch(tx: Tx, until: int) -> _Batch | None:
    after = _COUNTED.get(tx, "last", 0)
    first = tx.value(_NEXT_ID, after=after)
    if not first or first > until:
        return None
    last = min(first + BATCH - 1, until)
    return _Batch(after, last, tx.all(_GROUPS, after=after, last=last))


def _add(tx: Tx, batch: _Batch) -> None:
    if _COUNTED.get(tx, "last", 0) != batch.after:
        return  # someone else has counted them
    changed: dict[str, Tally] = {}
    for group in batch.groups:
        bot = label(tx.settings, group.bot)
        tally = changed[bot] = changed.get(bot) or _TALLIES.get(tx, bot, Tally())
        if status := OUTCOMES.get(group.kind):
            tally.outcomes[status] = tally.outcomes.get(status, 0) + group.events
        if status in (None, Status.DONE, Status.FAILED):
            times = tally.to_finish if status else tally.to_start
            times.counts[group.bucket] = times.counts.get(group.bucket, 0) + group.events
            times.seconds += group.seconds
    for bot, tally in changed.items():
        _TALLIES.put(tx, bot, tally)
    _COUNTED.put(tx, "last", batch.last)
