"""Delete old data, and make backups. Cleaning uses short transactions so senders can write."""

import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import ColumnElement, Table, select

from bus.admin import abandon, clock_repair, tally
from bus.base.locks import is_held
from bus.base.operation import Steps, Who, procedure, reading
from bus.base.states import Kind, Progress, State, Status
from bus.board import card_costs
from bus.core import bots, current, file_store, hosts, tasks, uptime
from bus.core.caller import Caller
from bus.errors import Refused
from bus.queue import outbox
from bus.search import index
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
)
from bus.store.rows import only
from bus.store.sql import Statement, among, arg
from bus.store.transaction import Tx
from bus.work import leases, run_files

BATCH = 100
PAUSE = 0.001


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
# Newest first, as a task cannot be deleted before its children and its dependents. The card of a
# fan-out is newer than its children.
_OLD_IDS = _OLD.with_only_columns(TASK.c.id).order_by(TASK.c.fans_out, TASK.c.id.desc())
_IF_OLD = _OLD.where(TASK.c.id == arg("id"))
_OUTCOME = only(OUTBOX.select(), "id", "task_id", "to_bot", "cause_id", "status", "finished_at")
_OUTCOMES = _OUTCOME.where(OUTBOX.c.task_id == arg("task_id"))
_CAUSE = _OUTCOME.where(OUTBOX.c.id == arg("id"), OUTBOX.c.task_id != arg("task_id"))
_DEPENDENTS = _OUTCOME.join(DEPENDENCY, DEPENDENCY.c.message_id == OUTBOX.c.id).where(
    DEPENDENCY.c.task_id == arg("task_id"), OUTBOX.c.task_id != arg("task_id")
)
_UNDELIVERED = select(DELIVERY.c.id).where(
    DELIVERY.c.task_id == arg("task_id"), DELIVERY.c.status != Progress.DONE
)
_FIRST_CHILD = tasks.CHILDREN.limit(1)


def _delete_oldest(table: Table, *conditions: ColumnElement[bool]) -> Statement:
    """Build a statement that deletes a batch of the oldest matching rows."""
    some = select(table.c.id).where(*conditions).order_by(table.c.id).limit(BATCH * 10)
    return table.delete().where(table.c.id.in_(some.scalar_subquery()))


_EXPIRING = (
    _delete_oldest(EVENT, EVENT.c.at < arg("cutoff")),
    _delete_oldest(ALERT, ALERT.c.at < arg("cutoff")),
    _delete_oldest(DELIVERY, DELIVERY.c.status == Progress.DONE, DELIVERY.c.due_at < arg("cutoff")),
)
_OLD_LOGS = _delete_oldest(LOG, LOG.c.saved_at < arg("cutoff"))


@procedure(who=Who.LOCAL)
def clean(caller: Caller, if_due: bool = False) -> Steps[Cleaned]:
    """Abandon what has been pending too long, and delete old finished requests and logs."""
    cleaned, rules = Cleaned(), caller.store.settings.maintenance
    awake = time.monotonic() + caller.store.clock_offset
    # Every age is measured from this one reading, so a jump during the run changes nothing.
    due, now, cutoff = caller(_take_turn, if_due, awake)
    if due:
        while caller(clock_repair.repair):
            yield PAUSE
        caller(abandon.abandon_deliveries, cutoff)
        for ids in _batches(caller(abandon.candidates, cutoff)):
            cleaned.abandoned += caller(abandon.abandon_messages, ids, cutoff)
            yield PAUSE
        tally.catch_up(caller)
        for ids in _batches(caller(_old_requests, now - rules.keep_finished)):
            cleaned.deleted += caller(_delete_unneeded, ids, now - rules.keep_finished)
            yield PAUSE
        for id in caller(file_store.unused, now):
            while caller(file_store.delete_some, id, now):
                yield PAUSE
        # The index learns of changes from events, so it must see them before they expire.
        yield from index.catch_up(caller.store, new=not if_due)
        if cleaned.deleted:
            yield from index.erase_deleted(caller.store)
        lifetimes = [(statement, rules.keep_finished) for statement in _EXPIRING]
        for statement, lifetime in (*lifetimes, (_OLD_LOGS, rules.keep_logs)):
            while caller(_expire, statement, now - lifetime):
                yield PAUSE
        caller(kv.expire, now)
    if due or not hosts.is_single_host(caller.store):  # each host has its own folders
        cleaned.logs = _delete_logs(caller, now - rules.keep_logs)
    return cleaned


