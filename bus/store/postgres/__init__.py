"""The PostgreSQL backend, for a bus on several hosts.

Writers run one at a time, as on SQLite, under one advisory lock. So ids commit in order, and a rule
that counts before it acts (a brake, a budget, a bot's concurrency) holds across hosts.
"""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Dialect, Engine, StaticPool, create_engine
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from bus.base import processes
from bus.base.home import Home
from bus.errors import ConfigError, Invalid, StoreError
from bus.settings import without_password
from bus.store import holders
from bus.store.backend import WRITE_TIMEOUT, Args, Ids, Listener
from bus.store.postgres.pipeline import IDLE_TIMEOUT, POOLER, Pipeline, local_pid
from bus.store.postgres.relay import CHANNEL, Relay

WRITE_LOCK = int.from_bytes(b"crossbus")
_OF_ANOTHER_SESSION = (
    psycopg.errors.DuplicatePreparedStatement,
    psycopg.errors.InvalidSqlStatementName,
)
_LOCK = f"SELECT pg_advisory_xact_lock({WRITE_LOCK})"
_CLOCK = "SELECT date_part('epoch', clock_timestamp())"
_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
_LAST_IDS = """
    SELECT owner.relname, coalesce(pg_sequence_last_value(seqrelid), 0)
    FROM pg_sequence JOIN pg_depend ON objid = seqrelid AND deptype = 'a'
    JOIN pg_class owner ON owner.oid = refobjid
    WHERE classid = 'pg_class'::regclass
      AND owner.relnamespace = quote_ident(current_schema())::regnamespace
"""
_SKIP_IDS = "SELECT setval(pg_get_serial_sequence(quote_ident($1), 'id'), $2)"
_FROM_SILENT_HOLDER = f"""
    FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND datname = current_database()
      AND (classid::bigint << 32 | objid::bigint) = {WRITE_LOCK} AND wait_event = 'ClientRead'
"""
_HOLDER = f"""
    SELECT pid, application_name, date_part('epoch', clock_timestamp() - query_start)
    {_FROM_SILENT_HOLDER}
"""
# The server's own timeout does not run while a batch of statements is half received.
_EVICT = f"""
    SELECT pg_terminate_backend(pid) {_FROM_SILENT_HOLDER}
      AND query_start < clock_timestamp() - interval '{IDLE_TIMEOUT} seconds'
"""


