"""`GET /metrics`, in Prometheus's text format. It is imported at the first scrape."""

from collections.abc import Callable, Iterator
from itertools import accumulate

import anyio
from anyio import to_thread
from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from adapters.api.routes import problem
from bus.admin import metrics, tally
from bus.admin.metrics import BotFigures
from bus.admin.tally import Histogram
from bus.base.agents import PROGRAMS
from bus.base.version import __version__
from bus.core import hosts
from bus.core.caller import Caller
from bus.errors import StoreError
from bus.store.engine import Store

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BOUNDS = [*map(floatToGoString, tally.BOUNDS), "+Inf"]


def create_app(store: Store) -> ASGIApp:
    collector, one_at_a_time = _Bus(store), anyio.CapacityLimiter(1)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            text = await to_thread.run_sync(generate_latest, collector, limiter=one_at_a_time)
            response = Response(text, 200, {"Cache-Control": "no-store"}, MEDIA_TYPE)
        except StoreError as error:
            response = problem(503, "StoreError", str(error))
        await response(scope, receive, send)

    return app


class _Bus(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        # As the bus itself: private work is counted, and only bots' names are shown.
        now = metrics.measure(Caller(self._store))
        yield InfoMetricFamily("crossbus_build", "The release.", {"version": __version__})
        for name, meaning, value in (
            ("healthy", "1 if `bus status` finds nothing wrong.", now.healthy),
            ("alerts_firing", "Problems that were announced and go on.", now.alerts_firing),
            ("decisions_open", "Decisions that wait for a person.", now.decisions_open),
            ("deliveries_pending", "Notifications still to be sent.", now.deliveries.pending),
            ("dead_letters", "Notifications that failed for good.", now.deliveries.dead),
        ):
            yield GaugeMetricFamily(f"crossbus_{name}", meaning, value)
        machines = GaugeMetricFamily("crossbus_dispatchers", "Hosts.", labels=["condition"])
        for condition in (*hosts.RUNNING, "silent", "stopped"):
            machines.add_metric([condition], now.dispatchers.get(condition, 0))
        yield machines
        yield from _gauges(now.bots)
        yield from self._counters(now.bots)
        yield _histogram(
            "time_to_start",
            "From when a message could run to its first run.",
            {name: bot.totals.to_start for name, bot in now.bots.items()},
        )
        yield _histogram(
            "time_to_finish",
            "From when a message was sent to its answer or failure.",
            {name: bot.totals.to_finish for name, bot in now.bots.items()},
        )

    def _counters(self, bots: dict[str, BotFigures]) -> Iterator[Metric]:
        """Start each at zero, or `increase` would miss its first step."""
        ended = CounterMetricFamily(
            "crossbus_messages", "Messages that have ended.", labels=["bot", "outcome"]
        )
        tokens = CounterMetricFamily("crossbus_tokens", "Tokens used.", labels=["bot"])
        cost = CounterMetricFamily("crossbus_cost_usd", "Dollars reported.", labels=["bot"])
        for name, bot in bots.items():
            for outcome in tally.OUTCOMES.values():
                ended.add_metric([name, outcome.value], bot.totals.outcomes.get(outcome, 0))
            agent = self._store.settings.bot(name).agent
            if agent or bot.tokens:
                tokens.add_metric([name], bot.tokens)
            unused = agent and PROGRAMS[agent].reports_cost and not bot.tokens
            if unused or bot.cost_usd is not None:  # an unknown cost is not zero
                cost.add_metric([name], bot.cost_usd or 0)
        yield from (ended, tokens, cost)


def _gauges(bots: dict[str, BotFigures]) -> Iterator[Metric]:
    def gauge(name: str, meaning: str, value: Callable[[BotFigures], float]) -> Metric:
        family = GaugeMetricFamily(f"crossbus_{name}", meaning, labels=["bot"])
        for bot, figures in bots.items():
            family.add_metric([bot], value(figures))
        return family

    yield gauge("queue_depth", "Messages that are pending and not running.", lambda b: b.queued)
    yield gauge("oldest_wait_seconds", "Of the messages that could run.", lambda b: b.oldest_wait)
    yield gauge("running", "Runs in progress.", lambda b: b.running)
    yield gauge("bot_paused", "1 if the bot takes no work now.", lambda b: b.paused)


def _histogram(name: str, meaning: str, by_bot: dict[str, Histogram]) -> Metric:
    family = HistogramMetricFamily(f"crossbus_{name}_seconds", meaning, labels=["bot"])
    for bot, times in by_bot.items():
        counts = accumulate(times.counts.get(index, 0) for index in range(len(_BOUNDS)))
        family.add_metric([bot], list(zip(_BOUNDS, counts, strict=True)), times.seconds)
    return family
