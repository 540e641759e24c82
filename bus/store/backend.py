"""The interface that SQLite and PostgreSQL each implement: connecting, ids, locking, waking."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

from sqlalchemy import Dialect, Engine

from bus.base.home import Home

Connection = Any  # a DB-API connection that commits only when told to
Args = Sequence[Any]  # a statement's arguments
Ids = dict[str, int]  # table name -> id
WRITE_TIMEOUT = 30  # seconds that a writer waits for the write lock


class Listener(Protocol):
    """Becomes readable after a commit. A wake-up can be lost, so poll slowly as well."""

    def fileno(self) -> int: ...
    def drain(self) -> None: ...
    def close(self) -> None: ...


class Backend(Protocol):
    name: str  # shown to people, so it has no password in it
    key: str  # identifies it in the home's records, even after the home is moved
    shared: bool  # several hosts may use it; only `hosts.is_single_host` reads this
    dialect: Dialect  # with positional parameters, which are the quickest to bind
    errors: tuple[type[Exception], ...]

    def connect(self) -> Connection: ...

    def is_missing(self) -> bool:
        """Whether connecting would create a new database."""

    def record_in(self, home: Home) -> None:
        """Record in the home that it uses this database, unless that is the default."""

    def is_stale(self, connection: Connection) -> bool:
        """Whether the database may have been replaced since connecting. Raises if the bus moved."""

    def may_have_committed(self, connection: Connection) -> bool:
        """Whether a transaction that has just raised may have been saved all the same."""

    def is_backup(self, connection: Connection) -> bool:
        """Whether the database is a file from `backup` that no bus has used since."""

    def clear_backup_mark(self, connection: Connection) -> None: ...

    def engine(self, connection: Connection) -> Engine:
        """Wrap that one connection in a SQLAlchemy engine, for migrations."""

    def tables(self, connection: Connection) -> set[str]: ...

    def insert(self, cursor: Any, sql: str, args: Args, previous: int | None) -> int:
        """Run an INSERT and return its id. `previous` is this transaction's last in the table."""

    def last_ids(self, connection: Connection) -> Ids:
        """Return the last id issued, or 0, for each table that never reuses ids."""

    def skip_ids(self, connection: Connection, ids: Ids) -> None:
        """Make each table's next id greater than the one given. Never lowers a counter."""

    def prepare(self, connection: Connection) -> None:
        """Configure or check an empty database, before its tables are created."""

    def reading(self, connection: Connection) -> AbstractContextManager[float]:
        """Open a read-only snapshot. Yields the current time."""

    def writing(
        self, connection: Connection, wake: Collection[str]
    ) -> AbstractContextManager[float]:
        """Hold the write lock and yield the time. On exit, commit and notify `wake`'s topics."""

    def disable_idle_timeout(self, connection: Connection) -> None:
        """Exempt this transaction from the server's idle timeout."""

    def migrating(self, connection: Connection) -> AbstractContextManager[None]:
        """Like `writing`, but tables may be rebuilt. Fails if a foreign key is left broken."""

    def savepoint(self, connection: Connection) -> AbstractContextManager[None]:
        """Undo the block's writes if it raises. Closes the connection if that is impossible."""

    def listen(self, topic: str) -> Listener: ...

    def wake_local(self, topic: str) -> None:
        """Wake this machine's listeners without a commit."""

    def explain(self, error: Exception) -> str: ...

    def stalled_writer(self, connection: Connection) -> str | None:
        """Describe the process that is blocking all writers, with the remedy, if there is one."""

    def inspect(self, connection: Connection, *, deep: bool) -> list[tuple[str, bool, str]]:
        """Run the health checks. Each result is a name, whether it passed, and a detail."""

    def backup(self, connection: Connection, target: Path) -> None:
        """Write a SQLite file of the same format. Inside `writing`, call it before any write."""