class Postgres:
    shared = True
    errors: tuple[type[Exception], ...] = (psycopg.Error, OSError)

    def __init__(self, url: str) -> None:
        _require_well_formed(url)
        self.name = self.key = without_password(url)
        self.dialect: Dialect = PGDialect_psycopg(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]
        self._url = url
        self._has_connected = False
        self._relay = Relay(self.connect)

    def connect(self) -> Pipeline:
        connection = Pipeline(self._url, check_pooler=not self._has_connected)
        self._has_connected = True
        return connection

    def is_missing(self) -> bool:
        return False

    def record_in(self, home: Home) -> None:
        home.read_or_create(home.store_record.name, self.name)

    def is_stale(self, connection: Pipeline) -> bool:
        return connection.reopened

    def may_have_committed(self, connection: Pipeline) -> bool:
        return connection.lost

    def is_backup(self, connection: Pipeline) -> bool:
        return False

    def clear_backup_mark(self, connection: Pipeline) -> None:
        pass

    def engine(self, connection: Pipeline) -> Engine:
        return create_engine(
            "postgresql+psycopg://",
            creator=lambda: connection.driver,
            poolclass=StaticPool,
            use_native_hstore=False,
        )

    def tables(self, connection: Pipeline) -> set[str]:
        return {name for (name,) in connection.execute(_TABLES).fetchall()}

    def insert(self, cursor: Pipeline, sql: str, args: Args, previous: int | None) -> int:
        if previous is None:
            return int(cursor.execute(f"{sql} RETURNING id", args).fetchone()[0])
        cursor.execute(sql, args)  # no need to wait: only this writer is taking ids
        return previous + 1

    def last_ids(self, connection: Pipeline) -> Ids:
        return dict(connection.execute(_LAST_IDS).fetchall())

    def skip_ids(self, connection: Pipeline, ids: Ids) -> None:
        for table, last in self.last_ids(connection).items():
            if ids.get(table, 0) > last:
                connection.execute(_SKIP_IDS, [table, ids[table]]).wait()

    def prepare(self, connection: Pipeline) -> None:
        (encoding,) = connection.execute("SHOW server_encoding").fetchone()
        if encoding != "UTF8":
            raise StoreError(
                f"{self.name} is encoded in {encoding}, which cannot hold every message. "
                "Make the database with `createdb --encoding UTF8 --template template0`."
            )

    def reading(self, connection: Pipeline) -> AbstractContextManager[float]:
        return _transaction(connection, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    @contextmanager
    def writing(self, connection: Pipeline, wake: Collection[str]) -> Iterator[float]:
        # At this level each statement sees all that was committed before the lock was granted.
        begin = "BEGIN ISOLATION LEVEL READ COMMITTED"
        try:
            with _transaction(connection, begin, _LOCK) as now:
                yield now
                if wake:
                    connection.execute(f"SELECT pg_notify('{CHANNEL}', $1)", [" ".join(wake)])
                self._commit(connection)
        except psycopg.errors.LockNotAvailable as error:
            with suppress(*self.errors):
                if holder := connection.begin(_HOLDER).fetchone():
                    evicted = connection.begin(_EVICT).fetchone()
                    error.add_note(
                        f"It was {holder[1]!r}, whose turn has now been ended, so try again."
                        if evicted
                        else f"It is {holder[1]!r}."
                    )
            raise

    def _commit(self, connection: Pipeline) -> None:
        try:
            connection.execute("COMMIT").wait()
        except (psycopg.OperationalError, OSError) as error:
            if not connection.lost:
                raise
            raise StoreError(
                f"{self.explain(error)} The change may or may not have been saved."
            ) from error

    def disable_idle_timeout(self, connection: Pipeline) -> None:
        connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0").wait()

    @contextmanager
    def migrating(self, connection: Pipeline) -> Iterator[None]:
        with self.writing(connection, ()):  # the server enforces foreign keys throughout
            self.disable_idle_timeout(connection)
            yield

    def savepoint(self, connection: Pipeline) -> AbstractContextManager[None]:
        return connection.savepoint()

    def listen(self, topic: str) -> Listener:
        return self._relay.listen(topic)

    def wake_local(self, topic: str) -> None:
        self._relay.wake([topic])

    def explain(self, error: Exception) -> str:
        if isinstance(error, psycopg.errors.LockNotAvailable):
            complaint = f"Another writer has held {self.name} for over {WRITE_TIMEOUT} seconds."
            return " ".join([complaint, *getattr(error, "__notes__", ())])
        if isinstance(error, _OF_ANOTHER_SESSION):  # a busy pooler can pass the first check
            return f"{self.name} cannot be used: {POOLER}."
        # Only the first line: the rest may quote a row, and with it someone's message.
        text = str(error).partition("\n")[0].removeprefix("connection failed: ")
        return f"{self.name} cannot be used: {' '.join(text.split()).rstrip('.')}."

    def stalled_writer(self, connection: Pipeline) -> str | None:
        if not (holder := connection.execute(_HOLDER).fetchone()):
            return None
        session, name, silence = holder
        pid, long = local_pid(name), silence > holders.STALL_SECONDS
        if pid and (long or processes.is_suspended(pid)):
            return holders.describe(pid)
        if long:
            return (
                f"{name!r} has gone silent while it holds the write lock. Resume or end it on its "
                f"host, or run `SELECT pg_terminate_backend({session})` on the server."
            )
        return None

    def inspect(self, connection: Pipeline, *, deep: bool) -> list[tuple[str, bool, str]]:
        version, fsync = connection.execute(
            "SELECT current_setting('server_version'), current_setting('fsync')::boolean"
        ).fetchone()
        risk = "" if fsync else ". With fsync off, a power cut loses messages: turn it on"
        return [("postgresql", fsync, f"{version.split()[0]}{risk}")]

    def backup(self, connection: Pipeline, target: Path) -> None:
        from bus.store.transfer import Database, into_file  # imports SQLite too

        with nullcontext() if connection.in_transaction else self.reading(connection):
            self.disable_idle_timeout(connection)  # it is idle while the file is checked
            into_file(Database(self, connection), target)


@contextmanager
def _transaction(connection: Pipeline, *opening: str) -> Iterator[float]:
    """Begin a transaction and yield the server's time. Roll back unless it was committed."""
    try:
        yield connection.begin(*opening, _CLOCK).fetchone()[0]
    except psycopg.errors.NumericValueOutOfRange:
        raise Invalid("A number is too large.") from None
    except psycopg.errors.ProgramLimitExceeded:
        raise Invalid("A key or a name is too long: PostgreSQL takes about 2,600 bytes.") from None
    finally:
        connection.rollback()


def _require_well_formed(url: str) -> None:
    """Refuse a malformed URL without quoting it, as any part of it may be the password."""
    with suppress(psycopg.Error, ValueError):
        conninfo_to_dict(url)
        parts = urlsplit(url)
        if parts.scheme.startswith("postgres") and url.count("@") == parts.netloc.count("@") <= 1:
            return
    raise ConfigError(
        "The database's URL is not of the form postgresql://USER:PASSWORD@HOST:PORT/NAME. "
        "In a password, write @ as %40, / as %2F, ? as %3F, # as %23 and % as %25."
    )
