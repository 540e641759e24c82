"""The costs page: totals, a chart of dollars and one of tokens, and tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from heapq import nlargest
from math import floor, log10
from typing import Any, Literal, NamedTuple

from fastapi import APIRouter, Request, Response
from starlette.responses import HTMLResponse

from adapters.web import templating
from bus.admin import costs
from bus.admin.status import status
from bus.base import cost_text
from bus.base.operation import reading
from bus.base.periods import local_time, parse_range
from bus.core import access, spending
from bus.core.caller import Caller
from bus.core.spending import Metered, Spent
from bus.errors import Invalid
from bus.store.transaction import Tx

GROUPINGS = ("bot", "board", "sender")
SERIES = 5  # that have a colour of their own
MOST_DAYS = 100  # beyond this, a bar is a month
LISTED = 100


class Piece(NamedTuple):
    """One series' part of a bar. Lengths are percentages of the chart's height."""

    series: int
    top: float
    height: float
    tip: str


@dataclass(frozen=True, slots=True)
class Chart:
    bars: list[list[Piece]]
    ticks: list[str]  # from the top down
    peak: str  # the label of the highest bar


def routes(caller: Caller) -> APIRouter:
    router = APIRouter()

    @router.get("/costs")
    def page(request: Request) -> Response:
        values = caller(_page, dict(request.query_params))
        return HTMLResponse(templating.render("costs.html", values))

    return router


@reading
def _page(tx: Tx, query: Mapping[str, str]) -> dict[str, Any]:
    since, until = (query.get(name, "").strip() for name in ("since", "until"))
    by = query["by"] if query.get("by") in GROUPINGS else "bot"
    values = {"report": status(tx), "since": since, "until": until, "by": by, "error": None}
    try:
        period = parse_range(since, until, tx.now)
    except Invalid as error:
        return values | {"error": str(error)}
    days = [*costs.daily(tx, period)]
    unit = "day" if len(days) <= MOST_DAYS else "month"
    bars: dict[str, list[Metered]] = {}
    for day, metered in days:
        bars.setdefault(f"{day}" if unit == "day" else f"{day:%Y-%m}", []).extend(metered)
    groups = costs.ranked(spending.grouped(spending.between(tx, *period), by))
    total = spending.total(spent for _, spent in groups)
    series = _series(groups, total)
    totals = {label: spending.total(one.spent for one in bar) for label, bar in bars.items()}
    return values | {
        "start": period.start and local_time(period.start),
        "end": local_time(period.end),
        "shared_only": access.scope(tx) != access.EVERYTHING,
        "total": total,
        "series": series,
        "groups": groups[:LISTED],
        "groups_left_out": len(groups[LISTED:]),
        "other_series": SERIES,
        "unit": unit,
        "labels": [*bars],
        "dated": [(label, spent) for label, spent in reversed(totals.items()) if spent.runs],
        "dollars": _chart(bars, by, series, "cost_usd"),
        "tokens": _chart(bars, by, series, "tokens"),
    }


def _series(groups: list[tuple[str, Spent]], total: Spent) -> dict[str, int]:
    """Number the groups that have the largest shares of the dollars or of the tokens."""
    shares = {
        name: max((spent.cost_usd or 0) / (total.cost_usd or 1), spent.tokens / (total.tokens or 1))
        for name, spent in groups
    }
    return {name: index for index, name in enumerate(nlargest(SERIES, shares, shares.__getitem__))}


def _chart(
    bars: dict[str, list[Metered]],
    by: str,
    series: dict[str, int],
    figure: Literal["cost_usd", "tokens"],
) -> Chart | None:
    """Stack each bar's series, or return None if nothing reported that figure."""
    amounts = {label: [0.0] * (SERIES + 1) for label in bars}
    for label, bar in bars.items():
        for one in bar:
            amounts[label][series.get(getattr(one, by), SERIES)] += getattr(one.spent, figure) or 0
    peak = max(amounts, key=lambda label: sum(amounts[label]), default="")
    if not peak or not (highest := sum(amounts[peak])):
        return None
    top, names = _round_up(highest), dict(enumerate(series))
    show = cost_text.dollars if figure == "cost_usd" else "{:,.0f}".format

    def pieces(label: str) -> list[Piece]:
        return [
            Piece(
                index,
                round(100 - 100 * sum(amounts[label][: index + 1]) / top, 2),
                round(100 * amount / top, 2),
                f"{label} · {names.get(index, 'Others')} · {show(amount)}",
            )
            for index, amount in enumerate(amounts[label])
            if amount
        ]

    mark = "${:,g}".format if figure == "cost_usd" else _short
    return Chart([*map(pieces, bars)], [mark(top), mark(top / 2)], f"{show(highest)} on {peak}")


def _round_up(amount: float) -> float:
    """Return a round number for the top of an axis, whose half is round too."""
    power = 10.0 ** floor(log10(amount))
    return next(step * power for step in (1, 2, 3, 4, 6, 8, 10, 20) if step * power >= amount)


def _short(count: float) -> str:
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= size:
            return f"{count / size:g}{letter}"
    return f"{count:g}"
