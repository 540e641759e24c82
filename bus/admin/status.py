"""Build the report that `bus status` shows."""

from sqlalchemy import func, select

from bus.admin import alerts, health, needs
from bus.admin.status_types import BotStatus, Dispatcher, Failing, Report, Work
from bus.base.operation import Who, operation
from bus.base.states import Hold, Role, State, Status
from bus.base.text import one_line
from bus.base.version import __version__
from bus.board import diagnosis
from bus.board.diagnosis import Delay, Reason
from bus.core import (
    access,
    boards,
    bots,
    current,
    decisions,
    deliveries,
    hosts,
    lookup,
    strangers,
    unmerged,
)
from bus.store.models import (
    CHECKOUT,
    DECISION,
    OUTBOX,
    RUN,
    TASK,
    BotRow,
    DecisionRow,
    DispatcherRow,
    RunRow,
)
from bus.store.rows import only
from bus.store.sql import arg, limited
from bus.store.transaction import Tx
from bus.work import logs, steering

MAX_LISTED = 20  # of each kind of thing; counts say how many more there are
ALERTS_SHOWN_FOR = 86400


_OLDEST = only(lookup.PENDING_FOR, "due_at").where(OUTBOX.c.due_at <= arg("now")).limit(1)
_NEXT_TASKS = limited(only(lookup.PENDING_FOR, "task_id"))
_WAITING = TASK.select().where(TASK.c.state == State.WAITING)
_DELEGATING = limited(
    _WAITING.where(
        TASK.c.wake_at.is_(None), TASK.c.hold == Hold.ANSWERS, TASK.c.assignee == arg("bot")
    )
)
_IS_OPEN = decisions.IS_OPEN & access.task_in_scope(DECISION.c.task_id)
_DECISIONS = limited(DECISION.select().where(_IS_OPEN).order_by(DECISION.c.id.desc()))
_DECISION_COUNT = select(func.count()).where(_IS_OPEN)
_UNMERGED = unmerged.ALL.where(access.in_scope()).order_by(CHECKOUT.c.id.desc())
_KEPT = limited(unmerged.KEPT.where(access.in_scope()).order_by(CHECKOUT.c.id.desc()))
_NEXT_MESSAGES = limited(only(lookup.PENDING_FOR, "id", "task_id", "attempts", "interruptions"))
_LAST_ATTEMPT = (
    select(RUN.c.error)
    .where(RUN.c.task_id == arg("task_id"), RUN.c.message_id == arg("id"), RUN.c.error.is_not(None))
    .order_by(RUN.c.id.desc())
    .limit(1)
)
_ERROR_OF = only(OUTBOX.select(), "task_id", "error").where(OUTBOX.c.id == arg("id"))


@operation(who=Who.LOCAL)
def status(tx: Tx, bot: str | None = None) -> Report:
    """Report the bus's health, bots, queues and stuck tasks. `bot` limits it to one bot."""
    pending = dict(tx.all(health.PENDING))
    rows = {row.name: row for row in tx.all(bots.ALL)}
    running = tx.all(current.LIVE_RUNS)
    bot = bot and lookup.bot(tx, bot)
    names = [bot] if bot else list(dict.fromkeys([*tx.settings.bots, *pending]))
    stuck = health.stuck_tasks(tx, [name for name in names if name in pending], running)
    stuck = [item for item in stuck if not bot or item.bot == bot]
    machines = [_dispatcher(tx, row, running) for row in tx.all(hosts.ALL)]
    (delivery_counts,) = tx.all(deliveries.COUNTS)
    failing = deliveries.failing(tx, MAX_LISTED) if delivery_counts.pending else []
    due = [tx.value(_OLDEST, bot=name, now=tx.now) for name in names if name in pending]
    limits, scope = tx.settings.limits, access.scope(tx)
    with_work = [row for row in tx.all(_UNMERGED, scope=scope) if bot in (None, "", row.assignee)]
    return Report(
        healthy=not health.problems_given(tx, stuck),
        version=__version__,
        now=tx.now,
        home=str(tx.home.path),
        database=tx.backend.name,
        settings={
            "max_workers": tx.settings.dispatcher.max_workers,
            "max_hops": limits.max_hops,
            "stuck_after": limits.stuck_after,
            "keep_finished": tx.settings.maintenance.keep_finished,
        },
        dispatchers=[machine for machine in machines if machine.condition == "live"],
        hosts=machines,
        boards={row.name: _open_cards(tx, row.id) for row in tx.all(boards.ALL)},
        bots=[
            _bot_status(tx, name, rows.get(name), pending.get(name, 0), running, alone=bool(bot))
            for name in names
        ],
        messages={"pending": sum(pending.values())}
        | {end.value: sum(getattr(row, end) for row in rows.values()) for end in list(Status)[1:]},
        deliveries=delivery_counts._asdict(),
        oldest_wait=max((tx.now - at for at in due if at), default=None),
        stuck=stuck,
        failing=[
            Failing(one.task, deliveries.describe(one), one.attempts, one.created_at, one.due_at)
            for one in failing
        ],
        needs_you=needs.needs_you(tx, MAX_LISTED),
        decisions=[_decision(tx, row) for row in tx.all(_DECISIONS, limit=MAX_LISTED, scope=scope)],
        decisions_open=tx.value(_DECISION_COUNT, scope=scope),
        unmerged=[unmerged.view(tx, row) for row in with_work[:MAX_LISTED]],
        unmerged_count=len(with_work),
        kept=[lookup.task_ref(row.id) for row in tx.all(_KEPT, limit=MAX_LISTED, scope=scope)],
        alerts=[
            alert
            for alert in alerts.alerts(tx, MAX_LISTED)
            if alert.firing or alert.at > tx.now - ALERTS_SHOWN_FOR
        ],
        turned_away=strangers.NAMES.all(tx),
        checks=[check for _, check in health.all_checks(tx)],
    )


