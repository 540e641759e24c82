"""Correct timestamps that were stored while the clock was wrong."""

from sqlalchemy import Table, or_

from bus.base.states import Hold, Progress, State, Topic
from bus.base.times import MAX_BACKOFF
from bus.core import bots, events, tasks, uptime
from bus.store.models import ALERT, DECISION, DELIVERY, EVENT, OUTBOX, RUN, TASK, EventRow
from bus.store.rows import only
from bus.store.sql import Statement, arg
from bus.store.transaction import Tx

BATCH = 100
SLACK = 60  # seconds by which a clock may step without being wrong
DAY = 86400

_MISDATED = (
    only(EVENT.select(), "id", "at", "task_id", "message_id")
    .where(EVENT.c.id > arg("after"), or_(EVENT.c.at < arg("earliest"), EVENT.c.at > arg("latest")))
    .order_by(EVENT.c.id)
    .limit(BATCH)
)
_WAKES_PAST_HORIZON = (TASK.c.state == State.WAITING) & (TASK.c.wake_at > arg("horizon"))
_CHATTING = TASK.select().where(_WAKES_PAST_HORIZON, TASK.c.hold == Hold.CHAT)
_RETRYING = (
    only(OUTBOX.select(), "id", "task_id", "to_bot", "retry_at")
    .join(TASK, TASK.c.id == OUTBOX.c.task_id)
    .where(_WAKES_PAST_HORIZON, OUTBOX.c.finished_at.is_(None), OUTBOX.c.retry_at > arg("horizon"))
)
_MAKE_DELIVERIES_DUE = (
    DELIVERY.update()
    .where(DELIVERY.c.status == Progress.PENDING, DELIVERY.c.due_at > arg("horizon"))
    .values(due_at=arg("now"))
)


def _set_to_now(table: Table, owner: str, name: str, *deadlines: str) -> Statement:
    """Build an update that sets a wrong timestamp to now, and shifts `deadlines` equally."""
    moved = {other: table.c[other] - arg("wrong") + arg("now") for other in deadlines}
    return (
        table.update()
        .where(table.c[owner] == arg("owner"), table.c[name] == arg("wrong"))
        .values({name: arg("now"), **moved})
    )


_OF_TASK = (
    _set_to_now(RUN, "task_id", "started_at", "lease_until"),
    _set_to_now(TASK, "id", "created_at"),
    _set_to_now(TASK, "id", "due_at"),
    _set_to_now(TASK, "id", "moved_at"),
    _set_to_now(RUN, "task_id", "ended_at"),
    _set_to_now(DELIVERY, "task_id", "created_at"),
    _set_to_now(DELIVERY, "task_id", "due_at"),
    _set_to_now(DECISION, "task_id", "created_at"),
)
_OF_MESSAGE = [_set_to_now(OUTBOX, "id", name) for name in ("due_at", "created_at", "finished_at")]
_ALERTS = ALERT.update().where(ALERT.c.at == arg("wrong")).values(at=arg("now"))


def repair(tx: Tx) -> bool:
    """Repair one batch. Return whether there is more to do."""
    _shorten_delays(tx)
    checked = uptime.CLOCK.get(tx, "checked")
    if checked and tx.now < checked.at - SLACK:
        return False  # the clock may be wrong now, and the stored times right
    if checked:
        # Events are numbered in order, so each since the last check should lie between it and now.
        bounds = {"earliest": checked.at - SLACK, "latest": tx.now + SLACK}
        misdated = tx.all(_MISDATED, after=checked.event, **bounds)
        for event in misdated:
            _redate(tx, event, bounds["earliest"])
        if misdated:
            return True
    if not uptime.clock_uncertainty(tx):
        uptime.CLOCK.put(tx, "checked", uptime.ClockCheck(tx.value(events.LAST_ID), tx.now))
    return False


def _redate(tx: Tx, event: EventRow, earliest: float) -> None:
    """Correct an event and the rows written with it, which all have the same timestamp."""
    times = {"wrong": event.at, "now": tx.now}
    tx.update(EVENT, event.id, at=tx.now)
    tx.post(_ALERTS, **times)
    if message := tx.get(OUTBOX, event.message_id):
        delayed = message.due_at > message.created_at == event.at
        # Restart a relative delay. An absolute date given while the clock was slow is still right.
        if delayed and (event.at > tx.now or message.due_at < earliest):
            tx.update(OUTBOX, message.id, due_at=tx.now + message.due_at - event.at)
    for statement in _OF_MESSAGE:
        tx.post(statement, owner=event.message_id, **times)
    for statement in _OF_TASK:
        tx.post(statement, owner=event.task_id, **times)
    if task := tx.get(TASK, event.task_id):
        if abs(task.position + event.at) < 1:
            tx.update(TASK, task.id, position=-tx.now)
        if task.wake_at:
            tasks.settle(tx, task)


def _shorten_delays(tx: Tx) -> None:
    """End each delay that is longer than the bus could have set."""
    for row in tx.all(bots.ALL):
        if row.cooldown_until > _horizon(tx, tx.settings.bot(row.name).cooldown):
            bots.update(tx, row.name, cooldown_until=0)
        if row.day_ends > tx.now + 2 * DAY:
            bots.update(tx, row.name, day_ends=bots.next_midnight(tx))
        if row.resumed_at > tx.now + SLACK:
            bots.update(tx, row.name, resumed_at=0)
    for message in tx.all(_RETRYING, horizon=_horizon(tx)):
        if (message.retry_at or 0) > _horizon(tx, tx.settings.bot(message.to_bot).retry_delay):
            tx.update(OUTBOX, message.id, retry_at=None)
            tasks.settle(tx, tx.require(TASK, message.task_id))
    for task in tx.all(_CHATTING, horizon=_horizon(tx)):
        tasks.settle(tx, task, chat_until=tx.now + SLACK)  # a live chat renews it by then
    # A receiver may ask for a long delay itself.
    horizon = _horizon(tx, max(tx.settings.deliveries.retry_delay, DAY))
    if tx.run(_MAKE_DELIVERIES_DUE, horizon=horizon, now=tx.now):
        tx.wake.add(Topic.DELIVERY)


def _horizon(tx: Tx, first_delay: float = 0) -> float:
    return tx.now + 2 * max(first_delay, MAX_BACKOFF)
