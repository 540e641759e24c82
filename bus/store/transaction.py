"""`Tx`, the first argument of every operation: a transaction, its actor, settings and time."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from sqlalchemy import Table

from bus.base.actor import SYSTEM, Actor
from bus.base.home import Home
from bus.settings import Settings
from bus.store import sql
from bus.store.backend import Backend, Connection
from bus.store.rows import Query, R, TableOf
from bus.store.sql import Compiler, Statement

T = TypeVar("T")
Call = tuple[Callable[..., Any], tuple[Any, ...]]  # a function and its arguments


class StartOver(BaseException):
    """Asks the store to roll back, make the calls in `args`, and run the transaction again."""


class Tx:
    now: float

    def __init__(
        self,
        backend: Backend,
        connection: Connection,
        compiler: Compiler,
        home: Home,
        settings: Settings,
        actor: Actor,
        results: dict[Call, Any],
    ) -> None:
        self.backend = backend
        self.connection = connection
        self.home = home
        self.settings = settings
        self.actor = actor
        self.wake: set[str] = set()  # the topics to notify after the commit
        self.cache: dict[Any, Any] = {}  # for look-ups that a batch would otherwise repeat
        self.inserted = 0  # the number of rows
        self._results = results
        self._compile = compiler
        self._cursor = connection.cursor()
        self._last_ids: dict[Table, int] = {}

    @contextmanager
    def as_system(self) -> Iterator[None]:
        """Make the bus the actor for this block, whoever triggered it. For automatic changes."""
        outer = self.actor, self.cache
        self.actor, self.cache = SYSTEM, {"run": None}
        try:
            yield
        finally:
            self.actor, self.cache = outer

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """If the block raises, undo its writes and re-raise. The transaction can then go on.

        If the error ended the whole transaction, as a full disk or a lost connection may, every
        later statement and the commit fail too.
        """
        cache = {"run": None} if self.cache.get("run", ...) is None else {}  # "no run" stays true
        try:
            with self.backend.savepoint(self.connection):
                yield
        except BaseException:
            self.cache = cache
            self._last_ids.clear()
            raise

    def outside(self, function: Callable[..., T], *args: Any) -> T:
        """Return `function(*args)`, a slow and pure call that is made with no transaction open.

        The first time, this transaction is rolled back for the call, and then starts over.
        """
        self.prepare(function, [args])
        return self._results[function, args]  # type: ignore[no-any-return]

    def prepare(self, function: Callable[..., Any], many: Iterable[tuple[Any, ...]]) -> None:
        """Make several of the calls for `outside`, and start over only once."""
        if calls := {(function, args) for args in many if (function, args) not in self._results}:
            raise StartOver(*calls)

    def all(self, query: Query[R], /, **args: Any) -> list[R]:
        compiled = self._execute(query, args)
        return list(map(compiled.make_row, self._cursor.fetchall()))

    def one(self, query: Query[R], /, **args: Any) -> R | None:
        """Return the first row, or None."""
        compiled = self._execute(query, args)
        rows = self._cursor.fetchall()
        return compiled.make_row(rows[0]) if rows else None

    def value(self, query: Statement, /, **args: Any) -> Any:
        """Return the first column of the first row, or None."""
        self._execute(query, args)
        rows = self._cursor.fetchall()
        return rows[0][0] if rows else None

    def values(self, query: Statement, /, **args: Any) -> list[Any]:
        """Return the first column of every row."""
        self._execute(query, args)
        return [row[0] for row in self._cursor.fetchall()]

    def run(self, statement: Statement, /, **args: Any) -> int:
        """Run a statement and return the number of rows it changed."""
        self._execute(statement, args)
        return int(self._cursor.rowcount)

    def post(self, statement: Statement, /, **args: Any) -> None:
        """Run a statement without waiting for its row count, which saves a round trip."""
        self._execute(statement, args)

    def get(self, table: TableOf[R], key: int | str | None, /) -> R | None:
        """Return the row with that primary key, or None."""
        return self.one(sql.select_by_key(table), key_=key)

    def require(self, table: TableOf[R], key: int | str, /) -> R:
        """Return a row that must exist, such as the target of a foreign key."""
        if (row := self.get(table, key)) is None:
            raise LookupError(f"{table.name} {key} does not exist")
        return row

    def insert(self, table: Table, /, **values: Any) -> int:
        """Insert a row and return its id. The table must have an `id` column."""
        compiled = self._compile(sql.insert_of(table, *values))
        id = self._last_ids[table] = self.backend.insert(
            self._cursor, compiled.sql, compiled.bind(values), self._last_ids.get(table)
        )
        self.inserted += 1
        return id

    def append(self, table: Table, /, **values: Any) -> None:
        """Insert a row without waiting for its id, which saves a round trip."""
        self._execute(sql.insert_of(table, *values), values)
        self.inserted += 1
        self._last_ids.pop(table, None)

    def update(self, table: Table, key: int | str, /, **values: Any) -> None:
        statement = sql.update_by_key(table, *values)
        values["key_"] = key
        self._execute(statement, values)

    def delete(self, table: Table, key: int | str, /) -> None:
        self._execute(sql.delete_by_key(table), {"key_": key})

    def _execute(self, statement: Statement, args: dict[str, Any]) -> sql.Compiled:
        compiled = self._compile(statement)
        self._cursor.execute(compiled.sql, compiled.bind(args))
        return compiled
