"""The queue of notifications to chats, webhooks and outside threads. Each lane is kept in order."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import exists, func, literal, select

from bus.base.operation import Steps, Who, operation, procedure, reading
from bus.base.states import EventKind, Progress, Topic
from bus.base.times import backoff, countdown
from bus.core import access, events, lookup
from bus.core.caller import Caller
from bus.errors import NotFound, Refused
from bus.store.models import DELIVERY, TASK, DeliveryRow
from bus.store.rows import only, select_as
from bus.store.sql import arg, limited
from bus.store.transaction import Tx

MANY_LANES = 200
MOST_EXAMINED = 1000
ALERT = "alert"  # the kind of an alert's delivery, on any channel


@dataclass(frozen=True, slots=True)
class Delivery:
    id: int
    channel: str
    lane: str
    kind: str
    task: str | None
    message: int | None
    status: Progress
    attempts: int
    parts_sent: int
    maybe_doubled: bool
    created_at: float
    due_at: float
    error: str | None
    payload: dict[str, Any]
    bot: str | None = None  # whose webhook it calls, or who posts it in a chat


@dataclass(frozen=True, slots=True)
class Replayed:
    delivered: int
    failed: int
    untried: int
    summary: str


class Backlog(NamedTuple):
    pending: int
    dead: int


_earlier = DELIVERY.alias("earlier")
_IS_PENDING = DELIVERY.c.status == Progress.PENDING
_IS_DEAD = DELIVERY.c.status == Progress.DEAD
_IN_QUEUE = _IS_PENDING & (DELIVERY.c.channel == arg("channel"))

# Two queries find the head of each lane. This one skips from lane to lane, so long lanes are cheap.
_FIRST_LANE = select(func.min(DELIVERY.c.lane)).where(_IN_QUEUE)
_lanes = select(_FIRST_LANE.scalar_subquery().label("lane"), literal(1).label("number")).cte(
    "lanes", recursive=True
)
_lanes = _lanes.union_all(
    select(
        _FIRST_LANE.where(DELIVERY.c.lane > _lanes.c.lane).scalar_subquery(), _lanes.c.number + 1
    ).where(_lanes.c.lane.is_not(None), _lanes.c.number < MANY_LANES)
)
_LANE_COUNT = select(func.count(_lanes.c.lane))
_HEAD = select(func.min(DELIVERY.c.id)).where(_IN_QUEUE, DELIVERY.c.lane == _lanes.c.lane)
_HEADS_OF_FEW = limited(
    DELIVERY.select()
    .where(DELIVERY.c.id.in_(select(_HEAD.correlate(_lanes).scalar_subquery()).select_from(_lanes)))
    .order_by(DELIVERY.c.due_at, DELIVERY.c.id)
)
# This one reads in order of due time until it has enough, so many lanes are cheap.
_HEADS_OF_MANY = limited(
    DELIVERY.select()
    .where(
        _IN_QUEUE,
        ~exists().where(
            _earlier.c.status == Progress.PENDING,
            _earlier.c.channel == DELIVERY.c.channel,
            _earlier.c.lane == DELIVERY.c.lane,
            _earlier.c.id < DELIVERY.c.id,
        ),
    )
    .order_by(DELIVERY.c.due_at)
)
_PENDING = limited(DELIVERY.select().where(_IS_PENDING))
_DEAD = DELIVERY.select().where(_IS_DEAD).order_by(DELIVERY.c.id)
_IS_FAILING = _IS_PENDING & (DELIVERY.c.attempts > 0) & access.task_in_scope(DELIVERY.c.task_id)
_FAILING = limited(DELIVERY.select().where(_IS_FAILING).order_by(DELIVERY.c.id))
_BY_ID = DELIVERY.select().where(DELIVERY.c.id == arg("id"))
_SOME_DEAD = limited(_DEAD)
_UNDELIVERED = [only(query, "id", "channel", "kind") for query in (_SOME_DEAD, _FAILING)]
_LATEST = limited(DELIVERY.select().order_by(DELIVERY.c.id.desc()))
_PENDING_COUNT = select(func.count()).where(_IS_PENDING).scalar_subquery().label("pending")
_DEAD_COUNT = select(func.count()).where(_IS_DEAD).scalar_subquery().label("dead")
COUNTS = select_as(Backlog, select(_PENDING_COUNT, _DEAD_COUNT))


def enqueue(
    tx: Tx,
    *,
    channel: str,
    lane: str,
    kind: str,
    payload: dict[str, Any] | None = None,
    task_id: int | None = None,
    message_id: int | None = None,
) -> int:
    tx.wake.add(Topic.DELIVERY)
    return tx.insert(
        DELIVERY,
        channel=channel,
        lane=lane,
        kind=kind,
        payload=json.dumps(payload or {}),
        task_id=task_id,
        message_id=message_id,
        created_at=tx.now,
        due_at=tx.now,
    )


@reading
def due(tx: Tx, channel: str, busy: Collection[str], room: int) -> tuple[list[Delivery], float]:
    """Return the due head of each lane that is not busy, and the seconds until the next is due."""
    few = tx.value(_LANE_COUNT, channel=channel) < MANY_LANES
    query = _HEADS_OF_FEW if few else _HEADS_OF_MANY
    heads = tx.all(query, channel=channel, limit=len(busy) + room + 1)
    free = [row for row in heads if row.lane not in busy]
    later = min((row.due_at - tx.now for row in free if row.due_at > tx.now), default=float("inf"))
    return [view(row) for row in free if row.due_at <= tx.now][:room], later


def mark_sending(tx: Tx, id: int) -> None:
    """Call before sending. If it was already marked, that send was cut off and may have arrived."""
    if row := tx.get(DELIVERY, id):
        tx.update(DELIVERY, id, sending=True, maybe_doubled=bool(row.maybe_doubled or row.sending))


def record_progress(tx: Tx, id: int, parts_sent: int) -> None:
    tx.update(DELIVERY, id, parts_sent=parts_sent)


def reroute(tx: Tx, id: int, channel: str) -> None:
    """Move a delivery to another channel, which sends it from the beginning."""
    tx.update(DELIVERY, id, channel=channel, parts_sent=0)


def mark_delivered(tx: Tx, id: int, error: str | None = None) -> None:
    """Finish a delivery. `error` says why, if it was dropped instead of sent."""
    if row := tx.get(DELIVERY, id):
        _end_attempt(
            tx, id, status=Progress.DONE, attempts=row.attempts + 1, due_at=tx.now, error=error
        )
        if row.attempts:
            _announce(tx, id)


def postpone(tx: Tx, id: int, seconds: float, why: str) -> None:
    """Try again later, as the receiver asked, without counting an attempt."""
    _end_attempt(tx, id, due_at=tx.now + seconds, error=why)


def mark_failed(
    tx: Tx, id: int, why: str, *, final: bool = False, maybe_arrived: bool = False
) -> None:
    if not (row := tx.get(DELIVERY, id)):
        return
    attempts, rules = row.attempts + 1, tx.settings.deliveries
    _end_attempt(
        tx,
        id,
        status=Progress.DEAD if final or attempts >= rules.attempts else Progress.PENDING,
        attempts=attempts,
        due_at=tx.now + backoff(rules.retry_delay, attempts),
        maybe_doubled=bool(row.maybe_doubled or maybe_arrived),
        error=why,
    )
    _announce(tx, id)


def _announce(tx: Tx, id: int) -> None:
    """Record an event, so that open pages show the change."""
    row = tx.require(DELIVERY, id)
    events.emit(tx, EventKind.DELIVERY, tx.get(TASK, row.task_id), f"{id} is {row.status}")


def _end_attempt(tx: Tx, id: int, **values: Any) -> None:
    tx.update(DELIVERY, id, sending=False, **values)
    tx.wake.add(Topic.DELIVERY)


def view(row: DeliveryRow) -> Delivery:
    is_webhook = row.channel == "webhook"
    return Delivery(
        id=row.id,
        channel=row.channel,
        lane=row.lane,
        kind=row.kind,
        task=lookup.task_ref(row.task_id) if row.task_id else None,
        message=row.message_id,
        status=Progress(row.status),
        attempts=row.attempts,
        parts_sent=row.parts_sent,
        maybe_doubled=bool(row.maybe_doubled),
        created_at=row.created_at,
        due_at=row.due_at,
        error=row.error,
        payload=json.loads(row.payload),
        bot=(row.lane.partition("/")[0] if is_webhook else row.channel.partition(" ")[2]) or None,
    )


def describe(delivery: Delivery) -> str:
    """Name a delivery's bot and channel, and say why it last failed."""
    whose = f"{delivery.bot}'s " if delivery.bot else ""
    return f"{whose}{delivery.channel.partition(' ')[0]} delivery: {delivery.error}"


