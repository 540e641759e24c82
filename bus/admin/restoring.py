"""Restore the database from a backup."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from bus import settings
from bus.admin import tally
from bus.admin.copying import DAEMON_RUNNING
from bus.base.actor import SYSTEM
from bus.base.home import Home
from bus.base.locks import locked
from bus.base.states import Outcome, Topic
from bus.core import current, hosts, tokens
from bus.errors import Refused, StoreError
from bus.queue import runs
from bus.queue.runs import Result
from bus.store import backups, transfer
from bus.store.engine import Store
from bus.store.ledger import Ledger
from bus.store.models import DISPATCHER, TOKEN, metadata
from bus.store.sqlite import Sqlite
from bus.store.transaction import Tx
from bus.store.transfer import Database


@dataclass(frozen=True, slots=True)
class Restored:
    rows: dict[str, int]
    replaced: Path  # the database as it was


def restore(
    home: Home,
    backup: Path,
    open_store: Callable[[Home], Store],
    end_workers: Callable[[Home], object],
) -> Restored:
    """Replace every row in one transaction, so programs that have the bus open keep working."""
    home.make()
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(home.daemon_lock, patience=0.5))
        except StoreError:
            raise Refused(DAEMON_RUNNING) from None
        source = stack.enter_context(transfer.opened_backup(backup))
        on_sqlite = not settings.load(home).database_url and not home.store_record.exists()
        damaged = Sqlite(home).set_aside_if_damaged() if on_sqlite else None
        store = stack.enter_context(open_store(home))

        def replace(tx: Tx) -> Restored:
            _require_other_hosts_stopped(tx)
            tx.backend.disable_idle_timeout(tx.connection)
            replaced = damaged or stack.enter_context(
                backups.automatic_backup(tx.backend, tx.connection, home.backups, "replaced")
            )
            totals = tally.before_restore(tx)
            rows = _replace_rows(tx, source)
            tally.after_restore(tx, totals)
            end_workers(home)
            _end_runs(tx)
            return Restored(rows, replaced)

        return store.transact(SYSTEM, replace, writes=True)


def _require_other_hosts_stopped(tx: Tx) -> None:
    """Refuse while other hosts are active: we cannot stop their workers, which would run twice."""
    active = {row.host for row in hosts.live(tx)} | {run.host for run in tx.all(current.LIVE_RUNS)}
    if others := sorted(host for host in active if host and not hosts.is_local(tx, host)):
        raise Refused(
            f"A daemon or workers are running on {', '.join(others)}. Run `bus stop` there first. "
            "If a host is gone, `bus retry --force TASK` gives up each of its runs."
        )


def _replace_rows(tx: Tx, source: Database) -> dict[str, int]:
    """Load the backup's rows, but keep current tokens valid and revoked ones revoked."""
    ledger, valid_tokens = Ledger(tx.home, tx.backend), tx.all(TOKEN.select())
    ledger.record_ids(tx.connection)
    revoked = tokens.REVOKED.all(tx)  # on any host
    ledger.record_revoked(map(int, revoked))
    for table in reversed(metadata.sorted_tables):
        tx.run(table.delete())
    rows = transfer.copy(source, Database(tx.backend, tx.connection), metadata)
    for token in valid_tokens:
        tx.run(TOKEN.delete().where((TOKEN.c.id == token.id) | (TOKEN.c.digest == token.digest)))
        tx.append(TOKEN, **token._asdict())
    for id in revoked:
        tokens.REVOKED.put(tx, id, None)
    ledger.catch_up(tx.connection, restored=True)
    return rows


def _end_runs(tx: Tx) -> None:
    """End the backup's live runs, and requeue their messages without counting an attempt."""
    tx.cache.clear()
    for row in tx.all(hosts.ALL):
        tx.update(DISPATCHER, row.host, stopped=True)
    for run in tx.all(current.LIVE_RUNS):
        runs.finish(tx, run, Result(Outcome.RELEASED, "the bus was restored from a backup"))
    tx.wake.update(Topic)
