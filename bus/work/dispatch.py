"""A dispatcher's turn: hand in what has finished, and take what its host has room for."""

import heapq
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from sqlalchemy import func, select

from bus.base.operation import reading
from bus.base.states import EventKind, Outcome, State, Topic
from bus.core import bots, current, events, hosts, lookup, workflows
from bus.queue import ready_queue, runs, waiting
from bus.queue.containment import contained
from bus.queue.runs import Result
from bus.store.models import BOT, DISPATCHER, RUN, TASK, RunRow
from bus.store.rows import only
from bus.store.transaction import Tx
from bus.work import assignments, control, leases
from bus.work.assignments import Assignment

_NEXT_HEADER = only(lookup.NEXT_MESSAGE, *assignments.HEADER)

# Hops through the index from bot to bot, so neither idle bots nor long queues cost anything.
_FIRST_BOT = select(func.min(TASK.c.assignee)).where(TASK.c.state == State.QUEUED)
_bots = select(_FIRST_BOT.scalar_subquery().label("name")).cte("bots", recursive=True)
_bots = _bots.union_all(
    select(_FIRST_BOT.where(TASK.c.assignee > _bots.c.name).scalar_subquery()).where(
        _bots.c.name.is_not(None)
    )
)
_BOTS_WITH_WORK = select(_bots.c.name).where(_bots.c.name.is_not(None))


@dataclass(slots=True)
class Orders:
    live: dict[str, RunRow] = field(default_factory=dict)  # this host's runs, by token
    new: list[Assignment] = field(default_factory=list)  # those of them that it did not know
    idle_for: float = float("inf")  # seconds until there may be work without a poke

    def add(self, run: RunRow, job: Assignment) -> None:
        self.live[job.token] = run
        self.new.append(job)

    def wake_by(self, tx: Tx, moment: float | None) -> None:
        if moment:
            self.idle_for = min(self.idle_for, moment - tx.now)


def cycle(
    tx: Tx,
    results: Mapping[str, Result],
    known: Collection[str],
    served: Collection[str],
    last_started: Mapping[str, float] | None = None,
) -> Orders:
    """Record the results, and claim work for the bots in `served`.

    Safe to repeat: a run that is claimed but not `known` is given out again, so adopting a dead
    daemon's runs takes the same path as starting new ones.
    """
    for token, result in results.items():
        if (run := current.run_by_token(tx, token)) and not run.outcome:
            with contained(tx, run.task_id):
                runs.finish(tx, run, result)
    orders = Orders()
    orders.wake_by(tx, ready_queue.enqueue_due(tx))

    everywhere = tx.all(current.LIVE_RUNS)
    for run in (run for run in everywhere if run.host == tx.home.host):
        if (token := current.run_token(run)) not in known:
            with contained(tx, run.task_id):
                orders.add(run, assignments.for_run(tx, run))
        else:
            orders.live[token] = run
    working = sum(not (run.waiting_since or run.stuck) for run in orders.live.values())
    if served and (room := tx.settings.dispatcher.max_workers - working) > 0:
        busy, since = Counter(run.bot for run in everywhere), last_started or {}
        wanted = (name for name in tx.values(_BOTS_WITH_WORK) if name in served)
        _claim(tx, orders, [(busy[name], since.get(name, 0), name) for name in wanted], room)
    return orders


def _claim(tx: Tx, orders: Orders, line: list[tuple[int, float, str]], room: int) -> None:
    """The bot with the least running goes next, so a long queue cannot starve a short one."""
    heapq.heapify(line)
    while line and room:
        running, _, name = heapq.heappop(line)
        settings = tx.settings.bot(name)
        if running >= settings.concurrency:
            continue
        if pause := bots.pause_of(tx, name, tx.get(BOT, name)):
            orders.wake_by(tx, pause.until)
        elif found := ready_queue.take(tx, name, 1, tx.home.host):
            task, job = found[0], None
            with contained(tx, task.id):
                (header,) = tx.all(_NEXT_HEADER, task_id=task.id)
                token = runs.start(tx, task, header, host=tx.home.host, agent=settings.agent)
                run = leases.require_run(tx, token)
                job = assignments.for_run(tx, run, task, header)
            if job:
                orders.add(run, job)
            else:
                orders.wake_by(tx, tx.now)  # that one failed, and its slot is still free
            room -= 1
            heapq.heappush(line, (running + 1, float("inf"), name))


def order_stop(tx: Tx, token: str, outcome: Outcome) -> None:
    """Committed before any signal, so that a later daemon knows why the worker died."""
    if (run := current.run_by_token(tx, token)) and not run.outcome and not run.stop:
        tx.update(RUN, run.id, stop=outcome)


def runs_to_stop(tx: Tx, overruns: Mapping[str, float]) -> list[str]:
    """The tokens of the runs whose workers should end, given how far each is past its timeout."""
    doomed = []
    for token, overrun in overruns.items():
        run = current.run_by_token(tx, token)
        late = run and not run.waiting_since and overrun > run.waited
        if late:
            order_stop(tx, token, Outcome.TIMEOUT)
        if not run or late or run.outcome or run.stop:
            doomed.append(token)
    return doomed


@reading
def live_tokens(tx: Tx) -> list[str]:
    """The tokens of this host's live runs."""
    return [current.run_token(run) for run in tx.all(current.LIVE_RUNS) if run.host == tx.home.host]


def report_stuck(tx: Tx, token: str, why: str) -> None:
    if run := current.run_by_token(tx, token):
        tx.update(RUN, run.id, stuck=why)
        tx.wake.add(Topic.WORK)  # its place under `max_workers` is free


def sweep(tx: Tx) -> None:
    """End what has outlived its holder: leases, waits, and by choice a silent host's runs."""
    leases.expire(tx)
    waiting.expire(tx)
    workflows.settings_changed(tx)
    for run in tx.all(current.LIVE_RUNS):
        patience = tx.settings.bot(run.bot).reassign_after
        if patience and run.host and not hosts.is_local(tx, run.host):
            row = tx.get(DISPATCHER, run.host)
            # After an outage every host looks silent, so give them the time to be heard again.
            heard = max(row.seen_at if row else 0, hosts.connected_since(tx))
            if tx.now - heard > patience:
                with contained(tx, run.task_id):
                    control.abandon_run(
                        tx, tx.require(TASK, run.task_id), f"{run.host} went silent"
                    )


def heartbeat(tx: Tx, older_than: float) -> None:
    """Say that this host's long runs are still going."""
    for run in tx.all(current.LIVE_RUNS):
        if run.host == tx.home.host and tx.now - run.started_at > older_than:
            task = tx.require(TASK, run.task_id)
            events.emit(tx, EventKind.HEARTBEAT, task, message_id=run.message_id, actor=run.bot)
