"""Copy every row of one database into another, of either kind."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from shutil import copyfile
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import MetaData, Table, select, tuple_

from bus.base.home import Home
from bus.errors import StoreError
from bus.store import formats, schema, sql
from bus.store.backend import Backend, Connection
from bus.store.sqlite import MARK_AS_BACKUP, Sqlite

Page = list[tuple[Any, ...]]
PAGE_SIZE = 50  # rows at a time, each of which may hold megabytes


class Database:
    """The source or the target of a copy."""

    def __init__(self, backend: Backend, connection: Connection) -> None:
        self.backend = backend
        self.connection = connection
        self._compile = sql.Compiler(backend.dialect)

    def reading(self) -> AbstractContextManager[float]:
        return self.backend.reading(self.connection)

    def writing(self) -> AbstractContextManager[float]:
        return self.backend.writing(self.connection, ())

    def reflect(self) -> MetaData:
        """Read the actual tables, whatever the models say. Call it outside a transaction."""
        tables = MetaData()
        tables.reflect(
            self.backend.engine(self.connection),
            only=lambda name, _: not name.startswith(("alembic_version", formats.FTS_TABLES)),
        )
        return tables

    def pages(self, table: Table) -> Iterator[Page]:
        key = list(table.primary_key)
        first = select(table).order_by(*key).limit(PAGE_SIZE)
        later = first.where(tuple_(*key) > tuple_(*(sql.arg(column.name) for column in key)))
        query = self._compile(first)
        last: dict[str, Any] = {}
        while page := self.connection.execute(query.sql, query.bind(last)).fetchall():
            yield page
            query, last = self._compile(later), _named(table, page[-1])

    def insert(self, table: Table, page: Page) -> Page:
        # Its parameters are in the order of the table's columns, as a row's values are.
        statement = self._compile(sql.insert_of(table, *table.columns.keys()))
        self.connection.executemany(statement.sql, page)
        return page


def copy(old: Database, new: Database, tables: MetaData) -> dict[str, int]:
    """Copy into empty tables, and read them back to check. Return each table's row count."""
    # Ids of rows that were deleted are not given out again either.
    new.backend.skip_ids(new.connection, old.backend.last_ids(old.connection))
    counts = {}
    for table in tables.sorted_tables:
        sent = _tally(new.insert(table, page) for page in old.pages(table))
        if sent != _tally(new.pages(table)):
            raise StoreError(f"The copy of the table {table.name} differs, so nothing was kept.")
        counts[table.name] = sent[0]
    return counts


def into_file(source: Database, target: Path) -> None:
    """Write a SQLite file in the source's own format, which may be older than the models."""
    from bus.store.migrating import migrate

    version = formats.format_of(source.backend, source.connection) or formats.VERSION
    with TemporaryDirectory(prefix=".backup-", dir=target.parent) as folder:
        file = Sqlite(home := Home(folder))
        with closing(file.connect()) as connection:
            migrate(file, connection, version)
            new = Database(file, connection)
            tables = new.reflect()
            with new.writing():
                copy(source, new, tables)
                connection.execute(MARK_AS_BACKUP)
        home.database.chmod(0o600)
        home.database.replace(target)


@contextmanager
def opened(backend: Backend, home: Home | None = None) -> Iterator[Database]:
    """Connect to a database and bring it up to this release's format."""
    try:
        with closing(backend.connect()) as connection:
            schema.ensure_current(backend, connection, home)
            yield Database(backend, connection)
    except backend.errors as error:
        raise StoreError(backend.explain(error)) from error


@contextmanager
def opened_backup(backup: Path) -> Iterator[Database]:
    """Open a temporary copy of a backup, as opening an older release's file migrates it."""
    with TemporaryDirectory(prefix="crossbus-") as folder:
        file = Sqlite(home := Home(folder))
        copyfile(backup, home.database)
        if file.set_aside_if_damaged():
            raise StoreError(f"{backup} is damaged, or is not a file from `bus backup`.")
        try:
            with closing(file.connect()) as connection:
                if not formats.format_of(file, connection):
                    raise StoreError(f"{backup} is empty.")
            with opened(file) as database:
                yield database
        except StoreError as error:
            raise StoreError(str(error).replace(str(home.database), str(backup))) from error


def _tally(pages: Iterable[Page]) -> tuple[int, int]:
    """Return the row count, and a checksum that does not depend on the rows' order."""
    rows = total = 0
    for page in pages:
        rows, total = rows + len(page), total + sum(map(hash, page))
    return rows, total


def _named(table: Table, row: tuple[Any, ...]) -> dict[str, Any]:
    return dict(zip(table.columns.keys(), row, strict=True))
