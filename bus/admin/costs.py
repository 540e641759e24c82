"""Report what runs have used over a range of time."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import date, timedelta
from typing import Literal

from bus.base.operation import operation
from bus.base.periods import Period, midnight, parse_range
from bus.core import spending
from bus.core.spending import Spent
from bus.store.transaction import Tx

By = Literal["bot", "board", "sender", "day"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Cost(Spent):
    """What one bot, board, sender or day used. `cost_usd` is null if no run reported dollars."""

    name: str


@operation()
def costs(
    tx: Tx, since: float | str | None = None, until: float | str | None = None, by: By = "bot"
) -> list[Cost]:
    """Add up the tokens and dollars of the runs that ended in a range, by default the last week.

    Days come in order, and the rest dearest first.
    """
    period = parse_range(since, until, tx.now)
    if by == "day":
        groups = [
            (str(day), spending.total(one.spent for one in metered))
            for day, metered in daily(tx, period)
            if metered
        ]
    else:
        groups = ranked(spending.grouped(spending.between(tx, *period), by))
    return [Cost(name=name, **asdict(spent)) for name, spent in groups]


def ranked(groups: dict[str, Spent]) -> list[tuple[str, Spent]]:
    return sorted(groups.items(), key=lambda one: (-(one[1].cost_usd or 0), -one[1].tokens, one[0]))


def daily(tx: Tx, period: Period) -> Iterator[tuple[date, list[spending.Metered]]]:
    """Yield the period's local days, from the first run that was ever counted until today."""
    first = spending.first_at(tx)
    start, end = max(period.start, tx.now if first is None else first), min(period.end, tx.now)
    day = date.fromtimestamp(start)
    while start < end:
        day, today = day + timedelta(days=1), day
        yield today, spending.between(tx, start, start := min(midnight(day), end))
