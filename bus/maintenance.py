"""Keeping the bus small. Each chore works in short transactions, so that senders get their turns."""

import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Table, select

from bus import bots, endings, hosts, leases, lookup, memos, reasons, tasks
from bus.caller import Caller
from bus.errors import Refused
from bus.models import ALERT, BOT, DELIVERY, DEPENDENCY, DISPATCHER, EVENT, LOG, MEMO, OUTBOX, TASK
from bus.operation import Steps, Who, procedure, reading
from bus.states import Hold, Kind, Progress, State, Status
from bus.store.engine import Store
from bus.store.sql import Row, Statement, among, arg
from bus.store.transaction import Tx
from bus.times import span

BATCH = 100
BREATHER = 0.001


@dataclass(slots=True)
class Cleaned:
    deleted: int = 0
    abandoned: int = 0
    logs: int = 0


_OLD_TASKS = select(TASK).where(TASK.c.id > arg("after")).order_by(TASK.c.id).limit(BATCH)
_STALE = (
    select(*OUTBOX.c["id", "task_id", "to_bot", "due_at"])
    .where(OUTBOX.c.status == Status.PENDING, OUTBOX.c.due_at < arg("cutoff"))
    .order_by(OUTBOX.c.to_bot)
)
_ENDINGS = lookup.MESSAGES.with_only_columns(*OUTBOX.c["id", "to_bot", "status", "finished_at"])
_OWED = select(DELIVERY.c.id).where(
    DELIVERY.c.task_id == arg("task_id"), DELIVERY.c.status != Progress.DONE
)
_NEEDED = (
    select(DEPENDENCY.c.message_id)
    .join(OUTBOX, OUTBOX.c.id == DEPENDENCY.c.message_id)
    .where(DEPENDENCY.c.task_id == arg("task_id"), OUTBOX.c.status == Status.PENDING)
)
_A_CHILD = tasks.CHILDREN.limit(1)
_ENDED = (State.DONE, State.FAILED, State.CANCELLED)


def _oldest_of(table: Table, *conditions: object) -> Statement:
    """Deletes a batch of the oldest rows."""
    some = select(table.c.id).where(*conditions).order_by(table.c.id).limit(BATCH * 10)  # type: ignore[arg-type]
    return table.delete().where(table.c.id.in_(some.scalar_subquery()))


_EXPIRING = (
    _oldest_of(EVENT, EVENT.c.at < arg("cutoff")),
    _oldest_of(ALERT, ALERT.c.at < arg("cutoff")),
    _oldest_of(DELIVERY, DELIVERY.c.status == Progress.DONE, DELIVERY.c.due_at < arg("cutoff")),
    MEMO.delete().where(among(MEMO.c.topic, ["context", "strangers"]), MEMO.c.at < arg("cutoff")),
)
_OLD_LOGS = _oldest_of(LOG, LOG.c.saved_at < arg("cutoff"))
_GIVE_UP = (
    DELIVERY.update()
    .where(DELIVERY.c.status == Progress.PENDING, DELIVERY.c.due_at < arg("cutoff"))
    .values(status=Progress.DEAD, error="Nothing was set up to deliver it.")
)


@procedure(who=Who.LOCAL)
def clean(caller: Caller, if_due: bool = False) -> Steps[Cleaned]:
    """Abandon what has been pending too long, and delete old finished requests and logs."""
    cleaned, rules = Cleaned(), caller.store.settings.maintenance
    if caller(_take_turn, if_due):
        stale = caller(_stale)
        for start in range(0, len(stale), BATCH):
            cleaned.abandoned += caller(_abandon, stale[start : start + BATCH])
            yield BREATHER
        # A parent comes before its children and has to outlast them, so it takes a second pass.
        for _ in range(2):
            after: int | None = 0
            while after is not None:
                deleted, after = caller(_delete_finished, after)
                cleaned.deleted += deleted
                yield BREATHER
        for statement in (*_EXPIRING, _OLD_LOGS):
            keep = rules.keep_logs if statement is _OLD_LOGS else rules.keep_finished
            while caller(_expire, statement, keep):
                yield BREATHER
    elif not caller.store.backend.shared:
        return cleaned
    cleaned.logs = _delete_logs(caller)
    return cleaned


def _take_turn(tx: Tx, if_due: bool) -> bool:
    """One run an interval, however many hosts and plugins ask."""
    rules = tx.settings.maintenance
    if if_due and tx.now < memos.recall(tx, "maintenance", "last", 0) + rules.interval * 0.9:
        return False
    memos.remember(tx, "maintenance", "last", tx.now)
    leases.expire(tx)
    tx.run(_GIVE_UP, cutoff=tx.now - rules.abandon_after)
    busy = {run.host for run in tx.all(lookup.LIVE_RUNS)}
    for row in tx.all(hosts.ALL):
        # By hand, it also says that a silent host is not coming back.
        long_gone = not if_due or row.seen_at < tx.now - rules.keep_logs
        if (
            long_gone
            and tx.backend.shared
            and row.host not in busy
            and hosts.condition(tx, row) != "live"
        ):
            tx.delete(DISPATCHER, row.host)
    return True


