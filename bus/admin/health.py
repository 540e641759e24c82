"""Find what is wrong with the bus. `bus status`, the alerts and `/healthz` all ask here."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import func, select

from bus.admin import checks
from bus.admin.status_types import Stuck
from bus.base.operation import reading
from bus.base.states import Hold, State, Status
from bus.base.text import one_line
from bus.board import diagnosis
from bus.board.diagnosis import Delay
from bus.core import access, bots, current, deliveries, hosts, lookup
from bus.core.hosts import Check
from bus.queue import ready_queue
from bus.store.models import BOT, DEPENDENCY, DISPATCHER, OUTBOX, TASK, RunRow, TaskRow
from bus.store.rows import select_as
from bus.store.sql import among, arg, limited
from bus.store.transaction import Tx

MAX_SUSPECTS = 20  # from each query
MOST_NAMED = 3


class Problem(NamedTuple):
    """Something that makes the bus unhealthy. Its texts quote no message, title or worker."""

    key: str  # the same for as long as it lasts
    text: str
    recovery: str  # what to say once it is over
    host: str | None = None  # whose check it is
    local: bool = False  # no other host can see it
    alert_channel: str | None = None  # the channel, if it is that alerts do not arrive


class PendingCount(NamedTuple):
    to_bot: str
    pending: int


_BY_BOT = select(OUTBOX.c.to_bot, func.count().label("pending")).group_by(OUTBOX.c.to_bot)
PENDING = select_as(PendingCount, _BY_BOT.where(OUTBOX.c.status == Status.PENDING))
_QUEUED = limited(ready_queue.QUEUED)
_WAITING = TASK.select().where(TASK.c.state == State.WAITING)
_OVERDUE = limited(_WAITING.where(TASK.c.wake_at <= arg("now")))
_earlier = TASK.alias("earlier")
_BLOCKED_BY_DEAD_TASK = limited(
    _WAITING.where(
        TASK.c.wake_at.is_(None),
        TASK.c.hold == Hold.AFTER,
        DEPENDENCY.select()
        .join(OUTBOX, OUTBOX.c.id == DEPENDENCY.c.message_id)
        .join(_earlier, _earlier.c.id == DEPENDENCY.c.task_id)
        .where(
            OUTBOX.c.task_id == TASK.c.id,
            among(_earlier.c.state, [State.FAILED, State.CANCELLED])
            | (_earlier.c.removed & (_earlier.c.state == State.IDLE)),
        )
        .exists(),
    )
)


@reading
def problems(tx: Tx) -> list[Problem]:
    """Return all that makes the bus unhealthy."""
    stuck = stuck_tasks(tx, list(dict(tx.all(PENDING))), tx.all(current.LIVE_RUNS))
    return problems_given(tx, stuck)


def problems_given(tx: Tx, stuck: list[Stuck]) -> list[Problem]:
    return [*_of_checks(tx), *_of_hosts(tx), *_of_stuck(tx, stuck), *_of_deliveries(tx)]


@reading
def is_serving(tx: Tx) -> bool:
    """Whether this host's daemon can write and dispatch. No bot's or message's trouble counts."""
    row = tx.get(DISPATCHER, tx.home.host)
    if not row or hosts.stalled_writer(tx) or hosts.condition(tx, row) != "live":
        return False
    return all(check.ok for check in hosts.checks_of(row) if check.name == "dispatch")


def all_checks(tx: Tx) -> list[tuple[str | None, Check]]:
    """Return the checks made here and now, then those of each host's daemon, with that host."""
    if "checks" not in tx.cache:
        found: list[tuple[str | None, Check]] = [(None, check) for check in checks.basics(tx)]
        for row in hosts.live(tx):
            for check in hosts.checks_of(row):
                name = _on_host(tx, row.host, check.name)
                found.append((row.host, Check(name, check.ok, check.detail)))
        tx.cache["checks"] = found
    return tx.cache["checks"]  # type: ignore[no-any-return]


