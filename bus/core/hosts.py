"""The hosts that run dispatchers: their heartbeats, their duties and the bots each can run."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from types import NoneType

from bus.base import processes
from bus.base.locks import is_held
from bus.base.states import Topic
from bus.core import current
from bus.errors import Refused
from bus.settings import Settings
from bus.store import kv
from bus.store.engine import Store
from bus.store.models import DISPATCHER, RUN, TASK, DispatcherRow, RunRow, TaskRow
from bus.store.sql import arg
from bus.store.transaction import Tx

ALL = DISPATCHER.select().order_by(DISPATCHER.c.host)
RUNNING = ("live", "suspended", "blocked")
DUTIES = kv.Bucket("duty", str)  # the host that holds each
_PLACES = kv.Bucket("host", str)  # the machine and home of each host
_RENAME_HOST = [
    table.update().where(table.c.host == arg("old")).values(host=arg("new"))
    for table in (RUN, TASK)
]


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    ok: bool
    detail: str


@dataclass(frozen=True, slots=True)
class WarmProcess:
    """An agent's process that waits for a follow-up on its task."""

    task: str
    bot: str
    pid: int | None


def is_single_host(bus: Tx | Store) -> bool:
    """Whether the store allows only one host. If not, another may join at any time."""
    return not bus.backend.shared


def is_local(tx: Tx, host: str | None) -> bool:
    """Whether `host` is this one. A single host may have been renamed by a restore or move."""
    return is_single_host(tx) or host == tx.home.host


def bound_to(tx: Tx, task: TaskRow) -> str | None:
    """Return the host that has the task's session or worktree. None on a single-host store."""
    return None if is_single_host(tx) else task.host


def register(tx: Tx) -> None:
    host = tx.home.host
    if not is_single_host(tx):
        _refuse_duplicate_name(tx)
    for row in tx.all(ALL):
        if is_local(tx, row.host):
            for statement in _RENAME_HOST if row.host != host else ():
                tx.run(statement, old=row.host, new=host)
            tx.delete(DISPATCHER, row.host)
    tx.append(
        DISPATCHER,
        host=host,
        pid=os.getpid(),
        started_at=tx.now,
        seen_at=tx.now,
        in_touch_since=tx.now,
        max_workers=tx.settings.dispatcher.max_workers,
        bots="[]",
        search_path=os.environ.get("PATH", os.defpath),
        checks="[]",
    )


def _refuse_duplicate_name(tx: Tx) -> None:
    """Refuse to start if a live host has this name: a copied home would start its runs twice."""
    host, place = tx.home.host, f"{os.uname().nodename}:{tx.home.path}"
    row, other = tx.get(DISPATCHER, host), _PLACES.get(tx, host, place)
    if other != place and row and not row.stopped and not _is_silent(tx, row):
        raise Refused(
            f"The dispatcher at {other} goes by this home's name, {host}. If this home is a copy "
            f"of that one, delete {tx.home.path / 'host'} to give it a name of its own."
        )
    _PLACES.put(tx, host, place)


def heartbeat(tx: Tx, bots: Iterable[str], checks: Iterable[Check]) -> None:
    if not tx.get(DISPATCHER, tx.home.host):  # `forget_gone` deleted it while it was cut off
        register(tx)
    tx.update(
        DISPATCHER,
        tx.home.host,
        in_touch_since=connected_since(tx),
        seen_at=tx.now,
        max_workers=tx.settings.dispatcher.max_workers,
        bots=json.dumps(sorted(bots)),
        checks=json.dumps([asdict(check) for check in checks]),
    )


def list_warm(tx: Tx, processes: Iterable[WarmProcess]) -> None:
    tx.update(DISPATCHER, tx.home.host, warm=json.dumps([asdict(one) for one in processes]))


def heartbeat_interval(settings: Settings) -> float:
    return settings.dispatcher.silent_after / 6


def connected_since(tx: Tx) -> float:
    """Return the time since which this host has reached the database without a break."""
    row = tx.get(DISPATCHER, tx.home.host)
    longest_gap = 3 * heartbeat_interval(tx.settings)
    return row.in_touch_since if row and abs(tx.now - row.seen_at) < longest_gap else tx.now


