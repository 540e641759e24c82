"""Keep the bus small. Each chore works in short transactions, so that senders get their turns."""

import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import ColumnElement, Table, select

from bus.admin import abandon, clock_repair
from bus.base.operation import Steps, Who, procedure, reading
from bus.base.states import Kind, Progress, State, Status
from bus.core import bots, current, hosts, tasks, uptime
from bus.core.caller import Caller
from bus.errors import Refused
from bus.queue import outbox
from bus.store import kv
from bus.store.engine import Store
from bus.store.models import (
    ALERT,
    DELIVERY,
    DEPENDENCY,
    EVENT,
    LOG,
    OUTBOX,
    TASK,
    MessageRow,
    RunRow,
    TaskRow,
)
from bus.store.rows import only
from bus.store.sql import Statement, among, arg
from bus.store.transaction import Tx
from bus.work import leases

BATCH = 100
BREATHER = 0.001


@dataclass(slots=True)
class Cleaned:
    deleted: int = 0
    abandoned: int = 0
    logs: int = 0


_OLD = TASK.select().where(
    TASK.c.kind == Kind.REQUEST,
    among(TASK.c.state, (State.DONE, State.FAILED, State.CANCELLED)),
    TASK.c.run_id.is_(None),
    TASK.c.worktree.is_(None),
    ~TASK.c.touched,
    TASK.c.moved_at <= arg("cutoff"),
)
# The newest first, as a task has to outlast its children and whatever comes after it.
_OLD_IDS = _OLD.with_only_columns(TASK.c.id).order_by(TASK.c.id.desc())
_IF_OLD = _OLD.where(TASK.c.id == arg("id"))
_ENDING = only(OUTBOX.select(), "id", "task_id", "to_bot", "cause_id", "status", "finished_at")
_ENDINGS = _ENDING.where(OUTBOX.c.task_id == arg("task_id"))
_CAUSE = _ENDING.where(OUTBOX.c.id == arg("id"), OUTBOX.c.task_id != arg("task_id"))
_DEPENDENTS = _ENDING.join(DEPENDENCY, DEPENDENCY.c.message_id == OUTBOX.c.id).where(
    DEPENDENCY.c.task_id == arg("task_id"), OUTBOX.c.task_id != arg("task_id")
)
_OWED = select(DELIVERY.c.id).where(
    DELIVERY.c.task_id == arg("task_id"), DELIVERY.c.status != Progress.DONE
)
_A_CHILD = tasks.CHILDREN.limit(1)


def _oldest_of(table: Table, *conditions: ColumnElement[bool]) -> Statement:
    """Deletes a batch of the oldest rows."""
    some = select(table.c.id).where(*conditions).order_by(table.c.id).limit(BATCH * 10)
    return table.delete().where(table.c.id.in_(some.scalar_subquery()))


_EXPIRING = (
    _oldest_of(EVENT, EVENT.c.at < arg("cutoff")),
    _oldest_of(ALERT, ALERT.c.at < arg("cutoff")),
    _oldest_of(DELIVERY, DELIVERY.c.status == Progress.DONE, DELIVERY.c.due_at < arg("cutoff")),
)
_OLD_LOGS = _oldest_of(LOG, LOG.c.saved_at < arg("cutoff"))


