"""A pipelined connection: it waits for the server only when a result is read, with a timeout.

The bus runs many small statements, and reads few of their results. Those statements are sent with
the next one whose result is read, so an error may be raised a few statements after its cause.

It drives libpq itself because psycopg's cursors take over twice the client's CPU time. With
psycopg's own pipeline mode a batch runs at about half the rate, and with none at under a third.
"""

import os
import re
import select
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader, Transformer
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import error_from_result
from psycopg.pq import ConnStatus, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from bus.store.backend import WRITE_TIMEOUT, Args

IDLE_TIMEOUT = 10  # seconds, after which the server ends a transaction and frees its lock
RESPONSE_TIMEOUT = WRITE_TIMEOUT + 5  # by then the server has given up on any lock
MAX_UNREAD = 200
MAX_PREPARED = 1000
POOLER = (
    "it is behind a pooler in transaction mode, such as PgBouncer, and the bus needs sessions "
    "of its own. Connect straight to the server, or use the pooler's session mode"
)

_DEFAULTS: dict[str, Any] = {
    "connect_timeout": IDLE_TIMEOUT,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": IDLE_TIMEOUT * 1000,
}
_SESSION = {
    "lock_timeout": f"{WRITE_TIMEOUT}s",
    "idle_in_transaction_session_timeout": f"{IDLE_TIMEOUT}s",
    "tcp_keepalives_idle": 5,
    "tcp_keepalives_interval": 2,
    "tcp_keepalives_count": 3,
    "extra_float_digits": 3,  # so that timestamps round-trip exactly
    # A queue fills faster than statistics update, so plans made while it was empty must stay good.
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "jit": "off",
}
_SET_UP = [
    "SELECT " + ", ".join(f"set_config('{k}', '{v}', false)" for k, v in _SESSION.items()),
    "SELECT set_config('synchronous_commit', 'on', false)"
    " WHERE current_setting('synchronous_commit') = 'off'",
]


