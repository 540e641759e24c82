import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from select import select

import psycopg
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bus.app import open_store
from bus.base.states import Topic
from bus.core import events, feed, tasks
from bus.errors import BusError, ConfigError, Invalid, StoreError
from bus.store import engine, kv, postgres
from bus.store.models import ALERT
from bus.store.postgres import pipeline
from bus.work import messages
from tests.fakes.postgres import PASSWORD, Proxy, sql
from tests.rig import PATIENCE, Rig, eventually

pytestmark = pytest.mark.postgres_only


@pytest.fixture
def afar(rig, postgres_server, tmp_path):
    """Another host of the same bus, behind `afar.proxy`."""
    with Proxy(postgres_server) as proxy:
        url = proxy.url(rig.database_url)
        with closing(Rig(tmp_path / "afar", url).configure("[bots.alice]")) as other:
            other.proxy = proxy
            yield other


def was_woken(listener):
    ready = select([listener], [], [], PATIENCE)[0]
    listener.drain()
    return bool(ready)


def sessions_with(monkeypatch, *values):
    monkeypatch.setattr(pipeline, "_SET_UP", [*pipeline._SET_UP, *(f"SET {v}" for v in values)])


def bodies(rig):
    return [message.body for message in reversed(rig.person(messages.history))]


def test_any_text_and_any_time_come_back_exactly(rig):
    def round_trip(tx, text, at):
        id = tx.insert(ALERT, key="key", at=at, text=text)
        row = tx.get(ALERT, id)
        tx.delete(ALERT, id)
        return row.text, row.at

    @settings(max_examples=60)
    @given(st.text("\0\1\2\\%'$1é😀") | st.text(), st.floats(allow_nan=False))
    @example("\1\0\1\1\2\0\0", 1798880572.1234567)
    def check(text, at):
        assert rig.system(round_trip, text, at) == (text, at)

    check()


def test_looking_for_dependents_does_not_read_the_outbox(rig):
    def entries_read(tx):
        count = "SELECT pg_stat_get_xact_tuples_returned('outbox_pkey'::regclass)"
        (before,) = tx.connection.execute(count).fetchone()
        assert tx.all(tasks.DEPENDENTS, task_id=1) == []
        return tx.connection.execute(count).fetchone()[0] - before

    rig.configure("[bots.alice]")
    rig.system(entries_read)  # the server plans it now, while the tables are empty
    for number in range(20):
        rig.person(messages.send, "alice", f"message {number}")
    assert rig.system(entries_read) == 0


def test_the_time_is_the_databases(rig, monkeypatch):
    before = rig.system(lambda tx: tx.now)
    monkeypatch.setattr("time.time", lambda: 0.0)
    assert rig.system(lambda tx: tx.now) > before


def test_an_unread_statement_that_fails_undoes_its_transaction(rig):
    def twice(tx):
        kv.Bucket("topic", int).put(tx, "key", 1)
        for _ in range(2):
            tx.append(ALERT, key="same", at=0.0, text="a private message")

    with pytest.raises(StoreError, match="duplicate key") as refusal:
        rig.system(twice)
    assert "may or may not" not in str(refusal.value)
    assert rig.system(kv.Bucket("topic", int).get, "key") is None


def test_values_that_postgresql_cannot_hold_are_named(rig):
    rig.configure("[bots.alice]")
    key = "".join(chr(0x10000 + n * 7919 % 0xF0000) for n in range(1000))
    with pytest.raises(Invalid, match="too long"):
        rig.person(messages.send, "alice", "hello", key=key)
    with pytest.raises(Invalid, match="too large"):
        rig.person(feed.page, 10**30)
    with pytest.raises(Invalid, match="Unicode"):
        rig.person(messages.send, "alice", "\ud800")
    assert rig.person(messages.send, "alice", "hello").body == "hello"


def test_a_restart_loses_nothing_and_fails_no_later_call(rig, postgres_server):
    rig.configure("[bots.alice]").person(messages.send, "alice", "before")
    postgres_server.stop(crash=True)
    postgres_server.start()
    rig.person(messages.send, "alice", "after")
    assert bodies(rig) == ["before", "after"]