@procedure(who=Who.LOCAL)
def clean(caller: Caller, if_due: bool = False) -> Steps[Cleaned]:
    """Abandon what has been pending too long, and delete old finished requests and logs."""
    cleaned, rules = Cleaned(), caller.store.settings.maintenance
    awake = time.monotonic() + caller.store.clock_offset
    # Every age is measured from this one reading, so a jump during the run changes nothing.
    due, now, cutoff = caller(_take_turn, if_due, awake)
    if due:
        while caller(clock_repair.repair):
            yield BREATHER
        caller(abandon.abandon_deliveries, cutoff)
        for ids in _batches(caller(abandon.candidates, cutoff)):
            cleaned.abandoned += caller(abandon.abandon_messages, ids, cutoff)
            yield BREATHER
        for ids in _batches(caller(_old_requests, now - rules.keep_finished)):
            cleaned.deleted += caller(_delete_spent, ids, now - rules.keep_finished)
            yield BREATHER
        lifetimes = [(statement, rules.keep_finished) for statement in _EXPIRING]
        for statement, lifetime in (*lifetimes, (_OLD_LOGS, rules.keep_logs)):
            while caller(_expire, statement, now - lifetime):
                yield BREATHER
        caller(kv.expire, now)
    if due or not hosts.is_single_host(caller.store):  # each host has its own folders
        cleaned.logs = _delete_logs(caller, now - rules.keep_logs)
    return cleaned


def _take_turn(tx: Tx, if_due: bool, awake: float) -> tuple[bool, float, float]:
    """Whether to run, the latest time that is certain, and the cutoff for abandoning.

    There is one run an interval, however many hosts and plugins ask.
    """
    rules = tx.settings.maintenance
    if due := not if_due or uptime.is_due(tx, rules.interval * 0.9):
        uptime.record_run(tx, awake, scheduled=if_due)
    now = tx.now - uptime.clock_uncertainty(tx)
    if due:
        leases.expire(tx)
        # By hand, it also says that a silent host is not coming back.
        hosts.forget_gone(tx, now - rules.keep_logs if if_due else float("inf"))
    return due, now, uptime.before(tx, rules.abandon_after)


def _batches(ids: list[int]) -> list[list[int]]:
    return [ids[start : start + BATCH] for start in range(0, len(ids), BATCH)]


@reading
def _old_requests(tx: Tx, cutoff: float) -> list[int]:
    return tx.values(_OLD_IDS, cutoff=cutoff)


def _delete_spent(tx: Tx, ids: list[int], cutoff: float) -> int:
    count = 0
    for id in ids:
        task, messages = tx.one(_IF_OLD, id=id, cutoff=cutoff), tx.all(_ENDINGS, task_id=id)
        dependents = tx.all(_DEPENDENTS, task_id=id)
        if not task or any(row.status != Status.DONE for row in dependents):
            continue  # one that ended badly can be retried
        if _is_needed(tx, task, messages, cutoff):
            continue
        for row in dependents:
            outbox.DELETED_INPUTS.put(tx, row.id, id, row.task_id)
        for row in messages:
            bots.count_deleted(tx, row.to_bot, Status(row.status))
        tx.delete(TASK, id)
        count += 1
    return count


def _is_needed(tx: Tx, task: TaskRow, messages: list[MessageRow], cutoff: float) -> bool:
    if any(not row.finished_at or row.finished_at > cutoff for row in messages):
        return True
    if tx.value(_OWED, task_id=task.id) or tx.one(_A_CHILD, root_id=task.id):
        return True
    # Whoever asked may not have read the answer yet, or may run again and look for it.
    if (root := tx.get(TASK, task.root_id)) and root.run_id:
        return True
    causes = [tx.one(_CAUSE, id=row.cause_id, task_id=task.id) for row in messages if row.cause_id]
    return any(
        cause.status != Status.DONE and (not cause.finished_at or cause.finished_at > cutoff)
        for cause in filter(None, causes)
    )


def _expire(tx: Tx, statement: Statement, cutoff: float) -> int:
    return tx.run(statement, cutoff=cutoff)


def _delete_logs(caller: Caller, cutoff: float) -> int:
    """Folders are listed before the live runs are, so that one made meanwhile is safe."""
    store = caller.store
    old = [folder for folder in store.home.runs.glob("*-*") if _last_written(folder) <= cutoff]
    live = {store.home.run_folder(current.run_token(run)) for run in caller(_live_runs)}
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
def _live_runs(tx: Tx) -> list[RunRow]:
    return tx.all(current.LIVE_RUNS)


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
