"""A bot's running state: message counts, pauses, cooldowns and spending."""

from datetime import date, datetime, time, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Update

from bus.base.states import Status, Topic
from bus.base.times import backoff, format_duration
from bus.core import events
from bus.store.models import BOT, BotRow
from bus.store.sql import arg
from bus.store.transaction import Tx

ALL = BOT.select()
_ADD_TO_COUNT: dict[Status, Update] = {
    status: BOT.update()
    .where(BOT.c.name == arg("bot"))
    .values({status.value: BOT.c[status.value] + arg("change")})
    for status in Status
    if status is not Status.PENDING
}
_ENDED = {status: add.values(active_at=arg("now")) for status, add in _ADD_TO_COUNT.items()}
_ENDED[Status.DONE] = _ENDED[Status.DONE].values(rate_limits=0, handled_id=arg("message_id"))
_ENDED[Status.FAILED] = _ENDED[Status.FAILED].values(handled_id=arg("message_id"))
LONGEST_COOLDOWN = 1800


class Pause(NamedTuple):
    reason: str
    remedy: str
    until: float | None = None  # None: until a person acts


class SpentBudget(NamedTuple):
    setting: str
    spent: str
    budget: str


def ensure(tx: Tx, name: str) -> BotRow:
    if not (row := tx.get(BOT, name)):
        tx.append(BOT, name=name)
    return row or tx.require(BOT, name)


def update(tx: Tx, name: str, **values: Any) -> None:
    ensure(tx, name)
    tx.update(BOT, name, **values)
    tx.wake.add(Topic.WORK)


def count_ended(tx: Tx, name: str, status: Status, message_id: int | None = None) -> None:
    if ("bot row exists", name) in tx.cache:
        tx.post(_ENDED[status], bot=name, change=1, now=tx.now, message_id=message_id)
    elif tx.run(_ENDED[status], bot=name, change=1, now=tx.now, message_id=message_id):
        tx.cache["bot row exists", name] = True
    else:
        ensure(tx, name)
        count_ended(tx, name, status, message_id)


def count_deleted(tx: Tx, name: str, status: Status) -> None:
    tx.run(_ADD_TO_COUNT[status], bot=name, change=-1)


def cool_down(tx: Tx, name: str) -> None:
    row = ensure(tx, name)
    if row.cooldown_until <= tx.now:  # other runs that hit the same rate limit do not extend it
        delay = backoff(tx.settings.bot(name).cooldown, row.rate_limits + 1, LONGEST_COOLDOWN)
        update(tx, name, cooldown_until=tx.now + delay, rate_limits=row.rate_limits + 1)


def pause_for(tx: Tx, name: str, fault: str, error: str, remedy: str, task_id: int) -> None:
    """Pause a bot for a fault of its own, and alert the operator."""
    row = ensure(tx, name)
    update(tx, name, paused=f"{fault} ({error})")
    text = f"{name} is paused, as {fault}: {error.rstrip('.')}. {remedy}, then `bus resume {name}`."
    events.alert(tx, f"fault {name} {row.resumed_at}", text, task_id)


def record_spending(tx: Tx, name: str, tokens: int, cost_usd: float) -> None:
    row = ensure(tx, name)
    tokens_before, spent = spent_today(tx, row)
    # Whichever host spends first says when the day ends, so hosts in other zones agree.
    day_ends = row.day_ends if tx.now < row.day_ends else next_midnight(tx)
    update(tx, name, day_ends=day_ends, tokens=tokens_before + tokens, cost_usd=spent + cost_usd)
    if over := _spent_budget(tx, name, tokens_before + tokens, spent + cost_usd):
        text = f"{name} is paused until midnight: it has spent its {over.budget} daily budget."
        events.alert(tx, f"budget {name} {over.budget} {day_ends}", text)


def _spent_budget(tx: Tx, name: str, tokens: int, cost_usd: float) -> SpentBudget | None:
    bot = tx.settings.bot(name)
    if (dollars := bot.daily_budget_usd) and cost_usd >= dollars:
        return SpentBudget("daily_budget_usd", f"${cost_usd:.2f}", f"${dollars:g}")
    if (most := bot.daily_budget_tokens) and tokens >= most:
        return SpentBudget("daily_budget_tokens", f"{tokens:,}", f"{most:,}-token")
    return None


def next_midnight(tx: Tx) -> float:
    return datetime.combine(date.fromtimestamp(tx.now) + timedelta(days=1), time()).timestamp()


def spent_today(tx: Tx, row: BotRow | None) -> tuple[int, float]:
    return (row.tokens, row.cost_usd) if row and tx.now < row.day_ends else (0, 0.0)


def pause_of(tx: Tx, name: str, row: BotRow | None) -> Pause | None:
    """Return why the bot takes no work now, or None if it does."""
    if not row:
        return None
    if row.paused:
        return Pause(f"{name} is paused: {row.paused}", f"bus resume {name}")
    if over := _spent_budget(tx, name, *spent_today(tx, row)):
        amounts = f"{over.spent} of its {over.budget} budget"
        reason = f"{name} is paused until midnight: it has spent {amounts}"
        return Pause(reason, f"bus config bots.{name}.{over.setting} AMOUNT", row.day_ends)
    if row.cooldown_until > tx.now:
        reason = f"{name} was rate-limited, and cools down for {format_duration(row.cooldown_until - tx.now)}"
        return Pause(reason, f"bus resume {name}", row.cooldown_until)
    return None
