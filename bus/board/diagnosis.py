"""Explain why a task is not moving, and which command would help."""

from enum import Enum, auto
from typing import NamedTuple

from bus.base.actor import OPERATOR
from bus.base.states import Hold, Kind, MergeState, State
from bus.base.text import one_line
from bus.base.times import format_duration
from bus.core import access, bots, current, decisions, hosts, lookup, merges, tasks
from bus.core.merges import Merge
from bus.queue import delegation, waiting
from bus.store.models import BOT, OUTBOX, RUN, TASK, DecisionRow, RunRow, TaskRow
from bus.store.transaction import Tx

MOST_NAMED = 5


class Delay(Enum):
    PASSING = auto()  # it will end by itself
    PERSON = auto()  # it waits for a person
    UNCLAIMED = auto()  # nothing is wrong yet, but nothing is working toward it
    BLOCKED = auto()  # it will not move until something is fixed
    NO_DISPATCHER = auto()


class Reason(NamedTuple):
    delay: Delay
    text: str
    remedy: str | None = None


def of_task(tx: Tx, task: TaskRow) -> Reason | None:
    ref = lookup.task_ref(task.id)
    if asked := tx.one(decisions.OPEN_ON_TASK, task_id=task.id):
        private = not access.may_read_decision(tx, asked)
        said = "" if private else f": {one_line(asked.text)}"
        text = f"it waits for {asked.put_to or 'a person'}{said}"
        return Reason(Delay.PERSON, text, how_to_decide(asked))
    if task.run_id:
        return of_run(tx, tx.require(RUN, task.run_id))
    if (merge := merges.of(tx, task)) and (reason := _of_merge(tx, task, merge)):
        return reason
    is_due = task.state == State.QUEUED or (task.wake_at and task.wake_at <= tx.now)
    if is_due and task.assignee:
        return _of_host(tx, task, task.assignee) or of_bot(tx, task.assignee)
    if task.state == State.IDLE and task.kind == Kind.CARD and not task.staged:
        return Reason(Delay.PERSON, "no bot has been asked to do it", f"bus send BOT --task {ref}")
    match task.hold:
        case Hold.TIME if task.wake_at:
            return Reason(Delay.PASSING, f"it is due in {format_duration(task.wake_at - tx.now)}")
        case Hold.AFTER if message := tx.one(lookup.NEXT_MESSAGE, task_id=task.id):
            return _of_dependencies(tx, message.id)
        case Hold.ANSWERS:
            return _of_delegations(tx, task)
        case Hold.MERGE:
            return Reason(Delay.PASSING, "the merge queue is using its worktree")
        case Hold.CHAT:
            return Reason(Delay.PERSON, "a person is chatting in its session")
        case Hold.GATE:
            command = "reopen" if task.idle_state == State.DONE else "move todo"
            return Reason(Delay.PERSON, "its column runs no stage", f"bus {command} {ref}")
        case Hold.PERSON:
            return Reason(Delay.PERSON, "its thread waits for a person")
    return None


def how_to_decide(decision: DecisionRow) -> str:
    if decision.gate:
        return f"bus advance {lookup.task_ref(decision.task_id)}"
    return f"bus decide {decision.id} ANSWER"


def of_run(tx: Tx, run: RunRow) -> Reason | None:
    force = f"bus retry --force {lookup.task_ref(run.task_id)}"
    if run.stuck:
        return Reason(Delay.BLOCKED, run.stuck, force)
    if run.host and run.host not in {row.host for row in hosts.live(tx)}:
        if not hosts.is_single_host(tx):
            return Reason(Delay.BLOCKED, f"its host {run.host} is not answering", force)
        text = "no dispatcher is there to collect its worker"
        return Reason(Delay.NO_DISPATCHER, text, "bus serve")
    if run.lease_until and run.lease_until < tx.now:
        text = f"{run.bot} let its lease lapse"
        return Reason(Delay.UNCLAIMED, text, f"bus claim --bot {run.bot}")
    for wait in tx.all(waiting.OF_RUN, run_id=run.id) if run.waiting_since else ():
        if awaited := tx.get(OUTBOX, wait.message_id):
            return Reason(Delay.PASSING, f"it waits for {awaited.to_bot} (message {awaited.id})")
    return None


