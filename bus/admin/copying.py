"""Move a whole bus to PostgreSQL."""

from contextlib import ExitStack
from pathlib import Path

from bus import settings
from bus.base.files import save
from bus.base.home import Home
from bus.base.locks import is_held
from bus.errors import NotFound, Refused
from bus.settings import editing
from bus.store import engine, transfer
from bus.store.backend import Backend
from bus.store.ledger import Ledger
from bus.store.models import metadata
from bus.store.sqlite import Sqlite
from bus.store.transfer import Database, opened, opened_backup

DAEMON_RUNNING = "The daemon is running. Stop it first, with `bus stop` or systemctl."


def move(home: Home, url: str, *, backup: Path | None, rehearse: bool) -> dict[str, int]:
    """Copy the home's SQLite bus, or a backup, and switch to the copy. Return rows per table."""
    url = url.strip().replace("+psycopg://", "://", 1)
    target, known = engine.postgres(url), settings.load(home).database_url
    if not backup:
        _require_current(home, target)
    if not rehearse and is_held(home.daemon_lock):
        raise Refused(DAEMON_RUNNING)
    with ExitStack() as stack:
        source = opened_backup(backup) if backup else opened(Sqlite(home), home)
        old, new = stack.enter_context(source), stack.enter_context(opened(target))
        # Writers wait until the end, and then find that the bus has moved.
        stack.enter_context(old.reading() if rehearse else old.writing())
        with new.writing():
            _require_empty(new)
            counts = transfer.copy(old, new, metadata)
            if backup and not rehearse:
                home.make()
                Ledger(home, target).catch_up(new.connection, restored=True)
        if not rehearse:
            home.make()
            save(home.store_record, target.name)
            if known != url:
                editing.change(home, lambda file: editing.put(file, ["database_url"], url))
    return counts


def _require_current(home: Home, target: Backend) -> None:
    if home.store_record.exists() and (now := home.store_record.read_text()) != target.name:
        raise Refused(
            f"This home's bus is in {now} already. To move it again: "
            "`bus backup FILE`, then `bus copy --from FILE URL`."
        )
    if not home.database.exists():
        raise NotFound(f"There is no {home.database} to copy. A new bus needs only database_url.")


def _require_empty(new: Database) -> None:
    if used := [table.name for table in metadata.sorted_tables if next(new.pages(table), None)]:
        raise Refused(
            f"{new.backend.name} is not empty (it has rows in {', '.join(used)}), "
            "so it was left alone. Copy into a new database."
        )
