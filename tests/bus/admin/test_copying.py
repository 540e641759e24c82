import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from bus.admin import copying, maintenance
from bus.base.locks import locked
from bus.board import cards, questions
from bus.core import file_store, tokens
from bus.errors import ConfigError, NotFound, Refused, StoreError
from bus.queue import outbox
from bus.queue.outbox import Draft
from bus.store import kv
from bus.store.models import LOG, TASK, metadata
from bus.work import leases, messages
from tests.fakes.postgres import PASSWORD, sql
from tests.rig import Rig

pytestmark = pytest.mark.sqlite_only
BOTS = "# Our bots.\n[bots.alice]\n[bots.bob]\n"


@pytest.fixture
def url(postgres_server):
    with postgres_server.database() as url:
        yield url


@pytest.fixture
def used(rig):
    """A bus with something in most tables, whose newest task has been deleted."""
    person, alice = rig.configure(BOTS).person, rig.agent("alice")
    file = file_store.store(person, "all", [bytes(range(256))])
    person(outbox.post, Draft("alice", "nul \0 \1 é", files=[file.id]))
    alice(leases.take, 1)
    alice(questions.question, "Why?")
    person(messages.send_many, [Draft("bob", f"{n}", after=["t1"]) for n in range(120)])
    person(cards.add, "A card", "Its body")
    person(tokens.issue_token, "bob")

    def the_rest(tx):
        tx.append(LOG, id=1, stdout=b"\0", stderr=b"", stdout_size=1, stderr_size=0, saved_at=0.1)
        for n in range(60):
            kv.Bucket("Aa-_é"[n % 5], int).put(tx, f"key {n}", n)
        tx.delete(TASK, int(messages.send(tx, "bob", "deleted").task[1:]))

    person(the_rest)
    return rig


def everything(rig):
    def read(tx):
        return {table.name: set(tx.all(table.select())) for table in metadata.sorted_tables}

    return rig.system(read)


def move(rig, url, *, backup=None, rehearse=False):
    return copying.move(rig.home, url, backup=backup, rehearse=rehearse)


def test_the_bus_moves_whole_and_gives_no_id_twice(used, url):
    before = everything(used)
    done = used.run("copy", url)
    assert "121 messages on 122 tasks" in done.stdout
    assert PASSWORD not in done.stdout + done.stderr
    assert "# Our bots." in used.home.config.read_text()
    with closing(Rig(used.folder)) as moved:
        assert moved.store.backend.shared
        assert everything(moved) == before
        sent = moved.person(messages.send, "bob", "the next")
        assert (sent.id, sent.task) == (123, "t124")


def test_what_a_writer_was_promised_is_in_the_copy(used, url):
    writing, acknowledged = threading.Event(), []

    def write():
        while True:
            acknowledged.append(used.person(messages.send, "bob", "meanwhile").id)
            writing.set()

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write)
        writing.wait()
        try:
            move(used, url)
        finally:
            used.home.store_record.touch()
    with pytest.raises(ConfigError, match="has moved to postgresql"):
        writer.result()
    copied = sql(url, "SELECT id FROM outbox WHERE body = 'meanwhile' ORDER BY id")
    assert [id for (id,) in copied] == acknowledged


def test_a_rehearsal_leaves_the_bus_where_it_is(used, url):
    with locked(used.home.daemon_lock, 1):
        with pytest.raises(Refused, match="daemon is running"):
            move(used, url)
        assert move(used, url, rehearse=True)["outbox"] == 121
    assert used.home.config.read_text() == BOTS
    used.person(messages.send, "bob", "still here")
    with pytest.raises(Refused, match="not empty"):
        move(used, url)
    assert sql(url, "SELECT count(*) FROM outbox") == [(121,)]


def test_setting_the_url_alone_strands_no_task(used, url):
    with pytest.raises(ConfigError, match="`bus copy URL` moves them"):
        Rig(used.folder, url).configure(BOTS).person(messages.history)
    assert move(used, url)["outbox"] == 121


def test_a_copy_that_differs_is_not_kept(used, postgres_server):
    with postgres_server.bus() as url:
        sql(url, "ALTER TABLE outbox ALTER created_at TYPE real")
        with pytest.raises(StoreError, match="outbox differs"):
            move(used, url)
        assert sql(url, "SELECT count(*) FROM task") == [(0,)]
    used.person(messages.send, "bob", "still here")


def test_another_programs_database_is_left_alone(used, url):
    sql(url, "CREATE TABLE orders (id int)")
    with pytest.raises(StoreError, match="another program's tables"):
        move(used, url)


def test_a_backup_of_postgresql_restores_to_either_store(used, url, postgres_server, tmp_path):
    before, file = everything(used), tmp_path / "backup.db"
    move(used, url)
    with closing(Rig(used.folder)) as moved:
        maintenance.backup(moved.store, file)
    assert file.stat().st_mode & 0o077 == 0
    with postgres_server.database() as second:
        with pytest.raises(Refused, match="--from FILE"):  # bus.db is out of date by now
            move(used, second)
        move(used, second, backup=file)
        with closing(Rig(used.folder)) as restored:
            assert everything(restored) == before
    with closing(Rig(tmp_path / "back").configure(BOTS)) as back:
        file.rename(back.home.database)
        assert everything(back) == before
        assert back.person(messages.send, "bob", "the next").id > 123


def test_there_has_to_be_a_bus_to_copy(rig, url, tmp_path):
    with pytest.raises(NotFound, match="to copy"):
        move(rig, url)
    with pytest.raises(ConfigError, match="not of the form"):
        move(rig, "bus.db")
    for content in ("", "not a database, whatever its name"):
        (file := tmp_path / "backup.db").write_text(content)
        with pytest.raises(StoreError, match=r"backup\.db"):
            move(rig, url, backup=file)
    assert not rig.home.exists()