class Pipeline:
    """A connection and its cursor. An error outside a savepoint closes it; `begin` reopens it."""

    def __init__(self, url: str, *, check_pooler: bool = False) -> None:
        self._options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
        self._options.setdefault("application_name", _application_name(os.getpid()))
        self._options["client_encoding"] = "UTF8"
        self.reopened = False
        self._open(check_pooler=check_pooler)

    def _connect(self) -> psycopg.Connection[Any]:
        return psycopg.connect(autocommit=True, prepare_threshold=None, **self._options)

    def _open(self, *, check_pooler: bool = False) -> None:
        self.driver = self._connect()
        if check_pooler and self._shares_its_session():  # before any setting leaks into the pool
            self.close()
            raise psycopg.OperationalError(POOLER)
        self.lost = False  # as opposed to closed after a statement was refused
        for name in ("text", "varchar"):
            self.driver.adapters.register_loader(name, _TextLoader)
        self.driver.adapters.register_loader("numeric", _SumLoader)
        self._pgconn = self.driver.pgconn
        self._reader = Transformer(self.driver)
        self._prepared: dict[str, bytes] = {}
        self._unread = self._prepared_count = self._savepoints = 0
        self._run(_SET_UP)

    def _shares_its_session(self) -> bool:
        """Whether a pooler lends this connection's session to others between transactions."""
        if (session := _session_of(self.driver)) == self.driver.info.backend_pid:
            return False  # a pooler makes up the pid that it announces
        with self._connect() as other:
            return _session_of(other) == session or _session_of(self.driver) != session

    def close(self) -> None:
        self.driver.close()

    def cursor(self) -> Self:
        return self

    def begin(self, *statements: str) -> Self:
        """Run statements that are safe to repeat, reconnecting if the connection has closed."""
        if self._prepared_count > MAX_PREPARED:
            self.close()
        if not self.driver.closed:
            try:
                return self._run(statements)
            except psycopg.OperationalError:
                if not self.lost:
                    raise
        self.reopened = True
        self._open()
        return self._run(statements)

    @property
    def in_transaction(self) -> bool:
        return not self.driver.closed and self._pgconn.transaction_status != TransactionStatus.IDLE

    def rollback(self) -> None:
        if self.in_transaction:
            with suppress(psycopg.Error, OSError):  # closing has rolled back
                self.execute("ROLLBACK").wait()

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        self.wait()  # an earlier statement's error is not the block's
        self.execute("SAVEPOINT part")
        self._savepoints += 1
        try:
            yield
            self.execute("RELEASE part").wait()
        except BaseException:
            with suppress(psycopg.Error, OSError):
                self.wait()
            if not self.driver.closed:
                self.execute("ROLLBACK TO part").execute("RELEASE part")
            raise
        finally:
            self._savepoints -= 1

    def execute(self, sql: str, args: Args = ()) -> Self:
        if self._unread >= MAX_UNREAD:
            self.wait()
        if not self._unread:
            self._pgconn.enter_pipeline_mode()
        name = self._prepared.get(sql) or self._prepare(sql)
        self._pgconn.send_query_prepared(name, [*map(_dump, args)])
        self._unread += 1
        return self

    def executemany(self, sql: str, rows: Iterable[Args]) -> None:
        for args in rows:
            self.execute(sql, args)

    def fetchall(self) -> list[Any]:
        result = self.wait()
        self._reader.set_pgresult(result)
        return self._reader.load_rows(0, result.ntuples, tuple)

    def fetchone(self) -> Any:
        return next(iter(self.fetchall()), None)

    @property
    def rowcount(self) -> int:
        return self.wait().command_tuples or 0

    def wait(self) -> PGresult:
        """Send what is queued and return the last result. Raises the first error."""
        if self._unread:
            try:
                self._result = self._exchange()
            except BaseException as error:
                refused = (getattr(error, "sqlstate", None) or "08")[:2] not in ("08", "57")
                self.lost = not refused or self._pgconn.status == ConnStatus.BAD
                if self.lost or not self._savepoints:
                    self.close()
                self._prepared.clear()  # the server skipped whatever followed the error
                raise
        return self._result

    def _run(self, statements: Iterable[str]) -> Self:
        for statement in statements:
            self.execute(statement)
        self.wait()
        return self

    def _prepare(self, sql: str) -> bytes:
        """Prepare a statement. The server infers the parameters' types, so NULL needs no cast."""
        self._prepared_count += 1
        name = self._prepared[sql] = f"s{self._prepared_count}".encode()
        self._pgconn.send_prepare(name, sql.encode())
        self._unread += 1
        return name

    def _exchange(self) -> PGresult:
        pgconn = self._pgconn
        pgconn.pipeline_sync()
        while pgconn.flush():
            self._wait_for_socket(select.POLLIN | select.POLLOUT)
        results: list[PGresult] = []
        refusal = None
        while len(results) <= self._unread:  # the last one only marks the end
            while pgconn.is_busy():
                self._wait_for_socket(select.POLLIN)
            if result := pgconn.get_result():
                if result.status == ExecStatus.FATAL_ERROR:
                    refusal = error_from_result(result)
                    if not self._savepoints or refusal.diag.severity_nonlocalized != "ERROR":
                        raise refusal
                results.append(result)
            elif pgconn.status == ConnStatus.BAD:
                raise psycopg.OperationalError("the connection was lost")
        self._unread = 0
        pgconn.exit_pipeline_mode()
        if refusal:
            raise refusal
        return results[-2]

    def _wait_for_socket(self, events: int) -> None:
        poller = select.poll()
        poller.register(self._pgconn.socket, events)
        if not poller.poll(RESPONSE_TIMEOUT * 1000):
            raise TimeoutError(f"it has not answered for {RESPONSE_TIMEOUT} seconds")
        self._pgconn.consume_input()


def _session_of(connection: psycopg.Connection[Any]) -> int:
    return int(connection.execute("SELECT pg_backend_pid()").fetchall()[0][0])


def _application_name(pid: int) -> str:
    return f"crossbus pid {pid} on {os.uname().nodename}"[:63]  # all that the server keeps


def local_pid(application_name: str) -> int | None:
    """Return the pid in a session's application name, if it is a process on this machine."""
    found = re.match(r"crossbus pid (\d+) ", application_name)
    return int(found[1]) if found and application_name == _application_name(int(found[1])) else None


def _dump(value: object) -> bytes | None:
    """Encode a parameter. PostgreSQL's text cannot hold NUL, so U+0001 escapes it, and itself."""
    if isinstance(value, str):
        return value.encode().replace(b"\1", b"\1\2").replace(b"\0", b"\1\1")
    if isinstance(value, bytes):
        return rb"\x" + value.hex().encode()
    return None if value is None else str(value).encode()


class _TextLoader(Loader):
    def load(self, data: Buffer) -> str:
        text = str(data, "utf-8")
        return text.replace("\1\1", "\0").replace("\1\2", "\1") if "\1" in text else text


class _SumLoader(Loader):
    """Loads `numeric`. No column has that type, but a sum or an average of integers does."""

    def load(self, data: Buffer) -> float:
        text = bytes(data)
        return float(text) if b"." in text else int(text)
