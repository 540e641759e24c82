"""The figures behind `/metrics`. They are the whole bus's, so every host gives the same."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import func, select

from bus.admin import alerts, health, tally
from bus.admin.tally import Tally
from bus.base.operation import reading
from bus.base.states import State
from bus.core import bots, current, decisions, deliveries, hosts
from bus.core.caller import Caller
from bus.errors import StoreError
from bus.store.models import DECISION, TASK
from bus.store.rows import select_as
from bus.store.sql import arg
from bus.store.transaction import Tx
from bus.work import steering


class _Oldest(NamedTuple):
    bot: str | None
    due_at: float | None


_OLDEST = select(TASK.c.assignee.label("bot"), func.min(TASK.c.due_at).label("due_at"))
_IS_QUEUED = TASK.c.state == State.QUEUED
# These are queued only when someone next looks for work.
_HAS_COME_DUE = (TASK.c.state == State.WAITING) & (TASK.c.wake_at <= arg("now"))
_OLDEST_READY = [
    select_as(_Oldest, _OLDEST.where(is_ready).group_by(TASK.c.assignee))
    for is_ready in (_IS_QUEUED, _HAS_COME_DUE)
]
_OPEN_DECISIONS = select(func.count()).where(decisions.IS_OPEN, DECISION.c.put_to.is_(None))


@dataclass(slots=True)
class BotFigures:
    queued: int = 0
    running: int = 0
    oldest_wait: float = 0
    paused: bool = False
    totals: Tally = field(default_factory=Tally)
    tokens: int = 0
    cost_usd: float | None = None


@dataclass(frozen=True, slots=True)
class Figures:
    healthy: bool
    alerts_firing: int
    dispatchers: dict[str, int]  # by condition
    deliveries: deliveries.Backlog
    decisions_open: int
    bots: dict[str, BotFigures]


def measure(caller: Caller) -> Figures:
    """Return the present figures. While nothing can be written, the totals stay as they were."""
    if not caller(_is_stalled):
        with suppress(StoreError):
            tally.catch_up(caller)
    return caller(_figures)


@reading
def _is_stalled(tx: Tx) -> bool:
    return bool(hosts.stalled_writer(tx))


@reading
def _figures(tx: Tx) -> Figures:
    pending, running = dict(tx.all(health.PENDING)), tx.all(current.LIVE_RUNS)
    by_bot = {name: BotFigures() for name in (*tx.settings.bots, tally.OTHER)}

    def of(bot: str | None) -> BotFigures:
        return by_bot[tally.label(tx.settings, bot)]

    for name, count in pending.items():
        of(name).queued += count
    for run in running:
        of(run.bot).running += 1
        of(run.bot).queued = max(of(run.bot).queued - 1 - steering.count_joined(tx, run), 0)
    for query in _OLDEST_READY:
        for bot, due_at in tx.all(query, now=tx.now):
            of(bot).oldest_wait = max(of(bot).oldest_wait, tx.now - (due_at or tx.now))
    for row in tx.all(bots.ALL):
        if row.name in tx.settings.bots:
            of(row.name).paused = bool(bots.pause_of(tx, row.name, row))
    # A removed bot keeps its totals. Adding them to another's would look like new work.
    for name, totals in tally.tallies(tx).items():
        by_bot.setdefault(name, BotFigures()).totals = totals
    for name, (tokens, cost_usd) in tally.spent(tx).items():
        figures = by_bot.setdefault(name, BotFigures())
        figures.tokens, figures.cost_usd = tokens, cost_usd
    (backlog,) = tx.all(deliveries.COUNTS)
    return Figures(
        healthy=not health.problems_given(tx, health.stuck_tasks(tx, list(pending), running)),
        alerts_firing=len(alerts.firing(tx)),
        dispatchers=Counter(hosts.condition(tx, row) for row in tx.all(hosts.ALL)),
        deliveries=backlog,
        decisions_open=tx.value(_OPEN_DECISIONS),
        bots=by_bot,
    )
