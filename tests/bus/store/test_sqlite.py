import importlib
import re
import resource
import subprocess
import sys
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import CheckConstraint, Delete, Select, Update, inspect

from bus.app import open_store
from bus.base.locks import locked
from bus.errors import StoreError
from bus.store import formats, sqlite
from bus.store.models import metadata
from bus.work import leases, messages

pytestmark = pytest.mark.sqlite_only

SENDER = """
import sys
from bus import Bus
with Bus.open() as bus:
    for number in range(int(sys.argv[1])):
        print(bus.send("bob", f"hello {number}").id, flush=True)
"""


def sender(count, **options):
    return subprocess.Popen(
        [sys.executable, "-c", SENDER, str(count)], stdout=subprocess.PIPE, text=True, **options
    )


def acknowledged(process):
    return [int(line) for line in process.communicate()[0].split()]


def stored(rig):
    return sorted(message.id for message in rig.person(messages.history, limit=10_000))


def query(path, sql):
    with closing(sqlite.driver.connect(path, isolation_level=None)) as connection:
        return connection.execute(sql).fetchall()


@pytest.fixture
def rig(rig):
    return rig.configure("[bots.bob]\n")


def test_the_migrations_make_the_declared_tables(rig):
    with rig.store.connection() as raw, rig.store.backend.engine(raw).connect() as connection:
        options = {"include_name": lambda name, *_: not str(name).startswith(formats.FTS_TABLES)}
        assert (
            compare_metadata(MigrationContext.configure(connection, opts=options), metadata) == []
        )


def test_the_migrations_give_partial_indexes_the_declared_conditions(rig):
    assert rig.store
    made = dict(
        query(rig.home.database, "SELECT name, sql FROM sqlite_master WHERE type = 'index'")
    )
    for index in (index for table in metadata.tables.values() for index in table.indexes):
        where = index.dialect_options["sqlite"]["where"]
        assert made[index.name].partition(" WHERE ")[2] == ("" if where is None else where.text)


def test_the_migrations_make_the_declared_checks(rig):
    with rig.store.connection() as raw:
        inspector = inspect(rig.store.backend.engine(raw))
        for name, table in metadata.tables.items():
            checks = (one for one in table.constraints if isinstance(one, CheckConstraint))
            made = {one["name"]: one["sqltext"] for one in inspector.get_check_constraints(name)}
            assert made == {one.name: one.sqltext.text for one in checks}


def test_a_messages_long_texts_are_its_last_columns(rig):
    assert rig.store
    columns = [row[1] for row in query(rig.home.database, "PRAGMA table_info(outbox)")]
    assert columns[-4:] == ["subject", "error", "body", "response"]


def test_a_current_database_opens_without_alembic(rig):
    rig.store.close()
    code = "import sys; from bus import Bus; Bus.open().close(); sys.exit('alembic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    "name",
    [
        "core.lookup",
        "core.current",
        "queue.ready_queue",
        "core.tasks",
        "work.leases",
        "queue.causes",
        "work.messages",
        "board.card_views",
        "board.task_views",
        "board.listing",
        "admin.status",
        "admin.needs",
        "work.context",
        "queue.completion",
        "core.deliveries",
    ],
)
def test_no_hot_statement_reads_a_whole_table_that_grows(rig, name):
    found = [
        value
        for value in vars(importlib.import_module(f"bus.{name}")).values()
        for value in (value.values() if isinstance(value, dict) else [value])
    ]
    statements = [
        one
        for one in found
        if isinstance(one, Select | Update | Delete) and one.whereclause is not None
    ]
    assert statements
    with rig.store.connection() as connection:
        for statement in statements:
            compiled = rig.store._compiler(statement)
            args = compiled.bind(dict.fromkeys(statement.compile().params, 1))
            plan = "\n".join(
                row[3] for row in connection.execute(f"EXPLAIN QUERY PLAN {compiled.sql}", args)
            )
            if "outbox.to_bot = ? AND outbox.status = 'pending'" in compiled.sql:
                assert "outbox_pending" in plan, compiled.sql
            assert not re.search(
                r"SCAN (task|outbox|run|event|delivery|decision)$", plan, re.MULTILINE
            ), compiled.sql
            assert not re.search(
                r"SCAN \w+ USING (COVERING )?INDEX (outbox_(task|from|to)|run_task|decision_task)",
                plan,
            ), compiled.sql


def test_clients_that_start_together_on_a_new_home_all_succeed(rig):
    crowd = [sender(1) for _ in range(20)]
    assert sorted(id for one in crowd for id in acknowledged(one)) == stored(rig) == [*range(1, 21)]