def _decision(tx: Tx, row: DecisionRow) -> Work:
    ref, text = lookup.task_ref(row.task_id), row.text
    if row.kind == "gate":  # its text is the same on every card, so add the card's title
        text = f"{one_line(tx.require(TASK, row.task_id).title, 30)} · {text}"
    return Work(ref, one_line(text), row.created_at, diagnosis.how_to_decide(row))


def _bot_status(
    tx: Tx, name: str, row: BotRow | None, pending: int, running: list[RunRow], *, alone: bool
) -> BotStatus:
    settings = tx.settings.bot(name)
    work = []
    for run in (run for run in running if run.bot == name):
        task = tx.require(TASK, run.task_id)
        pending -= steering.count_joined(tx, run)
        why = diagnosis.of_task(tx, task)
        ref, title = lookup.task_ref(task.id), access.title_of(tx, task)
        work.append(Work(ref, title, run.started_at, why and why.text, logs.step(tx, task)))
    pause, queued = bots.pause_of(tx, name, row), max(pending - len(work), 0)
    reason = pause and Reason(Delay.BLOCKED, pause.reason, pause.remedy)
    if queued and not reason:
        waiting = tx.values(_NEXT_TASKS, bot=name, limit=len(work) + 1)
        tasks = (tx.require(TASK, id) for id in waiting)
        reason = next((diagnosis.of_task(tx, task) for task in tasks if not task.run_id), None)
    elif alone and not reason and diagnosis.of_bot(tx, name).delay is Delay.NO_DISPATCHER:
        reason = diagnosis.of_bot(tx, name)
    active = [row.active_at if row else None, *(item.since for item in work)]
    tokens, cost = bots.spent_today(tx, row)
    return BotStatus(
        name=name,
        kind=settings.kind,
        paused=bool(pause),
        queued=queued,
        running=work,
        delegating=_delegating(tx, name) if queued and settings.agent else [],
        done=row.done if row else 0,
        failed=row.failed + row.abandoned if row else 0,
        active_at=max(filter(None, active), default=None),
        tokens_today=tokens,
        cost_today_usd=cost,
        reason=reason and reason.text,
        remedy=reason and reason.remedy,
        last_error=_last_error(tx, name, row),
    )


def _delegating(tx: Tx, bot: str) -> list[Work]:
    found = []
    for task in tx.all(_DELEGATING, bot=bot, limit=MAX_LISTED):
        ref, why = lookup.task_ref(task.id), diagnosis.of_task(tx, task)
        found.append(Work(ref, access.title_of(tx, task), task.moved_at, why and why.text))
    return found


def _last_error(tx: Tx, bot: str, row: BotRow | None) -> str | None:
    """Return the error of a message that will be tried again, or else of the last one handled."""
    pending = tx.all(_NEXT_MESSAGES, bot=bot, limit=MAX_LISTED)
    if message := next((one for one in pending if one.attempts or one.interruptions), None):
        error = tx.value(_LAST_ATTEMPT, task_id=message.task_id, id=message.id)
    else:
        message = tx.one(_ERROR_OF, id=row.handled_id) if row and row.failed else None
        error = message and message.error
    if not (message and error and access.may_read_task(tx, tx.require(TASK, message.task_id))):
        return None
    return one_line(error, 300)


def _dispatcher(tx: Tx, row: DispatcherRow, running: list[RunRow]) -> Dispatcher:
    return Dispatcher(
        host=row.host,
        pid=row.pid,
        condition=hosts.condition(tx, row),
        started_at=row.started_at,
        seen_at=row.seen_at,
        workers=sum(
            run.host == row.host and run.bot not in tx.settings.remote_bots for run in running
        ),
        max_workers=row.max_workers,
        bots=hosts.bots_of(row),
        warm=hosts.warm_of(tx, row),
    )


def _open_cards(tx: Tx, board_id: int) -> dict[str, int]:
    columns = [one for one in boards.layout(tx, board_id).columns if one.role != Role.DONE]
    return {column.name: boards.count_cards(tx, column) for column in columns}