def failing(tx: Tx, limit: int) -> list[Delivery]:
    """Return the oldest deliveries that have failed, and will be tried again."""
    return [*map(view, tx.all(_FAILING, limit=limit, scope=access.scope(tx)))]


def undelivered(tx: Tx) -> list[DeliveryRow]:
    """Return a dead or failing delivery of each channel that has any, with its alerts apart."""
    first: dict[tuple[str, bool], int] = {}
    for query in _UNDELIVERED:
        for row in tx.all(query, limit=MOST_EXAMINED, scope=access.scope(tx)):
            first.setdefault((row.channel, row.kind == ALERT), row.id)
    return [tx.require(DELIVERY, id) for id in first.values()]


@operation(who=Who.LOCAL)
def deliveries(tx: Tx, all: bool = False, limit: int = 100) -> list[Delivery]:
    """List dead letters and pending deliveries or, with `all`, the latest of any status."""
    queries = [_LATEST] if all else [_SOME_DEAD, _PENDING]
    rows = [row for query in queries for row in tx.all(query, limit=max(limit, 0))]
    if access.scope(tx) != access.EVERYTHING:  # a payload can hold the text of a private chat
        rows = [row._replace(payload="{}") for row in rows]
    return [view(row) for row in sorted(rows[:limit], key=lambda row: row.id)]


