"""An open bus: its home, its settings and a pool of connections."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Self, TypeVar

from bus import settings as settings_file
from bus.base.actor import Actor
from bus.base.home import Home
from bus.errors import ConfigError, Invalid, StoreError
from bus.settings import Settings
from bus.store import schema
from bus.store.backend import Backend, Connection
from bus.store.ledger import Ledger
from bus.store.sql import Compiler
from bus.store.transaction import Tx

T = TypeVar("T")
MOST_IDLE_CONNECTIONS = 4


class _StaleConnection(Exception):
    """Raised before any work is done, so the transaction starts again on a new connection."""


class Store:
    """Safe to share between threads. With `follow`, edits to bus.toml take effect by themselves."""

    def __init__(self, home: Home, *, follow: bool = False) -> None:
        self.home = home
        self.clock_offset = 0.0  # lets a test move time on
        self._follow = follow
        self._config_stamp = self._stamp()
        self.settings = settings_file.load(home)
        home.make()
        self.backend = _backend(home, self.settings)
        self._compiler = Compiler(self.backend.dialect)
        self._idle: list[Connection] = []
        self._inherited: list[Connection] = []
        self._pid = os.getpid()
        self._ledger = Ledger(home, self.backend)
        self._opened = False
        with self.connection():
            self._opened = True
        self.backend.record_in(home)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._idle and self._pid == os.getpid():
            with closing(self._idle.pop()) as connection:
                self._ledger.flush(connection)

    @property
    def config_changed(self) -> bool:
        return self._stamp() != self._config_stamp

    def reload(self) -> None:
        """Read the settings again. Wrong ones raise, and leave the old in force."""
        stamp = self._stamp()
        self.settings, self._config_stamp = self._read_settings(), stamp

    def transact(self, actor: Actor, work: Callable[[Tx], T], *, writes: bool) -> T:
        if self._follow and self.config_changed:
            self._take_up_edits()
        backend = self.backend
        while True:
            with suppress(_StaleConnection), self.connection() as connection:
                tx = Tx(backend, connection, self._compiler, self.home, self.settings, actor)
                with (
                    backend.writing(connection, tx.wake) if writes else backend.reading(connection)
                ) as now:
                    if backend.is_stale(connection):
                        raise _StaleConnection
                    tx.now = now + self.clock_offset
                    result = work(tx)
                if tx.inserted:
                    self._ledger.count(connection, tx.inserted)
                return result

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        connection = None
        try:
            connection = self._take_idle() or self._connect()
            yield connection
        except _StaleConnection:
            if connection:
                self._ledger.flush(connection)
                connection.close()
                connection = None
            raise
        except UnicodeEncodeError:
            raise Invalid("The text is not valid Unicode. Is it in UTF-8?") from None
        except OverflowError:
            raise Invalid("A number is too large.") from None
        except self.backend.errors as error:
            if connection:
                connection.close()
                connection = None
            raise StoreError(self.backend.explain(error)) from error
        finally:
            if connection and len(self._idle) < MOST_IDLE_CONNECTIONS:
                self._idle.append(connection)
            elif connection:
                connection.close()

    def _connect(self) -> Connection:
        """The database may have been replaced since the last connection, so each is checked."""
        backend = self.backend
        gone = f"{backend.name} has been deleted. `bus restore FILE` puts a backup in its place."
        if self._opened and backend.is_missing():
            raise StoreError(gone)
        connection = backend.connect()
        try:
            # An empty one may be a restore that is under way, and tables would be in its way.
            if self._opened and not backend.tables(connection):
                raise StoreError(gone)
            schema.ensure_current(backend, connection, self.home)
            self._ledger.check(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _take_up_edits(self) -> None:
        """An editor's save leaves the file empty or missing for a moment, which is no edit."""
        stamp = self._stamp()
        if stamp and stamp[1]:
            with suppress(ConfigError):
                settings = self._read_settings()
                if self._stamp() == stamp:
                    self.settings, self._config_stamp = settings, stamp

    def _read_settings(self) -> Settings:
        settings = settings_file.load(self.home)
        if settings.database_url != self.settings.database_url:
            raise ConfigError("database_url has changed, and that takes a restart.")
        return settings

    def _take_idle(self) -> Connection | None:
        if self._pid != os.getpid():
            # A connection that came through fork() may be neither used nor closed.
            self._inherited += self._idle
            self._idle, self._pid = [], os.getpid()
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _stamp(self) -> tuple[int, int] | None:
        try:
            found = self.home.config.stat()
        except OSError:
            return None
        return found.st_mtime_ns, found.st_size


def _backend(home: Home, settings: Settings) -> Backend:
    if settings.database_url:
        if home.database.exists() and not home.store_record.exists():
            _refuse_to_strand(home)
        return postgres(settings.database_url)
    if home.store_record.exists():
        raise ConfigError(
            f"This home's bus is in {home.store_record.read_text()}, but database_url is not set. "
            f"Set it, or delete {home.store_record} to go back to SQLite."
        )
    from bus.store.sqlite import Sqlite

    return Sqlite(home)


def _refuse_to_strand(home: Home) -> None:
    from bus.store.sqlite import Sqlite

    old = Sqlite(home)
    with suppress(*old.errors), closing(old.connect()) as connection:
        if connection.execute("SELECT 1 FROM task LIMIT 1").fetchone():
            raise ConfigError(
                f"database_url is set, but this home's tasks are in {home.database}. "
                "`bus copy URL` moves them. To leave them behind, move that file away."
            )


def postgres(url: str) -> Backend:
    try:
        from bus.store.postgres import Postgres
    except ImportError as error:
        raise ConfigError(
            f"PostgreSQL needs psycopg ({error.msg.splitlines()[0]}). "
            "Install Crossbus with its extra `postgres`: from a clone, `pip install '.[postgres]'`."
        ) from None
    return Postgres(url)
