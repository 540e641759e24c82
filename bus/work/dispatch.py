"""The dispatcher's transactions: record results, claim work, and stop or expire runs."""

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
from bus.work import assignments, control, leases, merge_jobs, permissions
from bus.work.assignments import Assignment

_NEXT_HEADER = only(lookup.NEXT_MESSAGE, *assignments.HEADER)

# Skips through the index from bot to bot, so idle bots and long queues cost nothing.
_FIRST_BOT = select(func.min(TASK.c.assignee)).where(TASK.c.state == State.QUEUED)
_bots = select(_FIRST_BOT.scalar_subquery().label("name")).cte("bots", recursive=True)
_bots = _bots.union_all(
    select(_FIRST_BOT.where(TASK.c.assignee > _bots.c.name).scalar_subquery()).where(
        _bots.c.name.is_not(None)
    )
)
_BOTS_WITH_WORK = select(_bots.c.name).where(_bots.c.name.is_not(None))


@dataclass(slots=True)
class CycleResult:
    live: dict[str, RunRow] = field(default_factory=dict)  # this host's runs, by token
    new: list[Assignment] = field(default_factory=list)  # the live runs that have no worker yet
    idle_for: float = float("inf")  # seconds until delayed work may become due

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
) -> CycleResult:
    """Record the results, and claim work for the bots in `served`.

    Safe to repeat: a claimed run that is not in `known` is returned again, so adopting a dead
    daemon's runs takes the same path as starting new ones.
    """
    for token, result in results.items():
        if (run := current.run_by_token(tx, token)) and not run.outcome:
            with contained(tx, run.task_id):
                runs.finish(tx, run, result)
    work = CycleResult()
    work.wake_by(tx, ready_queue.enqueue_due(tx))

    all_runs = tx.all(current.LIVE_RUNS)
    for run in (run for run in all_runs if run.host == tx.home.host):
        if (token := current.run_token(run)) not in known:
            with contained(tx, run.task_id):
                work.add(run, assignments.for_run(tx, run))
        else:
            work.live[token] = run
    local = (run for run in work.live.values() if run.bot not in tx.settings.remote_bots)
    working = sum(not (run.waiting_since or run.stuck) for run in local)
    if served and (room := tx.settings.dispatcher.max_workers - working) > 0:
        busy, since = Counter(run.bot for run in all_runs), last_started or {}
        wanted = (name for name in tx.values(_BOTS_WITH_WORK) if name in served)
        _claim(tx, work, [(busy[name], since.get(name, 0), name) for name in wanted], room)
    return work


def _claim(tx: Tx, work: CycleResult, ready: list[tuple[int, float, str]], room: int) -> None:
    """Claim up to `room` tasks. The least busy bot goes next, so no queue starves another."""
    heapq.heapify(ready)
    while ready and room:
        running, _, name = heapq.heappop(ready)
        settings = tx.settings.bot(name)
        if running >= settings.concurrency:
            continue
        if pause := bots.pause_of(tx, name, tx.get(BOT, name)):
            work.wake_by(tx, pause.until)
        elif found := ready_queue.take(tx, name, 1, tx.home.host):
            task, job = found[0], None
            with contained(tx, task.id):
                (header,) = tx.all(_NEXT_HEADER, task_id=task.id)
                token = runs.start(tx, task, header, host=tx.home.host, agent=settings.agent)
                run = leases.require_run(tx, token)
                job = assignments.for_run(tx, run, task, header)
            if job:
                work.add(run, job)
            else:
                work.wake_by(tx, tx.now)  # that one failed, and its slot is still free
            room -= not (job and settings.a2a)  # a call is no worker
            heapq.heappush(ready, (running + 1, float("inf"), name))


def request_stop(tx: Tx, token: str, outcome: Outcome) -> None:
    """Record why a run must stop. Commit this before signalling, so a later daemon knows why."""
    if (run := current.run_by_token(tx, token)) and not run.outcome and not run.stop:
        tx.update(RUN, run.id, stop=outcome)


def runs_to_stop(tx: Tx, overruns: Mapping[str, float]) -> list[str]:
    """Return the tokens of the runs to stop, given how far each is past its timeout."""
    tokens, merges = [], merge_jobs.tokens(tx)
    for token, overrun in overruns.items():
        if merges.get(token) and overrun <= 0:
            continue
        run = current.run_by_token(tx, token)
        late = run and not run.waiting_since and overrun > run.waited
        if late:
            request_stop(tx, token, Outcome.TIMEOUT)
        if not run or late or run.outcome or run.stop:
            tokens.append(token)
    return tokens


@reading
def live_tokens(tx: Tx) -> list[str]:
    """Return the tokens of this host's live runs, and of merges."""
    own = (run for run in tx.all(current.LIVE_RUNS) if run.host == tx.home.host)
    return [*map(current.run_token, own), *merge_jobs.tokens(tx)]


def report_stuck(tx: Tx, token: str, why: str) -> None:
    if run := current.run_by_token(tx, token):
        tx.update(RUN, run.id, stuck=why)
        tx.wake.add(Topic.WORK)  # a stuck run does not count toward `max_workers`


def sweep(tx: Tx) -> None:
    """Expire leases, waits and permissions. With `reassign_after`, reassign silent hosts' runs."""
    leases.expire(tx)
    waiting.expire(tx)
    permissions.expire(tx)
    workflows.settings_changed(tx)
    for run in tx.all(current.LIVE_RUNS):
        reassign_after = tx.settings.bot(run.bot).reassign_after
        if reassign_after and run.host and not hosts.is_local(tx, run.host):
            row = tx.get(DISPATCHER, run.host)
            # After a database outage every host looks silent, so count from when it ended.
            last_seen = max(row.seen_at if row else 0, hosts.connected_since(tx))
            if tx.now - last_seen > reassign_after:
                with contained(tx, run.task_id):
                    task = tx.require(TASK, run.task_id)
                    control.abandon_run(tx, task, f"{run.host} went silent")


def heartbeat(tx: Tx, older_than: float) -> None:
    """Emit a heartbeat event for each of this host's long runs."""
    for run in tx.all(current.LIVE_RUNS):
        if run.host == tx.home.host and tx.now - run.started_at > older_than:
            task = tx.require(TASK, run.task_id)
            events.emit(tx, EventKind.HEARTBEAT, task, message_id=run.message_id, actor=run.bot)
