import shutil
import socket
import time
from contextlib import closing, contextmanager
from dataclasses import asdict
from textwrap import dedent, indent

import pytest

from bus.base.home import Home
from bus.board import listing, questions
from bus.core import deliveries, file_store, tokens
from bus.errors import StoreError
from bus.store import engine, formats, migrating, schema
from bus.store.models import TASK, THREAD
from bus.store.sqlite import Sqlite
from bus.store.transfer import Database
from bus.work import logs, messages
from tests import released
from tests.rig import eventually

INDEXES = {
    "sqlite": "SELECT name, sql FROM sqlite_master WHERE type = 'index' AND sql IS NOT NULL",
    "postgresql": "SELECT indexname, indexdef FROM pg_indexes WHERE schemaname = 'public'",
}
CONSTRAIN = """
    with rebuild("task") as task:
        task.create_foreign_key("task_board", "board", ["board_id"], ["id"])
        task.create_foreign_key("task_parent", "task", ["parent_id"], ["id"], ondelete="SET NULL")
        task.create_check_constraint("task_questions", "questions >= 0")
    with rebuild("outbox") as outbox:
        outbox.create_check_constraint("outbox_hops", "hops >= 0")
    with rebuild("memo") as memo:
        memo.drop_constraint("memo_task_id_fkey", type_="foreignkey")
        memo.create_foreign_key("memo_owner", "task", ["task_id"], ["id"], ondelete="CASCADE")
    for table in ("run", "token", "column", "revision"):
        with rebuild(table) as batch:
            batch.create_check_constraint(f"{table}_id", "id > 0")
"""


@contextmanager
def unmigrated(backend):
    with closing(backend.connect()) as connection:
        yield Database(backend, connection)


def backend_of(rig):
    return engine.postgres(rig.database_url) if rig.database_url else Sqlite(rig.home)


def contents(backend):
    """All that a migration has to keep, read with no help from the models."""
    with unmigrated(backend) as database:
        connection = database.connection
        return {
            "rows": {
                table.name: [
                    dict(zip(table.c.keys(), row, strict=True))
                    for page in database.pages(table)
                    for row in page
                ]
                for table in database.reflect().sorted_tables
            },
            "ids": backend.last_ids(connection),
            "indexes": dict(connection.execute(INDEXES[backend.dialect.name]).fetchall()),
            "format": formats.format_of(backend, connection),
        }


def change(rig, *statements):
    """Write to the database in the format that it has."""
    with unmigrated(backend_of(rig)) as database, database.writing():
        for statement in statements:
            database.connection.execute(statement)


@pytest.fixture
def add_migration(tmp_path, monkeypatch):
    def add(body):
        folder = shutil.copytree(migrating.FOLDER, tmp_path / "migrations")
        (folder / "versions" / "9000_test.py").write_text(
            "from alembic import op\n"
            "from bus.store.migrating import rebuild\n"
            f"revision, down_revision = '9000', '{formats.VERSION}'\n"
            f"def upgrade():\n{indent(dedent(body), '    ')}"
        )
        monkeypatch.setattr(migrating, "FOLDER", folder)
        monkeypatch.setattr(formats, "VERSION", "9000")

    return add


def test_an_upgrade_keeps_every_value(old):
    before = contents(backend_of(old))
    assert before["format"] == "0001"
    assert all(before["rows"].values())
    after = contents(old.store.backend)
    threads = {row["id"]: row for row in after["rows"]["thread"]}
    for task in after["rows"]["task"]:
        thread = threads.get(task["id"], dict.fromkeys(THREAD.c.keys()))
        task |= thread | {"id": task["id"], "thread": thread["external_id"]}
        task["rest"] = task["idle_state"]
    (file,), (chunk,) = after["rows"]["file"], after["rows"]["chunk"]
    after["rows"]["attachment"][0] |= {"name": file["name"], "content": chunk["data"]}
    for table, rows in before["rows"].items():
        for row, upgraded in zip(rows, after["rows"][table], strict=True):
            if table == "memo":
                upgraded["value"] = row["value"]  # test_named_fields.py checks how these change
            assert row.items() <= upgraded.items()
    assert before["ids"].items() <= after["ids"].items()


def test_an_upgrade_leaves_a_private_backup_in_the_old_format(old, tmp_path):
    before = contents(backend_of(old))
    assert old.store
    (backup,) = old.home.backups.iterdir()
    assert backup.stat().st_mode & 0o077 == 0
    (home := Home(tmp_path / "copy")).make()
    backup.rename(home.database)
    assert contents(Sqlite(home)) | {"indexes": 0} == before | {"indexes": 0}


def test_a_released_home_keeps_its_messages_with_their_keys_logs_and_files(old):
    history = {message.id: message for message in old.person(messages.history)}
    assert sorted(history) == [*range(1, 7)]
    assert history[1].response == "héllo, wörld"
    assert "no such luck" in history[2].error
    assert old.person(messages.send, "echo", "héllo, wörld", key="greeting").id == 1
    assert old.person(logs.logs, 1).stdout.text == "héllo, wörld"
    (file,) = history[4].files
    assert (file.name, *file_store.read(old.person, file)) == ("notes.bin", b"\0\1\xff")


