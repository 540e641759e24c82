"""Copying a whole bus from one store to the other: to move to PostgreSQL, and to back up from it."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path
from shutil import copyfile
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import Table, select, tuple_

from bus import settings
from bus.errors import NotFound, Refused, StoreError
from bus.home import Home
from bus.models import metadata
from bus.saving import save
from bus.settings import editing
from bus.store import engine, schema, sql
from bus.store.backend import Backend, Connection
from bus.store.locks import is_held
from bus.store.sqlite import Sqlite

Page = list[tuple[Any, ...]]
PAGE = 50  # rows at a time, each of which may hold megabytes

# For each dialect: reading and setting the last id that a table gave out.
_COUNTERS = {
    "sqlite": (
        "SELECT seq FROM sqlite_sequence WHERE name = :name",
        "INSERT INTO sqlite_sequence (name, seq) VALUES (:name, :last)",
    ),
    "postgresql": (
        "SELECT pg_sequence_last_value(pg_get_serial_sequence(%(name)s, 'id'))",
        "SELECT setval(pg_get_serial_sequence(%(name)s, 'id'), %(last)s)",
    ),
}


def move(home: Home, url: str, *, backup: Path | None, rehearse: bool) -> dict[str, int]:
    """Copy the home's SQLite bus, or a backup, and go on in the copy. Gives each table's rows."""
    url = url.strip().replace("+psycopg://", "://", 1)
    target, known = engine.postgres(url), settings.load(home).database_url
    if not backup:
        _require_current(home, target)
    if not rehearse and is_held(home.daemon_lock):
        raise Refused("The daemon is running. Stop it first, with `bus stop` or systemctl.")
    with ExitStack() as stack:
        source = Sqlite(stack.enter_context(_home_around(backup)) if backup else home)
        old, new = stack.enter_context(_opened(source)), stack.enter_context(_opened(target))
        # Writers wait until the end, and then find that the bus has moved.
        stack.enter_context(old.reading() if rehearse else old.writing())
        with new.writing():
            counts = _copy(old, new)
        if not rehearse:
            home.make()
            save(home.store_record, target.name)
            if known != url:
                editing.change(home, lambda file: editing.put(file, ["database_url"], url))
    return counts


def into_file(source: Backend, connection: Connection, target: Path) -> None:
    """A snapshot as a SQLite file, which needs none of PostgreSQL's programs to make or to read."""
    with TemporaryDirectory(prefix=".backup-", dir=target.parent) as folder:
        home, old = Home(folder), _Side(source, connection)
        with _opened(Sqlite(home)) as new, old.reading(), new.writing():
            # The server hears nothing while the file is read back, and a reader blocks nobody.
            connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
            _copy(old, new)
        home.database.chmod(0o600)
        home.database.replace(target)


def _require_current(home: Home, target: Backend) -> None:
    if home.store_record.exists() and (now := home.store_record.read_text()) != target.name:
        raise Refused(
            f"This home's bus is in {now} already. To move it again: "
            "`bus backup FILE`, then `bus copy --from FILE URL`."
        )
    if not home.database.exists():
        raise NotFound(f"There is no {home.database} to copy. A new bus needs only database_url.")


def _copy(old: "_Side", new: "_Side") -> dict[str, int]:
    if used := [table.name for table in metadata.sorted_tables if next(new.pages(table), None)]:
        raise Refused(
            f"{new.backend.name} is not empty (it has rows in {', '.join(used)}), "
            "so it was left alone. Copy into a new database."
        )
    counts = {}
    for table in metadata.sorted_tables:
        # Ids of rows that were deleted are not given out again either.
        if table.kwargs.get("sqlite_autoincrement") and (last := old.last_id(table)):
            new.set_last_id(table, last)
        sent = _tally(new.insert(table, page) for page in old.pages(table))
        if sent != _tally(new.pages(table)):
            raise StoreError(f"The copy of the table {table.name} differs, so nothing was kept.")
        counts[table.name] = sent[0]
    return counts


def _tally(pages: Iterable[Page]) -> tuple[int, int]:
    """The rows, and a sum over all their values that does not depend on how a store sorts text."""
    rows = total = 0
    for page in pages:
        rows, total = rows + len(page), total + sum(map(hash, page))
    return rows, total


class _Side:
    """One end of a copy."""

    def __init__(self, backend: Backend, connection: Connection) -> None:
        self.backend = backend
        self._connection = connection
        self._compile = sql.Compiler(backend.dialect)
        self._get_counter, self._set_counter = _COUNTERS[backend.dialect.name]

    def reading(self) -> AbstractContextManager[float]:
        return self.backend.reading(self._connection)

    def writing(self) -> AbstractContextManager[float]:
        return self.backend.writing(self._connection, ())

    def pages(self, table: Table) -> Iterator[Page]:
        key = list(table.primary_key)
        first = select(table).order_by(*key).limit(PAGE)
        later = first.where(tuple_(*key) > tuple_(*(sql.arg(column.name) for column in key)))
        query = self._compile(first).sql
        last: dict[str, Any] = {}
        while page := self._connection.execute(query, last).fetchall():
            yield page
            query, last = self._compile(later).sql, _named(table, page[-1])

    def insert(self, table: Table, page: Page) -> Page:
        statement = self._compile(sql.insert_of(table, False, *table.columns.keys()))
        self._connection.executemany(statement.sql, (_named(table, row) for row in page))
        return page

    def last_id(self, table: Table) -> int | None:
        row = self._connection.execute(self._get_counter, {"name": table.name}).fetchone()
        return row[0] if row else None

    def set_last_id(self, table: Table, last: int) -> None:
        self._connection.execute(self._set_counter, {"name": table.name, "last": last})


def _named(table: Table, row: tuple[Any, ...]) -> dict[str, Any]:
    return dict(zip(table.columns.keys(), row, strict=True))


@contextmanager
def _opened(backend: Backend) -> Iterator[_Side]:
    try:
        with closing(backend.connect()) as connection:
            schema.ensure_current(backend, connection)
            yield _Side(backend, connection)
    except backend.errors as error:
        raise StoreError(backend.explain(error)) from error


@contextmanager
def _home_around(backup: Path) -> Iterator[Home]:
    """Opening an older release's file migrates it, so the backup itself is never opened."""
    if not backup.stat().st_size:  # which SQLite would take for a new database
        raise StoreError(f"{backup} is empty.")
    with TemporaryDirectory(prefix="crossbus-") as folder:
        copyfile(backup, (home := Home(folder)).database)
        try:
            yield home
        except StoreError as error:
            raise StoreError(str(error).replace(str(home.database), str(backup))) from error