def of_bot(tx: Tx, name: str) -> Reason:
    """Explain why the work queued for a bot has not started."""
    settings = tx.settings.bot(name)
    known = name in tx.settings.bots or name == OPERATOR
    if not known and not tx.one(lookup.BY_HANDLE, handle=name):
        text = f"there is no bot {name} in bus.toml any more"
        return Reason(Delay.BLOCKED, text, "bus cancel ID")
    if pause := bots.pause_of(tx, name, tx.get(BOT, name)):
        return Reason(Delay.BLOCKED, pause.reason, pause.remedy)
    running = [run for run in tx.all(current.LIVE_RUNS) if run.bot == name]
    if not settings.spawned and not running:
        return Reason(Delay.UNCLAIMED, f"{name} has not read its inbox", f"bus inbox --bot {name}")
    if settings.spawned and not hosts.live(tx):
        return Reason(Delay.NO_DISPATCHER, "no dispatcher is running", "bus serve")
    if settings.spawned and not any(name in hosts.bots_of(row) for row in hosts.live(tx)):
        remedy = "bus reload" if hosts.is_single_host(tx) else "bus doctor"
        return Reason(Delay.NO_DISPATCHER, f"no running dispatcher serves {name}", remedy)
    if not running or (settings.spawned and len(running) < settings.concurrency):
        return Reason(Delay.PASSING, "it is in line for a free worker (dispatcher.max_workers)")
    ahead = [(run, of_run(tx, run)) for run in running]
    run, blocker = min(ahead, key=lambda pair: bool(pair[1] and pair[1].delay is not Delay.PASSING))
    text = f"it is in line behind {lookup.task_ref(run.task_id)}"
    if not blocker:
        return Reason(Delay.PASSING, text)
    return blocker._replace(text=f"{text}, which holds {name}'s slot: {blocker.text}")


def _of_host(tx: Tx, task: TaskRow, bot: str) -> Reason | None:
    bound = hosts.bound_to(tx, task) and tx.settings.bot(bot).spawned
    if bound and task.host and (fault := hosts.cannot_run(tx, task.host, bot)):
        text = f"its session or worktree is on {task.host}, which {fault}"
        return Reason(Delay.BLOCKED, text, f"bus retry --force {lookup.task_ref(task.id)}")
    return None


def _of_merge(tx: Tx, task: TaskRow, merge: Merge) -> Reason | None:
    """Explain a merge that is all that a task waits for."""
    if merge.state == MergeState.MERGED or task.state in (State.QUEUED, State.WAITING):
        return None
    text = f"it {merge.summary}" if access.may_read_task(tx, task) else "it is not merged yet"
    if merge.state in (MergeState.WAITING, MergeState.NEEDS_PERSON):
        return Reason(Delay.PERSON, text)
    if not hosts.live(tx):
        return Reason(Delay.NO_DISPATCHER, f"{text}, and no dispatcher is running", "bus serve")
    return Reason(Delay.PASSING, text)


def _of_delegations(tx: Tx, task: TaskRow) -> Reason:
    """A subtask that is stuck is reported, and abandoned, by itself. That resumes this task."""
    awaited = delegation.awaited(tx, task.pending_from, MOST_NAMED + 1)
    if not awaited and (rows := delegation.awaited_merges(tx, task.pending_from)):
        return Reason(Delay.PASSING, f"it waits for the merge of {lookup.task_ref(rows[0].id)}")
    if not awaited or not access.may_read_task(tx, task):
        return Reason(Delay.PASSING, "it waits for the answers to what it delegated")
    names = [f"{row.to_bot} ({lookup.task_ref(row.task_id)})" for row in awaited[:MOST_NAMED]]
    text = f"it waits for {', '.join(names)}{' and more' if len(awaited) > MOST_NAMED else ''}"
    for row in awaited[:MOST_NAMED]:
        below = of_task(tx, tx.require(TASK, row.task_id))
        if below and below.remedy:
            text += f"; as for {lookup.task_ref(row.task_id)}, {below.text}"
            return Reason(Delay.PASSING, text, below.remedy.replace(" ID", f" {row.id}"))
    return Reason(Delay.PASSING, text)


def _of_dependencies(tx: Tx, message_id: int) -> Reason:
    earlier = tasks.unfinished_dependencies(tx, message_id)
    for row in earlier:
        ref = lookup.task_ref(row.id)
        if row.state in (State.FAILED, State.CANCELLED):
            how = "failed" if row.state == State.FAILED else "was cancelled"
            return Reason(Delay.BLOCKED, f"it comes after {ref}, which {how}", f"bus retry {ref}")
        if row.removed and row.state == State.IDLE:
            text = f"it comes after {ref}, which was taken off the board"
            return Reason(Delay.BLOCKED, text, f"bus move done {ref}")
    refs = ", ".join(lookup.task_ref(row.id) for row in earlier[:MOST_NAMED])
    return Reason(Delay.PASSING, f"it comes after {refs}")