def _take_turn(tx: Tx, if_due: bool, awake: float) -> tuple[bool, float, float]:
    """Return whether to run, the latest time that has surely passed, and the abandon cutoff.

    Scheduled cleaning runs once an interval, however many hosts and plugins ask.
    """
    rules = tx.settings.maintenance
    if due := not if_due or uptime.is_due(tx, rules.interval * 0.9):
        uptime.record_run(tx, awake, scheduled=if_due)
    now = tx.now - uptime.clock_uncertainty(tx)
    if due:
        leases.expire(tx)
        # A manual clean forgets every silent host, however recently it was seen.
        hosts.forget_gone(tx, now - rules.keep_logs if if_due else float("inf"))
    return due, now, uptime.cutoff(tx, rules.abandon_after)


def _batches(ids: list[int]) -> list[list[int]]:
    return [ids[start : start + BATCH] for start in range(0, len(ids), BATCH)]


@reading
def _old_requests(tx: Tx, cutoff: float) -> list[int]:
    return tx.values(_OLD_IDS, cutoff=cutoff)


def _delete_unneeded(tx: Tx, ids: list[int], cutoff: float) -> int:
    count = 0
    for id in ids:
        task, messages = tx.one(_IF_OLD, id=id, cutoff=cutoff), tx.all(_OUTCOMES, task_id=id)
        dependents = tx.all(_DEPENDENTS, task_id=id)
        if not task or any(row.status != Status.DONE for row in dependents):
            continue  # a dependent that is not answered may still need this task's answer
        if _is_needed(tx, id, task.root_id, messages, cutoff):
            continue
        for row in dependents:
            outbox.DELETED_INPUTS.put(tx, row.id, id, row.task_id)
        for row in messages:
            bots.count_deleted(tx, row.to_bot, Status(row.status))
        card_costs.hand_up(tx, task)
        tx.delete(TASK, id)
        count += 1
    return count


def _is_needed(
    tx: Tx, id: int, root_id: int | None, messages: list[MessageRow], cutoff: float
) -> bool:
    if any(not row.finished_at or row.finished_at > cutoff for row in messages):
        return True
    if tx.value(_UNDELIVERED, task_id=id) or tx.one(_FIRST_CHILD, root_id=id):
        return True
    # Whoever asked may not have read the answer yet, or may run again and look for it.
    if (root := tx.get(TASK, root_id)) and root.run_id:
        return True
    causes = [tx.one(_CAUSE, id=row.cause_id, task_id=id) for row in messages if row.cause_id]
    return any(
        cause.status != Status.DONE and (not cause.finished_at or cause.finished_at > cutoff)
        for cause in filter(None, causes)
    )


def _expire(tx: Tx, statement: Statement, cutoff: float) -> int:
    return tx.run(statement, cutoff=cutoff)


def _delete_logs(caller: Caller, cutoff: float) -> int:
    """Delete old, unused run folders. They are listed before the live runs, so a new one is safe."""
    home = caller.store.home
    folders = *home.runs.glob("*-*"), *home.agent_files.glob("*-*")
    old = [one for one in folders if _last_written(one) <= cutoff]
    live = caller(_live_folders)
    expired = [folder for folder in old if folder not in live and not is_held(folder)]
    for folder in expired:
        shutil.rmtree(folder, ignore_errors=True)
    return sum(folder.parent == home.runs for folder in expired)


def _last_written(folder: Path) -> float:
    status = folder / "status"
    try:
        return (status if status.exists() else folder).stat().st_mtime
    except FileNotFoundError:
        return float("inf")


@reading
def _live_folders(tx: Tx) -> set[Path]:
    live = tx.all(current.LIVE_RUNS)
    of_files = {run_files.folders_of(tx, run).out.parent for run in live}
    return of_files | {tx.home.run_folder(current.run_token(run)) for run in live}


def backup(store: Store, target: Path) -> None:
    """Write a consistent copy of the database while the bus runs. Never overwrites a file."""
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
