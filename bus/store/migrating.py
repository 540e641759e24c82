"""Run Alembic's migrations without losing data. Also has `rebuild`, for writing one.

An upgrade is one transaction. It is rolled back if a table ends up with fewer rows, loses its id
counter, or breaks a foreign key.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

import sqlalchemy
from alembic import command, op
from alembic.config import Config
from alembic.operations import BatchOperations

from bus.errors import StoreError
from bus.store import formats
from bus.store.backend import Backend, Connection
from bus.store.backups import automatic_backup

FOLDER = Path(__file__).with_name("migrations")
# Gives SQLite's unnamed constraints the names that PostgreSQL chose, so that one call drops either.
_NAMES = {
    "fk": "%(table_name)s_%(column_0_N_name)s_fkey",
    "uq": "%(table_name)s_%(column_0_N_name)s_key",
}


def rebuild(table: str, *, last: Sequence[str] = ()) -> AbstractContextManager[BatchOperations]:
    """Use in place of `op.batch_alter_table`, which drops AUTOINCREMENT on SQLite.

    If SQLite has to copy the table, the columns in `last` go to its end.
    """
    connection = op.get_bind()
    columns = sqlalchemy.inspect(connection).get_columns(table) if last else []
    order = (*(column["name"] for column in columns if column["name"] not in last), *last)
    return op.batch_alter_table(
        table,
        naming_convention=_NAMES,
        partial_reordering=[order] if last else None,
        table_kwargs={"sqlite_autoincrement": table in connection.info["last_ids"]()},
    )


def migrate(
    backend: Backend, connection: Connection, target: str, backups: Path | None = None
) -> None:
    """Upgrade to the format `target`. A database that has tables is first copied into `backups`."""
    if not (version := formats.format_of(backend, connection)):
        backend.prepare(connection)
    try:
        # SQLAlchemy rolls back on connecting, so connect before taking the write lock.
        with (
            backend.engine(connection).connect() as wrapped,
            ExitStack() as copies,
            backend.migrating(connection),
        ):
            # Another process may have migrated it while we waited.
            if (version := formats.format_of(backend, connection)) == target:
                return
            if version and backups:
                copies.enter_context(
                    automatic_backup(backend, connection, backups, f"format-{version}")
                )
            _upgrade(backend, connection, wrapped, target)
    except (StoreError, sqlalchemy.exc.DBAPIError) as error:
        cause = getattr(error, "orig", None)
        why = backend.explain(cause) if cause else str(error)
        if not version:
            raise StoreError(why) from error
        raise StoreError(f"The upgrade from format {version} to {target} failed. {why}") from error


def _upgrade(
    backend: Backend, connection: Connection, wrapped: sqlalchemy.Connection, target: str
) -> None:
    rows = _row_counts(backend, connection)
    ids = backend.last_ids(connection) if rows else {}
    wrapped.info["last_ids"] = lambda: backend.last_ids(connection)
    wrapped.begin()
    config = Config(attributes={"connection": wrapped})
    config.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
    command.upgrade(config, target)

    backend.skip_ids(connection, ids)  # a rebuilt table counts on from its highest remaining id
    counters = backend.last_ids(connection)
    for table, count in _row_counts(backend, connection).items():
        if count < rows.get(table, 0):
            raise StoreError(f"It would have lost rows of {table}.")
        if table in ids and table not in counters:
            raise StoreError(f"It would have let {table} give out ids again.")


def _row_counts(backend: Backend, connection: Connection) -> dict[str, int]:
    return {
        table: connection.execute(f'SELECT count(*) FROM "{table}"').fetchone()[0]
        for table in backend.tables(connection) - {"sqlite_sequence"}
        if not table.startswith(formats.FTS_TABLES)
    }
