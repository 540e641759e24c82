"""The default store: one file, shared by every process on the machine."""

import os
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import Dialect, Engine, StaticPool, create_engine
from sqlalchemy.dialects import sqlite

from bus.base.files import inode
from bus.base.home import Home
from bus.base.locks import LockTimeout, is_held, locked
from bus.base.states import EventKind, Hold, Kind, Outcome, State, Status
from bus.errors import ConfigError, StoreError
from bus.store import holders
from bus.store.backend import WRITE_TIMEOUT, Args, Connection, Ids, Listener
from bus.store.backups import new_name
from bus.store.pokes import PokeListener, poke

if TYPE_CHECKING:
    import sqlite3 as driver
else:
    try:
        import pysqlite3.dbapi2 as driver

        # It takes five times as long to rule out an adapter for these as to bind them.
        driver.register_adapter(bool, int)
        driver.register_adapter(type(None), lambda _: None)
    except ImportError:
        import sqlite3 as driver

# These need no adapter, but the driver finds a registered one faster than it rules one out.
for vocabulary in (EventKind, Hold, Kind, Outcome, State, Status):
    driver.register_adapter(vocabulary, str.__str__)

_LAST_IDS = """
    SELECT name, coalesce(seq, 0) FROM sqlite_master LEFT JOIN sqlite_sequence USING (name)
    WHERE type = 'table' AND sql LIKE '% AUTOINCREMENT%'
"""
MARK_AS_BACKUP = "PRAGMA user_version = 1"
REMEDY = "Install pysqlite3 0.6.1 or later, or a Python with SQLite 3.51.3 or later."


def wal_is_safe(version: tuple[int, ...]) -> bool:
    """Whether this SQLite has the fix for corruption of a WAL that several processes write."""
    backported = {(3, 44): 6, (3, 50): 7}.get((version[0], version[1]))
    return version >= (3, 51, 3) or (backported is not None and version[2] >= backported)


class _Connection(driver.Connection):
    inode: int  # of the file that it has open