def test_listeners_share_one_connection_that_comes_back(rig):
    listening = (
        "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    )
    backend = rig.configure("[bots.alice]").store.backend
    rig.store.close()
    with closing(backend.listen(Topic.WORK)) as work, closing(backend.listen(Topic.EVENT)):
        assert was_woken(work)
        eventually(lambda: sql(rig.database_url, f"SELECT count(*) {listening}") == [(1,)])
        sql(rig.database_url, f"SELECT pg_terminate_backend(pid) {listening}")
        assert was_woken(work)  # for what it may have missed
        rig.person(messages.send, "alice", "hello")
        assert was_woken(work)


def test_a_host_cut_off_in_its_turn_frees_the_lock_and_notices(rig, afar, monkeypatch):
    sessions_with(monkeypatch, "idle_in_transaction_session_timeout = '2s'")
    rig.configure("[bots.alice]")

    def cut_midway(tx):
        messages.send(tx, "alice", "lost")
        afar.proxy.cut()
        rig.person(messages.send, "alice", "meanwhile")
        monkeypatch.setattr(pipeline, "RESPONSE_TIMEOUT", 0.1)

    with pytest.raises(StoreError, match=r"not answered.*may or may not"):
        afar.person(cut_midway)
    monkeypatch.undo()
    afar.proxy.mend()
    afar.person(messages.send, "alice", "back")
    assert bodies(rig) == ["meanwhile", "back"]


def test_a_holder_that_the_server_does_not_time_out_is_evicted(rig, afar, monkeypatch):
    sessions_with(monkeypatch, "lock_timeout = 200", "idle_in_transaction_session_timeout = 0")
    monkeypatch.setattr(postgres, "_EVICT", postgres._EVICT.replace("10 seconds", "0 seconds"))
    rig.configure("[bots.alice]")

    def hang(tx):
        with pytest.raises(StoreError, match="Another writer has held"):
            rig.person(messages.send, "alice", "too soon")
        rig.person(messages.send, "alice", "after it")

    with pytest.raises(StoreError):
        afar.person(hang)
    assert bodies(rig) == ["after it"]


def test_hosts_that_start_together_make_the_tables_once(postgres_server, tmp_path):
    with postgres_server.database() as url:
        hosts = [Rig(tmp_path / name, url).configure("[bots.alice]") for name in "ab"]
        senders = [host.start("send", "alice", "hello", cwd=tmp_path) for host in hosts]
        assert sorted(sender.communicate() for sender in senders) == [("1\n", ""), ("2\n", "")]


def test_a_cursor_skips_no_event_of_writers_that_race(rig, afar):
    done, seen, cursor = threading.Event(), [], 0

    def write(host):
        for _ in range(40):
            host.system(events.emit, "changed")

    assert rig.store
    assert afar.store
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, host) for host in (rig, afar) * 2]
        while not done.is_set():
            if all(writer.done() for writer in writers):
                done.set()
            page = rig.person(feed.page, cursor, 1000)
            seen, cursor = seen + [event.id for event in page.events], page.cursor
    assert seen == list(range(1, 161))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda url: url.replace(PASSWORD, f"{PASSWORD}-wrong"),
        lambda url: f"{url}-missing",
        lambda url: f"{url}?nonsense={PASSWORD}",
        lambda url: f"{url}-missing?password={PASSWORD}",
        *(lambda url, c=c: url.replace(PASSWORD, f"{PASSWORD}{c}{PASSWORD}") for c in "@/?#% ["),
    ],
)
def test_no_message_shows_the_password(rig, spoil):
    rig.database_url = spoil(rig.database_url)
    with pytest.raises(BusError, match=r"cannot be used|not of the form") as refusal:
        rig.configure().person(messages.history)
    assert PASSWORD not in str(refusal.value)


def test_a_database_that_cannot_hold_all_text_is_refused(postgres_server, tmp_path):
    with (
        postgres_server.database("ENCODING LATIN1 LOCALE 'C' TEMPLATE template0") as url,
        pytest.raises(StoreError, match="encoded in LATIN1"),
    ):
        Rig(tmp_path, url).configure().person(messages.history)


def test_a_home_that_forgets_its_url_starts_no_second_bus(rig):
    rig.person(messages.history)
    with pytest.raises(ConfigError, match="database_url is not set"):
        open_store(Rig(rig.folder).configure().home)
    assert not rig.home.database.exists()


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "bus.store.postgres")
    with pytest.raises(ConfigError, match=r"pip install '\.\[postgres\]'"):
        engine.postgres("postgresql:///bus")


@pytest.mark.parametrize("mode", ["transaction", "statement"])
def test_a_pooler_that_shares_sessions_is_named_and_left_as_it_was(rig, postgres_server, mode):
    with postgres_server.pooled(rig.database_url, mode) as url:
        with pytest.raises(StoreError, match="behind a pooler in transaction mode"):
            open_store(Rig(rig.folder / "pooled", url).configure().home)
        assert sql(url, "SHOW enable_seqscan") == [("on",)]


def test_a_pooler_that_passed_the_check_is_named_by_its_error(rig, postgres_server):
    with postgres_server.pooled(rig.database_url, "transaction") as url:
        with closing(pipeline.Pipeline(url)), pytest.raises(psycopg.Error) as raised:
            pipeline.Pipeline(url)
        assert "behind a pooler" in engine.postgres(url).explain(raised.value)


def test_a_pooler_in_session_mode_works(rig, postgres_server):
    with (
        postgres_server.pooled(rig.database_url, "session") as url,
        closing(Rig(rig.folder / "pooled", url).configure("[bots.alice]")) as pooled,
        closing(pooled.store.backend.listen(Topic.EVENT)) as listener,
    ):
        assert was_woken(listener)  # it has begun to listen
        pooled.person(messages.send, "alice", "hello")
        assert was_woken(listener)