@operation(writes=True, who=Who.PERSON)
def replay(tx: Tx, id: int | None = None, drop: bool = False) -> list[Delivery]:
    """Retry one dead letter (a failed delivery), or all of them. With `drop`, discard instead."""
    rows = tx.all(_DEAD) if id is None else tx.all(_BY_ID, id=id)
    if id is not None and not rows:
        raise NotFound(f"There is no delivery {id}.")
    for row in rows:
        if row.status != Progress.DEAD:
            raise Refused(f"Delivery {id} is {row.status}, not a dead letter.")
        if drop:
            _end_attempt(tx, row.id, status=Progress.DONE)
        else:
            _end_attempt(tx, row.id, status=Progress.PENDING, attempts=0, due_at=tx.now)
        _announce(tx, row.id)
    return [view(tx.require(DELIVERY, row.id)) for row in rows]


@procedure(Topic.DELIVERY, who=Who.PERSON)
def await_replay(caller: Caller, ids: Sequence[int], timeout: float | None = 10) -> Steps[Replayed]:
    """Wait until each of the replayed deliveries has been tried, and say how that went."""
    left = countdown(timeout)
    while (result := caller(_replayed, ids)).untried and left() > 0:
        yield left()
    return result


@reading
def _replayed(tx: Tx, ids: Sequence[int]) -> Replayed:
    rows = [row for id in ids if (row := tx.get(DELIVERY, id))]
    tried = [row for row in rows if row.attempts]
    failed = [row for row in tried if row.error]
    delivered, untried = len(tried) - len(failed), len(rows) - len(tried)
    counts = {"delivered": delivered, "failed again": len(failed), "not tried yet": untried}
    parts = [f"{n:,} {how}" if len(rows) > 1 else how for how, n in counts.items() if n]
    cause = f": {failed[0].error}" if failed else "."
    summary = (", ".join(parts) or "nothing to replay").capitalize() + cause
    return Replayed(delivered, len(failed), untried, summary)