def unregister(tx: Tx) -> None:
    tx.update(DISPATCHER, tx.home.host, stopped=True, seen_at=tx.now)
    for duty, host in DUTIES.all(tx).items():
        if host == tx.home.host:
            DUTIES.delete(tx, duty)
    tx.wake.add(Topic.WORK)


def acquire_duty(tx: Tx, duty: str) -> bool:
    """Take or renew a duty, a job that one host does at a time. It lapses after `silent_after`."""
    host, term = tx.home.host, tx.settings.dispatcher.silent_after
    renewed_at = DUTIES.written_at(tx, duty)
    if renewed_at and abs(tx.now - renewed_at) < term and DUTIES.get(tx, duty) != host:
        return False
    DUTIES.put(tx, duty, host)
    return True


def forget_gone(tx: Tx, silent_since: float) -> None:
    """Delete hosts with no live run that were last seen before then. A single host is kept."""
    busy = {run.host for run in tx.all(current.LIVE_RUNS)}
    for row in () if is_single_host(tx) else tx.all(ALL):
        if row.seen_at < silent_since and condition(tx, row) != "live" and row.host not in busy:
            tx.delete(DISPATCHER, row.host)


def condition(tx: Tx, row: DispatcherRow) -> str:
    """Return "live", "suspended", "blocked" (by another writer), "silent" or "stopped"."""
    if row.stopped:
        return "stopped"
    # For the local host, a free lock shows at once that the daemon has died.
    here = is_local(tx, row.host)
    if here and not is_held(tx.home.daemon_lock):
        return "silent"
    if here and processes.is_suspended(row.pid):
        return "suspended"
    if not _is_silent(tx, row):
        return "live"
    return "blocked" if here and stalled_writer(tx) else "silent"


def stalled_writer(tx: Tx) -> str | None:
    """Describe the process that keeps everyone from writing, if any, and what to do about it."""
    if "stalled writer" not in tx.cache:
        tx.cache["stalled writer"] = tx.backend.stalled_writer(tx.connection)
    return tx.cache["stalled writer"]  # type: ignore[no-any-return]


def _is_silent(tx: Tx, row: DispatcherRow) -> bool:
    """Whether the heartbeat is too old, or too far in the future, which means a wrong clock."""
    return abs(tx.now - row.seen_at) > tx.settings.dispatcher.silent_after


def live(tx: Tx) -> list[DispatcherRow]:
    """Return the hosts whose dispatcher is running, even if suspended or blocked."""
    if "hosts" not in tx.cache:
        tx.cache["hosts"] = [row for row in tx.all(ALL) if condition(tx, row) in RUNNING]
    return tx.cache["hosts"]  # type: ignore[no-any-return]


def cannot_run(tx: Tx, host: str, bot: str) -> str | None:
    """Return why the host cannot run the bot, as words to follow the host's name, or None."""
    row = next((row for row in live(tx) if row.host == host), None)
    if not row:
        return "is gone"
    return None if bot in bots_of(row) else f"cannot run {bot}"


def disown(tx: Tx, run: RunRow) -> None:
    """Record that a run was taken from its host, so that its next daemon kills the worker."""
    if run.host and not is_single_host(tx):
        _disowned(run.host).put(tx, current.run_token(run), None, run.task_id)


def take_disowned(tx: Tx) -> list[str]:
    """Return and forget the tokens of runs taken from this host. Their workers may be alive."""
    disowned = _disowned(tx.home.host)
    tokens = list(disowned.all(tx))
    for token in tokens:
        disowned.delete(tx, token)
    return tokens


def _disowned(host: str) -> kv.Bucket[None]:
    return kv.Bucket(f"disowned {host}", NoneType)


def bots_of(row: DispatcherRow) -> list[str]:
    return list(json.loads(row.bots))


def checks_of(row: DispatcherRow) -> list[Check]:
    return [Check(**check) for check in json.loads(row.checks)]


def warm_of(tx: Tx, row: DispatcherRow) -> list[WarmProcess]:
    listed = json.loads(row.warm) if condition(tx, row) in RUNNING else []
    return [WarmProcess(**one) for one in listed]