def test_a_released_home_keeps_its_cards(old):
    assert all(old.show(f"t{id}") for id in range(1, 9))
    assert old.show("thread-1").id == "t8"
    assert old.show("t1").note == "Mind the accents."
    assert "Say hello on the first screen." in old.run("show", "t3").stdout


def test_a_released_home_keeps_its_questions_deliveries_and_tokens(old):
    assert old.person(questions.decide, 2, "that").answer == "that"
    assert [one.kind for one in old.person(deliveries.deliveries)] == ["cancelled"]
    assert old.system(tokens.bearer, released.TOKEN).name == "alice"


def test_a_daemon_carries_on_the_work_of_a_released_home(old):
    sent = old.person(messages.send, "echo", "new")
    assert (sent.id, sent.task) == (8, "t10")  # the newest of each had been deleted

    old.serve()
    assert old.run("wait", 3).stdout == "finished while no daemon ran\n"
    assert old.run("wait", sent.id).stdout == "new\n"
    old.run("rename", "Greet everyone", "t3")
    (file,) = (old.folder / "app/.kanban-pilot/tasks").glob("*.md")
    eventually(lambda: "title: Greet everyone" in file.read_text())


def test_a_threads_card_shows_and_is_found_by_the_same_fields_after_the_upgrade(old):
    fields = {
        name: f"its-{name}" for name in ("source", "handle", "url", "last_message", "trouble")
    }
    change(
        old, *(f"UPDATE task SET {name} = '{text}' WHERE id = 8" for name, text in fields.items())
    )
    assert fields.items() <= asdict(old.show("t8")).items()
    for wanted in ({"search": "its-last"}, {"bot": "its-source"}):
        columns = old.person(listing.board, "*", **wanted).columns
        assert [(one.id, one.url) for column in columns for one in column.tasks] == [
            ("t8", "its-url")
        ]


def test_a_request_that_a_person_noted_before_the_upgrade_is_theirs(old):
    noted, only_sent = (old.system(lambda tx, id=id: tx.get(TASK, id)) for id in (1, 2))
    assert (bool(noted.touched), bool(only_sent.touched)) == (True, False)


def test_processes_that_open_an_old_home_together_migrate_it_once(old):
    senders = [old.start("send", "alice", "hello") for _ in range(3)]
    assert {one.communicate() for one in senders} == {(f"{id}\n", "") for id in (8, 9, 10)}
    assert len([*old.home.backups.iterdir()]) == 1


def test_nothing_is_migrated_while_an_older_daemon_serves_the_home(old):
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.bind(str(old.home.socket))
        daemon.listen()
        with pytest.raises(StoreError, match="Restart it"):
            old.person(messages.history)
    assert contents(backend_of(old))["format"] == "0001"
    assert old.person(messages.history)  # the socket's file is still there


def test_only_a_live_daemon_on_another_host_holds_up_a_migration(old):
    def beat(at):
        change(old, f"UPDATE dispatcher SET host = 'far', stopped = FALSE, seen_at = {at}")

    beat(time.time())
    if old.database_url:  # a SQLite file has one host, whatever it was once called
        with pytest.raises(StoreError, match="older release is running on far"):
            old.person(messages.history)
        beat(time.time() - 3600)
    assert old.person(messages.history)


def test_rebuilding_tables_keeps_rows_counters_and_partial_indexes(old, add_migration):
    with unmigrated(backend := backend_of(old)) as database:
        schema.ensure_current(backend, database.connection)
    before = contents(backend)
    add_migration(CONSTRAIN)
    assert contents(old.store.backend) == before | {"format": "9000"}
    sent = old.person(messages.send, "alice", "new")
    assert (sent.id, sent.task) == (8, "t10")
    for refused in ("UPDATE outbox SET hops = -1", "UPDATE task SET board_id = 99"):
        with pytest.raises(StoreError, match="constraint"):
            old.system(lambda tx, sql=refused: tx.connection.execute(sql).fetchall())
    old.system(lambda tx: tx.connection.execute("DELETE FROM task WHERE id = 1"))
    assert 1 not in [message.id for message in old.person(messages.history)]


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("op.execute('DELETE FROM alert')", "lost rows of alert"),
        ("op.execute('SELECT nonsense')", "nonsense"),
        (
            """
            with rebuild("event") as event:
                event.create_foreign_key("event_task", "task", ["task_id"], ["id"])
            """,
            "event refers to a missing task|violates foreign key",
        ),
    ],
)
def test_a_migration_that_fails_changes_nothing(old, add_migration, body, complaint):
    before = contents(backend_of(old))
    add_migration(dedent(CONSTRAIN) + dedent(body))
    with pytest.raises(StoreError, match=f"from format 0001 to 9000 failed.*({complaint})"):
        old.person(messages.history)
    assert contents(backend_of(old)) == before
    assert not any(old.home.backups.iterdir())


@pytest.mark.sqlite_only
def test_a_plain_batch_that_would_reuse_ids_is_refused(old, add_migration):
    add_migration("with op.batch_alter_table('task', recreate='always'): pass")
    with pytest.raises(StoreError, match="task give out ids again"):
        old.person(messages.history)
