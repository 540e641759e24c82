"""What runs have used in tokens and dollars, kept for good.

A meter counts one bot's runs for one sender on one board. Each run leaves a reading of its running
totals. So any period costs two look-ups for each meter, however many runs it holds.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import String, cast, func, select

from bus.base.states import Outcome
from bus.core import access
from bus.store.models import BOARD, METER, READING, MessageRow, TaskRow
from bus.store.rows import select_as
from bus.store.sql import arg
from bus.store.transaction import Tx

COMPLETED = (Outcome.ANSWERED, Outcome.DELEGATED, Outcome.UNVERIFIED)  # the turn ran to its end
FIGURES = ("runs", "tokens", "cost_usd", "unpriced_runs", "unpriced_tokens")


@dataclass(frozen=True, slots=True)
class Spent:
    """What some runs used. `cost_usd` leaves out the unpriced ones, and is null if all are."""

    runs: int = 0
    tokens: int = 0
    cost_usd: float | None = None
    unpriced_runs: int = 0  # whose program reported no dollars
    unpriced_tokens: int = 0

    def figures(self) -> tuple[int, int, float | None, int, int]:
        return self.runs, self.tokens, self.cost_usd, self.unpriced_runs, self.unpriced_tokens


class Metered(NamedTuple):
    bot: str
    sender: str
    board: str
    spent: Spent


class _Difference(NamedTuple):
    bot: str
    sender: str
    board: str
    runs: int
    tokens: int
    cost_usd: float
    unpriced_runs: int
    unpriced_tokens: int


def _last_before(reading: Any, time: str) -> Any:
    """SQL condition: this is its meter's last reading before the argument `time`."""
    last = (
        select(READING.c.at)
        .where(READING.c.meter_id == METER.c.id, READING.c.at < arg(time))
        .order_by(READING.c.at.desc())
        .limit(1)
        .correlate(METER)
    )
    return (reading.c.meter_id == METER.c.id) & (reading.c.at == last.scalar_subquery())


_start, _end = READING.alias("at_start"), READING.alias("at_end")
_IS_READABLE = access.may_read_between(METER.c.sender, METER.c.bot, METER)
_BETWEEN = select_as(
    _Difference,
    select(
        METER.c.bot,
        METER.c.sender,
        select(BOARD.c.name).where(BOARD.c.id == METER.c.board_id).label("board"),
        *((_end.c[name] - func.coalesce(_start.c[name], 0)).label(name) for name in FIGURES),
    )
    .outerjoin(_end, _last_before(_end, "end"))
    .outerjoin(_start, _last_before(_start, "start"))
    .select_from(METER)
    .where(METER.c.last_at >= arg("start"), METER.c.first_at < arg("end"), _IS_READABLE),
)
_FIRST = select(func.min(METER.c.first_at)).where(_IS_READABLE)
_METER = METER.select().where(
    *(METER.c[name] == arg(name) for name in ("bot", "sender", "board_id")),
    METER.c.private_to.is_not_distinct_from(cast(arg("private_to"), String)),
)
_OF_METER = READING.c.meter_id == arg("meter")
_LATEST = (
    READING.select().where(_OF_METER, READING.c.at <= arg("now")).order_by(READING.c.at.desc())
).limit(1)
# There are later readings only if the clock has gone back.
_ADD = (
    READING.update()
    .where(_OF_METER, READING.c.at >= arg("now"))
    .values({name: READING.c[name] + arg(f"more_{name}") for name in FIGURES})
)


def of_run(
    tokens: int, cost_usd: float, *, agent: str | None, outcome: str | None, runs: int = 1
) -> Spent:
    """Return what a run used, or several alike. An agent's whole turn counts, even at no tokens."""
    if cost_usd:
        return Spent(runs, tokens, cost_usd)
    if tokens or (agent and outcome in COMPLETED):
        return Spent(runs, tokens, None, runs, tokens)
    return Spent()


def total(parts: Iterable[Spent]) -> Spent:
    runs = tokens = unpriced_runs = unpriced_tokens = 0
    cost_usd = 0.0
    for part in parts:
        runs += part.runs
        tokens += part.tokens
        cost_usd += part.cost_usd or 0
        unpriced_runs += part.unpriced_runs
        unpriced_tokens += part.unpriced_tokens
    return _spent(runs, tokens, cost_usd, unpriced_runs, unpriced_tokens)


def _spent(runs: int, tokens: int, cost_usd: float, unpriced_runs: int, unpriced: int) -> Spent:
    dollars = round(cost_usd, 8) if runs > unpriced_runs else None
    return Spent(runs, tokens, dollars, unpriced_runs, unpriced)


def record(tx: Tx, task: TaskRow, message: MessageRow, spent: Spent) -> None:
    """Add a run of the message to its meter."""
    key = {"bot": message.to_bot, "sender": message.from_bot, "board_id": task.board_id}
    if meter := tx.one(_METER, **key, private_to=message.private_to):
        id, times = meter.id, (meter.first_at, meter.last_at, tx.now)
        tx.update(METER, id, first_at=min(times), last_at=max(times))
    else:
        id = tx.insert(METER, **key, private_to=message.private_to, first_at=tx.now, last_at=tx.now)
    latest = tx.one(_LATEST, meter=id, now=tx.now)
    if not latest or latest.at < tx.now:
        so_far = {name: getattr(latest, name, 0) for name in FIGURES}
        tx.append(READING, meter_id=id, at=tx.now, **so_far)
    more = {
        f"more_{name}": value or 0 for name, value in zip(FIGURES, spent.figures(), strict=True)
    }
    tx.post(_ADD, meter=id, now=tx.now, **more)


def between(tx: Tx, start: float, end: float) -> list[Metered]:
    """Return what each meter that the caller may read counted from `start` until before `end`."""
    rows = tx.all(_BETWEEN, start=start, end=end, **access.board_arguments(tx))
    return [Metered(row.bot, row.sender, row.board, _spent(*row[3:])) for row in rows if row.runs]


def grouped(metered: Iterable[Metered], field: str) -> dict[str, Spent]:
    """Add up meters by their bot, sender or board."""
    groups: dict[str, list[Spent]] = {}
    for one in metered:
        groups.setdefault(getattr(one, field), []).append(one.spent)
    return {name: total(parts) for name, parts in groups.items()}


def totals_by_bot(tx: Tx) -> dict[str, Spent]:
    """Return all that each bot has ever used. Cleaning never lowers it."""
    return grouped(between(tx, float("-inf"), float("inf")), "bot")


def first_at(tx: Tx) -> float | None:
    """Return when the first run that the caller may read was counted."""
    return tx.value(_FIRST, **access.board_arguments(tx))  # type: ignore[no-any-return]