def stuck_tasks(tx: Tx, waited_for: list[str], running: list[RunRow]) -> list[Stuck]:
    """Return some of the tasks that are not moving. `waited_for` are the bots to look at."""
    suspects = [tx.require(TASK, run.task_id) for run in running if diagnosis.of_run(tx, run)]
    for name in waited_for:
        # On several hosts, each task may have a reason of its own.
        delay = diagnosis.of_bot(tx, name).delay if hosts.is_single_host(tx) else None
        if delay is not Delay.PASSING:
            queued = tx.all(_QUEUED, bot=name, limit=MAX_SUSPECTS)
            suspects += [one for one in queued if delay is not Delay.UNCLAIMED or _is_late(tx, one)]
    suspects += tx.all(_OVERDUE, now=tx.now, limit=MAX_SUSPECTS)
    suspects += tx.all(_BLOCKED_BY_DEAD_TASK, limit=MAX_SUSPECTS)
    return [item for task in suspects if (item := _as_stuck(tx, task))]


def _is_late(tx: Tx, task: TaskRow) -> bool:
    return tx.now - (task.due_at or task.created_at) > tx.settings.limits.stuck_after


def _as_stuck(tx: Tx, task: TaskRow) -> Stuck | None:
    reason = diagnosis.of_task(tx, task)
    if not reason or reason.delay in (Delay.PASSING, Delay.PERSON):
        return None
    overdue = _is_late(tx, task)
    if reason.delay is Delay.UNCLAIMED and not overdue:
        return None
    ref = lookup.task_ref(task.id)
    return Stuck(
        task=ref,
        title=access.title_of(tx, task),
        bot=task.assignee,
        reason=reason.text,
        remedy=reason.remedy and reason.remedy.replace(" ID", f" {ref}"),
        since=task.due_at or task.created_at,
        unhealthy=overdue or reason.delay is Delay.NO_DISPATCHER,
    )


def _on_host(tx: Tx, host: str, name: str) -> str:
    return name if hosts.is_single_host(tx) else f"{host}: {name}"


def _of_checks(tx: Tx) -> Iterator[Problem]:
    for host, check in all_checks(tx):
        if not check.ok:
            name = check.name
            if local := name == "disk":
                host, name = tx.home.host, _on_host(tx, tx.home.host, name)
            text = f'The check "{name}" fails: {one_line(check.detail, 300)}'
            yield Problem(f"check {name}", text, f'The check "{name}" passes.', host, local)


def _of_hosts(tx: Tx) -> Iterator[Problem]:
    for row in tx.all(hosts.ALL):
        if hosts.condition(tx, row) == "silent":
            who = f"The dispatcher on {row.host}"
            text = f"{who} has gone silent. Run `bus serve` there."
            yield Problem(f"host {row.host}", text, f"{who} is no longer silent.")


def _of_stuck(tx: Tx, stuck: list[Stuck]) -> Iterator[Problem]:
    """Yield one problem for each bot, however many of its tasks are stuck."""
    by_bot: dict[str, list[Stuck]] = {}
    for item in stuck:
        if item.unhealthy:
            by_bot.setdefault(item.bot or "no bot", []).append(item)
    for bot, items in by_bot.items():
        first, row = items[0], tx.get(BOT, bot)
        refs = [item.task for item in items if item.reason == first.reason][:MOST_NAMED]
        named = ", ".join(refs) + (" and more" if len(items) > len(refs) else "")
        reason = first.reason
        if row and row.paused and (pause := bots.pause_of(tx, bot, row)):
            reason = reason.replace(pause.reason, f"{bot} is paused")  # the rest quotes its worker
        remedy = f" Try `{first.remedy}`." if first.remedy else ""
        text = f"Work for {bot} is stuck ({named}): {one_line(reason, 300).rstrip('.')}.{remedy}"
        yield Problem(f"stuck {bot}", text, f"Work for {bot} is no longer stuck.")


def _of_deliveries(tx: Tx) -> Iterator[Problem]:
    """Yield one problem for each channel. It lasts from the first failure to the last dead letter."""
    for one in deliveries.undelivered(tx):
        is_alert = one.kind == deliveries.ALERT
        what = f"{'Alerts' if is_alert else 'Deliveries'} by {one.channel}"
        task = tx.get(TASK, one.task_id)
        # The receiver's error may quote what it was sent.
        cause = (
            "" if task and task.private_to else f": {one_line(one.error or '', 300).rstrip('.')}"
        )
        yield Problem(
            what.lower(),
            f"{what} are failing{cause}. See `bus deliveries`.",
            f"{what} are no longer failing.",
            alert_channel=one.channel if is_alert else None,
        )
