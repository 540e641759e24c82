"""`Store`, an open database: its home, its settings and a pool of connections."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, Self, TypeVar

from bus import settings
from bus.base.actor import Actor
from bus.base.home import Home
from bus.errors import ConfigError, Invalid, StoreError
from bus.store import schema
from bus.store.backend import Backend, Connection
from bus.store.ledger import Ledger
from bus.store.sql import Compiler
from bus.store.transaction import Call, StartOver, Tx

T = TypeVar("T")
MAX_IDLE_CONNECTIONS = 4


class _StaleConnection(Exception):
    """Raised before any work is done, so the transaction starts again on a new connection."""


class Store:
    """An open database, safe to share between threads. `follow` reloads bus.toml on change."""

    def __init__(self, home: Home, *, follow: bool = False) -> None:
        self.home = home
        self.clock_offset = 0.0  # lets a test move time on
        self._follow = follow
        self._loaded_version = self._config_version()
        self.settings = settings.load(home)
        home.make()
        self.backend = _backend(home, self.settings.database_url)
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
        return self._config_version() != self._loaded_version

    def reload(self) -> None:
        """Reload the settings. Invalid ones raise, and leave the old ones in force."""
        version = self._config_version()
        self.settings, self._loaded_version = self._read_settings(), version

    def transact(self, actor: Actor, work: Callable[[Tx], T], *, writes: bool) -> T:
        if self._follow and self.config_changed:
            self._reload_if_valid()
        results: dict[Call, Any] = {}
        while True:
            try:
                return self._attempt(actor, work, writes, results)
            except _StaleConnection:
                pass
            except StartOver as request:
                results |= {(call, args): call(*args) for call, args in request.args}

    def _attempt(
        self, actor: Actor, work: Callable[[Tx], T], writes: bool, results: dict[Call, Any]
    ) -> T:
        backend = self.backend
        with self.connection() as connection:
            tx = Tx(backend, connection, self._compiler, self.home, self.settings, actor, results)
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
        connection, reusable = None, True
        try:
            connection = self._take_idle() or self._connect()
            yield connection
        except _StaleConnection:
            reusable = False
            self._ledger.flush(connection)
            raise
        except UnicodeEncodeError:
            raise Invalid("The text is not valid Unicode. Is it in UTF-8?") from None
        except OverflowError:
            raise Invalid("A number is too large.") from None
        except self.backend.errors as error:
            reusable = False
            raise StoreError(self.backend.explain(error)) from error
        finally:
            if connection and reusable and len(self._idle) < MAX_IDLE_CONNECTIONS:
                self._idle.append(connection)
            elif connection:
                connection.close()

    def _connect(self) -> Connection:
        """Connect and check the database, which may have been replaced since the last time."""
        backend = self.backend
        gone = f"{backend.name} has been deleted. `bus restore FILE` puts a backup in its place."
        if self._opened and backend.is_missing():
            raise StoreError(gone)
        connection = backend.connect()
        try:
            # An empty database may be a restore in progress, which new tables would break.
            if self._opened and not backend.tables(connection):
                raise StoreError(gone)
            schema.ensure_current(backend, connection, self.home)
            self._ledger.check(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _reload_if_valid(self) -> None:
        """Reload, ignoring an empty or missing file, which an editor's save leaves briefly."""
        version = self._config_version()
        if version and version[1]:
            with suppress(ConfigError):
                loaded = self._read_settings()
                if self._config_version() == version:
                    self.settings, self._loaded_version = loaded, version

    def _read_settings(self) -> settings.Settings:
        loaded = settings.load(self.home)
        if loaded.database_url != self.settings.database_url:
            raise ConfigError("database_url has changed, and that takes a restart.")
        return loaded

    def _take_idle(self) -> Connection | None:
        if self._pid != os.getpid():
            # A connection that came through fork() may be neither used nor closed.
            self._inherited += self._idle
            self._idle, self._pid = [], os.getpid()
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _config_version(self) -> tuple[int, int] | None:
        try:
            found = self.home.config.stat()
        except OSError:
            return None
        return found.st_mtime_ns, found.st_size


def _backend(home: Home, url: str | None) -> Backend:
    if url:
        if home.database.exists() and not home.store_record.exists():
            _refuse_if_sqlite_has_tasks(home)
        return postgres(url)
    if home.store_record.exists():
        raise ConfigError(
            f"This home's bus is in {home.store_record.read_text()}, but database_url is not set. "
            f"Set it, or delete {home.store_record} to go back to SQLite."
        )
    from bus.store.sqlite import Sqlite

    return Sqlite(home)


def _refuse_if_sqlite_has_tasks(home: Home) -> None:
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
