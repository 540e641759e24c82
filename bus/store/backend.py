"""All that may differ between databases: connecting, ids, locking and waking."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

from sqlalchemy import Dialect, Engine

from bus.base.home import Home

Connection = Any  # a DB-API connection that commits only when told to
Args = dict[str, Any]  # of a statement
Ids = dict[str, int]  # by table
PATIENCE = 30  # seconds that a writer waits for its turn


class Listener(Protocol):
    """Becomes readable after a commit. It is only a hint: sweep slowly too."""

    def fileno(self) -> int: ...
    def drain(self) -> None: ...
    def close(self) -> None: ...


class Backend(Protocol):
    name: str  # for people, with no password in it
    key: str  # names it in the home's records, and stays the same if the home is moved
    shared: bool  # by several hosts; only `hosts.only_one` reads it
    dialect: Dialect  # with named parameters
    errors: tuple[type[Exception], ...]

    def connect(self) -> Connection: ...

    def is_missing(self) -> bool:
        """Whether connecting would make a new database."""

    def record_in(self, home: Home) -> None:
        """Note that the home's bus is in this database, unless that is the default."""

    def is_stale(self, connection: Connection) -> bool:
        """Whether the database may have been replaced since connecting. Raises if the bus moved."""

    def may_have_committed(self, connection: Connection) -> bool:
        """Whether a transaction that has just raised may have been saved all the same."""

    def is_backup(self, connection: Connection) -> bool:
        """Whether the database is a file from `backup` that no bus has yet gone on in."""

    def clear_backup_mark(self, connection: Connection) -> None: ...

    def engine(self, connection: Connection) -> Engine:
        """SQLAlchemy over that one connection, for migrations."""

    def tables(self, connection: Connection) -> set[str]: ...

    def insert(self, cursor: Any, sql: str, args: Args, previous: int | None) -> int:
        """Run an INSERT and give the id. `previous` is the table's last in this turn, if known."""

    def read_ahead(
        self, connection: Connection, sql: str, many: Sequence[Args]
    ) -> Iterable[Sequence[Any]]:
        """The rows for each set of arguments, or no rows for any if asking later costs no more."""

    def last_ids(self, connection: Connection) -> Ids:
        """The last id that each table gave out, or 0. Only of tables that never reuse one."""

    def skip_ids(self, connection: Connection, ids: Ids) -> None:
        """Make each table's next id greater than the one given. Never lowers a counter."""

    def prepare(self, connection: Connection) -> None:
        """Get a database that has no tables yet ready for them."""

    def reading(self, connection: Connection) -> AbstractContextManager[float]:
        """A snapshot. Gives the time."""

    def writing(
        self, connection: Connection, wake: Collection[str]
    ) -> AbstractContextManager[float]:
        """One writer's turn. Gives the time; at the end commits, and wakes what `wake` then holds."""

    def allow_long_turn(self, connection: Connection) -> None:
        """Keep this transaction from being ended for its silence."""

    def migrating(self, connection: Connection) -> AbstractContextManager[None]:
        """A writer's turn in which tables may be rebuilt. Fails if it leaves a foreign key broken."""

    def savepoint(self, connection: Connection) -> AbstractContextManager[None]:
        """Undo the block's writes if it raises. Closes the connection if that is impossible."""

    def listen(self, topic: str) -> Listener: ...

    def nudge(self, topic: str) -> None:
        """Wake this machine's listeners, though nothing was committed."""

    def explain(self, error: Exception) -> str: ...

    def stalled_writer(self, connection: Connection) -> str | None:
        """If another process keeps everyone from writing: which, and what to do about it."""

    def inspect(self, connection: Connection, *, deep: bool) -> list[tuple[str, bool, str]]:
        """Health checks: each a name, whether it passed, and what was found."""

    def backup(self, connection: Connection, target: Path) -> None:
        """Write a SQLite file of the same format. In a writer's turn, call it before any write."""