class Sqlite:
    key = "sqlite"
    shared = False
    errors: tuple[type[Exception], ...] = (driver.Error, OSError, LockTimeout)

    def __init__(self, home: Home) -> None:
        self.name = str(home.database)
        self.dialect: Dialect = sqlite.dialect(paramstyle="qmark")
        self.dialect.server_version_info = driver.sqlite_version_info
        self._home = home
        self._store_record = os.fsencode(home.store_record)  # looked for in every transaction
        self._write_lock = home.path / "write.lock"
        self._listeners = home.sockets / "wake"
        self._wal_is_safe = wal_is_safe(driver.sqlite_version_info)

    def connect(self) -> Connection:
        before = inode(self.name)
        connection = driver.connect(
            self.name,
            factory=_Connection,
            timeout=WRITE_TIMEOUT,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=512,
        )
        try:
            connection.executescript(
                "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON;"
                "PRAGMA journal_size_limit = 16777216; PRAGMA temp_store = MEMORY"
            )
        except driver.Error:
            connection.close()
            raise
        # SQLite's built-in lower() handles only ASCII.
        connection.create_function(
            "lower", 1, lambda text: text and text.lower(), deterministic=True
        )
        connection.inode = before or inode(self.name)
        return connection

    def is_missing(self) -> bool:
        return not inode(self.name)

    def record_in(self, home: Home) -> None:
        pass

    def is_stale(self, connection: Connection) -> bool:
        if os.access(self._store_record, os.F_OK):
            moved_to = self._home.store_record.read_text()
            raise ConfigError(f"The bus has moved to {moved_to}. Start this program again.")
        return bool(connection.inode != inode(self.name))

    def may_have_committed(self, connection: Connection) -> bool:
        return False

    def is_backup(self, connection: Connection) -> bool:
        return bool(connection.execute("PRAGMA user_version").fetchone()[0])

    def clear_backup_mark(self, connection: Connection) -> None:
        connection.execute("PRAGMA user_version = 0")

    def engine(self, connection: Connection) -> Engine:
        return create_engine(
            "sqlite://", module=driver, creator=lambda: connection, poolclass=StaticPool
        )

    def tables(self, connection: Connection) -> set[str]:
        rows = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        return {name for (name,) in rows}

    def insert(self, cursor: Any, sql: str, args: Args, previous: int | None) -> int:
        return cursor.execute(sql, args).lastrowid  # type: ignore[no-any-return]

    def last_ids(self, connection: Connection) -> Ids:
        return dict(connection.execute(_LAST_IDS))

    def skip_ids(self, connection: Connection, ids: Ids) -> None:
        for table, last in self.last_ids(connection).items():
            if ids.get(table, 0) > last:
                connection.execute("DELETE FROM sqlite_sequence WHERE name = ?", [table])
                connection.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", [table, ids[table]])

    def prepare(self, connection: Connection) -> None:
        if self._wal_is_safe:
            with locked(self._write_lock, WRITE_TIMEOUT):
                # A commit syncs a page of each index that it touches, so small pages are quicker.
                connection.execute("PRAGMA page_size = 2048")
                connection.execute("PRAGMA journal_mode = WAL").fetchall()

    @contextmanager
    def reading(self, connection: Connection) -> Iterator[float]:
        connection.execute("BEGIN")
        try:
            yield time.time()
        finally:
            connection.rollback()

    @contextmanager
    def writing(self, connection: Connection, wake: Collection[str]) -> Iterator[float]:
        if not self._wal_is_safe and _journal(connection) == "wal":
            raise StoreError(f"SQLite {driver.sqlite_version} could corrupt {self.name}. {REMEDY}")
        # SQLite's own busy handler sleeps and retries, so an unlucky writer would wait long.
        with locked(self._write_lock, WRITE_TIMEOUT):
            connection.execute("BEGIN IMMEDIATE")
            try:
                yield time.time()
                connection.commit()
            except BaseException:
                with suppress(driver.ProgrammingError):  # a failed savepoint has closed it
                    connection.rollback()
                raise
        if wake:
            poke(self._listeners, wake)

    def disable_idle_timeout(self, connection: Connection) -> None:
        pass

    @contextmanager
    def migrating(self, connection: Connection) -> Iterator[None]:
        # Rebuilding a table drops the old one, which would cascade to every row that refers to it.
        connection.execute("PRAGMA foreign_keys = OFF")
        try:
            with self.writing(connection, ()):
                # Backups of format 0001 have no mark, but SQLite resets a copy's schema_version.
                if connection.execute("PRAGMA schema_version").fetchone() == (1,):
                    connection.execute(MARK_AS_BACKUP)
                yield
                if broken := connection.execute("PRAGMA foreign_key_check").fetchmany(1):
                    table, row, parent, _ = broken[0]
                    raise StoreError(f"Row {row} of {table} refers to a missing {parent}.")
        finally:
            connection.execute("PRAGMA foreign_keys = ON")

    @contextmanager
    def savepoint(self, connection: Connection) -> Iterator[None]:
        connection.execute("SAVEPOINT part")
        try:
            yield
        except BaseException:
            if connection.in_transaction:
                connection.execute("ROLLBACK TO part")
                connection.execute("RELEASE part")
            else:  # SQLite rolled everything back, and would commit each later statement alone
                connection.close()
            raise
        connection.execute("RELEASE part")

    def listen(self, topic: str) -> Listener:
        return PokeListener(self._listeners, topic)

    def wake_local(self, topic: str) -> None:
        poke(self._listeners, [topic])

    def explain(self, error: Exception) -> str:
        text = str(error)
        if _is_corruption(error):
            return (
                f"{self.name} is damaged ({text}). `bus restore FILE` puts a backup in its place."
            )
        if "full" in text or "No space" in text or "I/O" in text:
            return f"{self.name} could not be written ({text}). Is the disk full?"
        if isinstance(error, LockTimeout) or "is locked" in text:
            complaint = f"Another writer has held {self.name} for over {WRITE_TIMEOUT} seconds."
            pid = holders.find(self._write_lock, self._home.database)
            return f"{complaint} {holders.describe(pid)}" if pid else complaint
        return f"{self.name} cannot be used: {text}."

    def stalled_writer(self, connection: Connection) -> str | None:
        if self._is_free():  # asking the kernel who holds a lock takes it several milliseconds
            return None
        pid = holders.stalled(self._write_lock, self._home.database)
        return holders.describe(pid) if pid else None

    def _is_free(self) -> bool:
        """Whether a writer could begin at once."""
        if is_held(self._write_lock):
            return False
        uri = f"{self._home.database.as_uri()}?mode=rw"
        with suppress(driver.Error), closing(driver.connect(uri, 0, uri=True)) as probe:
            probe.execute("BEGIN IMMEDIATE")
            return True
        return False

    def inspect(self, connection: Connection, *, deep: bool) -> list[tuple[str, bool, str]]:
        journal = _journal(connection)
        found = f"{driver.sqlite_version}, {journal} journal"
        usable = self._wal_is_safe or journal != "wal"
        checks = [("sqlite", usable, found if self._wal_is_safe else f"{found}. {REMEDY}")]
        if deep:
            (verdict,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
            sound = verdict == "ok"
            checks.append(("integrity", sound, "sound" if sound else f"damaged: {verdict}"))
        return checks

    def backup(self, connection: Connection, target: Path) -> None:
        # SQLite refuses to copy from a connection that is in a write transaction.
        with closing(self.connect()) as source, closing(driver.connect(target)) as copy:
            source.backup(copy)
            # Pages are copied unchecked, and a damaged copy must not replace a good backup.
            if copy.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise StoreError(self.explain(driver.DatabaseError("malformed pages")))
            copy.execute(MARK_AS_BACKUP)

    def set_aside_if_damaged(self) -> Path | None:
        """Move a damaged database into the home's backups, and return its new path."""
        with locked(self._write_lock, WRITE_TIMEOUT):
            try:
                with closing(self.connect()) as connection:
                    if connection.execute("PRAGMA quick_check(1)").fetchone() == ("ok",):
                        return None
            except driver.Error as error:
                if not _is_corruption(error):
                    raise StoreError(self.explain(error)) from error
            target = new_name(self._home.backups, "damaged")
            for suffix in ("-wal", "-shm", ""):
                with suppress(FileNotFoundError):
                    Path(self.name + suffix).rename(f"{target}{suffix}")
        return target


def _is_corruption(error: Exception) -> bool:
    return "malformed" in str(error) or "not a database" in str(error)


def _journal(connection: Connection) -> str:
    return str(connection.execute("PRAGMA journal_mode").fetchone()[0])