def test_writers_lose_nothing_beside_status_doctor_and_backup(rig):
    rig.store.close()
    writers = [sender(10**6) for _ in range(3)]
    first = [int(writer.stdout.readline()) for writer in writers]
    for command in (["status"], ["doctor"], ["backup", "copy.db"]):
        rig.run(*command)
    for writer in writers:
        writer.kill()
    sent = first + [int(line) for writer in writers for line in writer.stdout]
    for writer in writers:
        writer.communicate()
    assert set(sent) <= {id for (id,) in query(rig.home.database, "SELECT id FROM outbox")}
    for file in (rig.home.database, rig.folder / "copy.db"):
        assert query(file, "PRAGMA integrity_check") == [("ok",)]
    assert set(first) <= {id for (id,) in query(rig.folder / "copy.db", "SELECT id FROM outbox")}


def test_a_send_waits_for_another_programs_write_lock(rig):
    rig.store.close()
    with closing(sqlite.driver.connect(rig.home.database, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        waiting = sender(1)
        with pytest.raises(subprocess.TimeoutExpired):
            waiting.wait(3)
    assert acknowledged(waiting) == [1]


def test_a_writer_gives_up_with_a_reason_when_its_turn_never_comes(rig, monkeypatch):
    rig.store.close()
    monkeypatch.setattr(sqlite, "WRITE_TIMEOUT", 0.05)
    with locked(rig.home.path / "write.lock", 1), pytest.raises(StoreError, match="has held"):
        rig.person(messages.send, "bob", "hello")
    monkeypatch.undo()
    assert rig.person(messages.send, "bob", "hello").id == 1


def test_a_full_disk_is_a_clear_error_and_no_acknowledgement(rig):
    rig.store.close()
    limit = rig.home.database.stat().st_size + 200_000
    full = sender(
        10**6,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    sent, complaint = full.communicate()
    assert "Is the disk full?" in complaint
    assert [*map(int, sent.split())] == stored(rig)
    assert rig.person(messages.send, "bob", "there is room again").status == "pending"


@pytest.mark.parametrize(
    ("sql", "complaint"),
    [
        ("UPDATE alembic_version SET version_num = '9999'", "newer Crossbus"),
        ("DROP TABLE alembic_version", "another program's"),
    ],
)
def test_a_database_that_is_not_ours_to_read_is_left_untouched(rig, sql, complaint):
    rig.store.close()
    query(rig.home.database, sql)
    before = rig.home.database.read_bytes()
    with pytest.raises(StoreError, match=complaint):
        open_store(rig.home)
    assert rig.home.database.read_bytes() == before


def test_a_damaged_database_is_named_and_left_untouched(rig):
    rig.home.database.write_bytes(junk := b"not a database " * 500)
    assert "is damaged" in rig.run("send", "bob", "hello", status=1).stderr
    assert "is damaged" in rig.run("doctor", status=1).stdout
    assert rig.home.database.read_bytes() == junk


@pytest.mark.parametrize(
    ("version", "safe"),
    [
        ((3, 40, 1), False),
        ((3, 44, 5), False),
        ((3, 44, 6), True),
        ((3, 50, 7), True),
        ((3, 51, 2), False),
        ((3, 51, 3), True),
    ],
)
def test_which_releases_have_the_wal_bug(version, safe):
    assert sqlite.wal_is_safe(version) is safe


def test_an_affected_library_keeps_out_of_wal_mode(rig, monkeypatch):
    monkeypatch.setattr(sqlite, "wal_is_safe", lambda version: False)
    open_store(rig.home).close()
    rig.person(messages.send, "bob", "hello")
    assert query(rig.home.database, "PRAGMA journal_mode") == [("delete",)]
    rig.store.close()
    query(rig.home.database, "PRAGMA journal_mode = WAL")
    with pytest.raises(StoreError, match="Install pysqlite3"):
        rig.person(messages.send, "bob", "hello")
    assert stored(rig) == [1]


def test_a_library_with_no_octet_length_still_claims_batches(rig):
    rig.store.backend.dialect.server_version_info = (3, 40, 1)
    for body in ("one", "two"):
        rig.person(messages.send, "bob", body)
    claims, _ = rig.agent("bob")(leases.take, 2)
    assert [claim.body for claim in claims] == ["one", "two"]
    assert not any("octet_length" in one.sql for one in rig.store._compiler._compiled.values())


def test_damage_inside_the_file_ends_a_wait_and_a_backup(rig):
    rig.person(messages.send, "bob", "hello")
    rig.store.close()
    ((page,),) = query(
        rig.home.database, "SELECT rootpage FROM sqlite_master WHERE name = 'outbox'"
    )
    ((size,),) = query(rig.home.database, "PRAGMA page_size")
    with rig.home.database.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    assert "is damaged" in rig.run("wait", 1, status=1).stderr
    assert "is damaged" in rig.run("backup", "copy.db", status=1).stderr
    assert not (rig.folder / "copy.db").exists()