@reading
def _stale(tx: Tx) -> list[int]:
    cutoff = tx.now - tx.settings.maintenance.abandon_after
    return sorted(row.id for row in tx.all(_STALE, cutoff=cutoff))


def _abandon(tx: Tx, ids: list[int]) -> int:
    patience, count = tx.settings.maintenance.abandon_after, 0
    for id in ids:
        message = tx.get(OUTBOX, id)
        task = message and tx.get(TASK, message.task_id)
        if task and _neglected_since(tx, task, message) < tx.now - patience:
            reason = reasons.of_task(tx, task)
            why = f"Abandoned after {span(patience)} unanswered: {reason and reason.text}"
            endings.end(tx, task, message, Status.ABANDONED, why)
            count += 1
    return count


def _neglected_since(tx: Tx, task: Row, message: Row) -> float:
    """When it could first have run: after a pause, the message before it, or a task that failed."""
    bot, first = tx.get(BOT, message.to_bot), tx.one(lookup.NEXT_MESSAGE, task_id=task.id)
    held = task.run_id or task.hold in (Hold.PERSON, Hold.GATE, Hold.CHAT) or (bot and bot.paused)
    if held or not first or first.id != message.id:
        return tx.now
    awaited = tasks.unfinished_dependencies(tx, message.id)
    if awaited and not any(other.state in _ENDED for other in awaited):
        return tx.now
    ends = [
        row.finished_at or 0
        for other in (task, *awaited)
        for row in tx.all(_ENDINGS, task_id=other.id)
        if row.status != Status.ABANDONED
    ]
    return float(max(message.due_at, bot.resumed_at if bot else 0, *ends))


def _delete_finished(tx: Tx, after: int) -> tuple[int, int | None]:
    """How many went, and the id to go on after."""
    cutoff = tx.now - tx.settings.maintenance.keep_finished
    rows = [row for row in tx.all(_OLD_TASKS, after=after) if row.created_at <= cutoff]
    deleted = sum(_delete_if_spent(tx, task, cutoff) for task in reversed(rows))
    return deleted, rows[-1].id if len(rows) == BATCH else None


def _delete_if_spent(tx: Tx, task: Row, cutoff: float) -> bool:
    if task.kind != Kind.REQUEST or task.state not in _ENDED or task.run_id:
        return False
    if task.worktree or task.touched:
        return False
    messages = tx.all(_ENDINGS, task_id=task.id)
    if max([task.moved_at, *(message.finished_at for message in messages)]) > cutoff:
        return False
    if (
        tx.one(_OWED, task_id=task.id)
        or tx.one(_NEEDED, task_id=task.id)
        or tx.one(_A_CHILD, root_id=task.id)
    ):
        return False
    if (root := tx.get(TASK, task.root_id)) and root.run_id:
        return False  # the worker that asked may not have read the answer yet
    for message in messages:
        bots.count_deleted(tx, message.to_bot, Status(message.status))
    tx.delete(TASK, task.id)
    return True


def _expire(tx: Tx, statement: Statement, keep: float) -> int:
    return tx.run(statement, cutoff=tx.now - keep)


def _delete_logs(caller: Caller) -> int:
    """Folders are listed before the live runs are, so that one made meanwhile is safe."""
    store = caller.store
    cutoff = time.time() + store.clock_offset - store.settings.maintenance.keep_logs
    old = [folder for folder in store.home.runs.glob("*-*") if _last_written(folder) <= cutoff]
    live = {store.home.run_folder(lookup.run_token(run)) for run in caller(_live_runs)}
    doomed = [folder for folder in old if folder not in live]
    for folder in doomed:
        shutil.rmtree(folder, ignore_errors=True)
    return len(doomed)


def _last_written(folder: Path) -> float:
    status = folder / "status"
    try:
        return (status if status.exists() else folder).stat().st_mtime
    except FileNotFoundError:
        return float("inf")


@reading
def _live_runs(tx: Tx) -> list[Row]:
    return tx.all(lookup.LIVE_RUNS)


def backup(store: Store, target: Path) -> None:
    """A consistent copy, made while the bus works on. An existing file is left alone."""
    if target.exists():
        raise Refused(f"{target} exists already. Choose another name, or delete it first.")
    draft = target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        draft.touch(0o600)
        with store.connection() as connection:
            store.backend.backup(connection, draft)
        draft.rename(target)
    except OSError as error:
        raise Refused(f"{target} cannot be written: {error.strerror}.") from None
    finally:
        draft.unlink(missing_ok=True)
