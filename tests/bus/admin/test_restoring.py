import shutil
from contextlib import closing

import pytest

from bus import Bus
from bus.admin import maintenance, restoring
from bus.app import open_store
from bus.base.locks import locked
from bus.board import questions
from bus.core import hosts, tokens
from bus.errors import NotFound, Refused, Stale, StoreError
from bus.queue import waiting
from bus.store import sqlite
from bus.store.engine import postgres
from bus.store.models import metadata
from bus.store.transfer import copy, opened, opened_backup
from bus.work import leases, messages
from tests import released
from tests.fakes.postgres import sql
from tests.rig import Rig

BOTS = "[bots.alice]\n[bots.bob]\n"


@pytest.fixture
def backup(rig):
    """Of a bus with one message, "kept"."""
    rig.configure(BOTS).person(messages.send, "alice", "kept")
    return back_up(rig)


def back_up(rig, name="backup.db"):
    maintenance.backup(rig.store, file := rig.folder / name)
    return file


def restore(rig, file):
    return restoring.restore(rig.home, file, open_store, lambda home: None)


def swap(rig, file):
    """By hand, as the first release's manual says to."""
    for old in rig.home.path.glob("bus.db*"):
        old.unlink()
    shutil.copy(file, rig.home.database)


@pytest.fixture(params=["command", "hand"])
def put_back(request, database_url):
    def into_the_server_by_hand(rig, file):
        sql(rig.database_url, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        sql(
            rig.database_url,
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid()",
        )
        with opened_backup(file) as old, opened(postgres(rig.database_url)) as new, new.writing():
            copy(old, new, metadata)  # as pg_restore would

    by_hand = into_the_server_by_hand if database_url else swap
    return restore if request.param == "command" else by_hand


def bodies(rig):
    return [message.body for message in reversed(rig.person(messages.history))]


def last_ids(rig):
    return rig.system(lambda tx: tx.backend.last_ids(tx.connection))


def test_no_id_is_given_twice_and_a_lost_run_answers_nothing(rig, backup, put_back):
    lost = rig.person(messages.send_many, [messages.Draft("bob", "lost")] * 1500)[0]
    job = rig.agent("bob").block(leases.claim)
    rig.agent("bob")(questions.question, "Why?")
    given = last_ids(rig)
    put_back(rig, backup)
    assert all(last >= given[table] for table, last in last_ids(rig).items())
    new = rig.person(messages.send, "bob", "new")
    assert bodies(rig) == ["kept", "new"]
    with pytest.raises(NotFound):
        rig.person.block(waiting.wait, lost.id, 0)
    with pytest.raises(Stale):
        rig.agent("bob", run=job.run)(messages.reply, new.id, "the answer to the lost one")


def test_a_revoked_token_stays_revoked(rig, backup, put_back):
    alice, bob = (rig.person(tokens.issue_token, name).token for name in ("alice", "bob"))
    ann, rob = (rig.person(tokens.issue_token, person=x, read_only=True) for x in ("ann", "rob"))
    file = back_up(rig, "with tokens.db")
    rig.person(tokens.revoke_token, "bob")
    rig.person(tokens.revoke_token, "rob")
    put_back(rig, file)
    assert rig.system(tokens.bearer, alice)
    assert not rig.system(tokens.bearer, bob)
    assert rig.system(tokens.bearer, ann.token).read_only
    assert not rig.system(tokens.bearer, rob.token)
    assert not rig.system(tokens.teammate, rob.id)  # and so no browser's session


def test_a_bus_that_stays_open_writes_to_the_restored_database(rig, backup, put_back):
    with Bus.open() as bus:
        lost = bus.send("bob", "lost")
        put_back(rig, backup)
        assert bus.send("bob", "new").id > lost.id
        assert [one["body"] for one in rig.json("history")] == ["new", "kept"]
    assert bodies(rig) == ["kept", "new"]


def test_the_replaced_database_is_kept_and_can_be_put_back(rig, backup):
    rig.person(messages.send, "bob", "since")
    token = rig.person(tokens.issue_token, "bob").token
    replaced = restore(rig, backup).replaced
    assert bodies(rig) == ["kept"]
    assert rig.system(tokens.bearer, token)
    restore(rig, replaced)
    assert bodies(rig) == ["kept", "since"]


def test_a_run_that_was_live_in_the_backup_is_refused_and_its_message_runs_again(rig, backup):
    job = rig.agent("alice").block(leases.claim)
    restore(rig, back_up(rig, "live.db"))
    with pytest.raises(Stale):
        rig.agent("alice")(messages.reply, 1, "late", job.run)
    again = rig.agent("alice").block(leases.claim)
    assert (again.id, again.attempt) == (1, 1)


def test_a_backup_of_the_first_release_restores(old):
    old.person(messages.send, "alice", "since")
    (backup,) = old.home.backups.iterdir()
    restore(old, backup)
    assert len(bodies(old)) == 6
    assert old.system(tokens.bearer, released.TOKEN)
    assert old.person(messages.send, "alice", "new").id > 8


def test_a_new_home_skips_ids_that_it_cannot_know_of(rig, backup, tmp_path):
    lost = rig.person(messages.send_many, [messages.Draft("bob", "lost")] * 1500)[-1]
    with closing(Rig(tmp_path / "new").configure(BOTS)) as new:
        restore(new, backup)
        assert new.person(messages.send, "bob", "new").id > lost.id


@pytest.mark.parametrize("content", [b"", b"not a database, whatever its name" * 99, None])
def test_a_bad_backup_changes_nothing(rig, backup, content):
    backup.write_bytes(backup.read_bytes()[:-4096] if content is None else content)
    with pytest.raises(StoreError, match=r"backup\.db is (empty|damaged)"):
        restoring.restore(
            rig.home, backup, open_store, lambda home: pytest.fail("Workers were ended.")
        )
    assert bodies(rig) == ["kept"]


def test_a_restore_that_fails_midway_changes_nothing(rig, backup):
    rig.person(messages.send, "bob", "since")
    with pytest.raises(ZeroDivisionError):
        restoring.restore(rig.home, backup, open_store, lambda home: 1 / 0)
    assert bodies(rig) == ["kept", "since"]
    assert not any(rig.home.backups.iterdir())


def test_the_daemon_has_to_be_stopped(rig, backup):
    with locked(rig.home.daemon_lock, 1), pytest.raises(Refused, match="daemon is running"):
        restore(rig, backup)


@pytest.mark.postgres_only
def test_other_hosts_are_stopped_first_and_their_revocations_hold(rig, backup, tmp_path):
    token = rig.person(tokens.issue_token, "bob").token
    file = back_up(rig, "with a token.db")
    with closing(Rig(tmp_path / "afar", rig.database_url).configure(BOTS)) as afar:
        afar.person(tokens.revoke_token, "bob")
        afar.system(hosts.register)
        with pytest.raises(Refused, match=afar.home.host):
            restore(rig, file)
        afar.system(hosts.unregister)
    restore(rig, file)
    assert not rig.system(tokens.bearer, token)


@pytest.mark.sqlite_only
def test_a_damaged_database_is_set_aside(rig, backup):
    token = rig.person(tokens.issue_token, "bob").token
    file = back_up(rig, "with a token.db")
    lost = rig.person(messages.send, "bob", "lost")
    rig.store.close()
    rig.home.database.write_bytes(junk := b"not a database " * 500)
    assert restore(rig, file).replaced.read_bytes() == junk
    assert rig.person(messages.send, "bob", "new").id > lost.id
    assert rig.system(tokens.bearer, token)


@pytest.mark.sqlite_only
def test_an_open_bus_fails_while_there_is_no_database(rig, backup):
    for file in rig.home.path.glob("bus.db*"):
        file.unlink()
    with pytest.raises(StoreError, match="has been deleted"):
        rig.person(messages.send, "bob", "nowhere")
    assert not rig.home.database.exists()


@pytest.mark.sqlite_only
def test_a_plain_copy_of_the_file_gives_no_id_twice_either(rig, backup):
    rig.store.close()
    shutil.copy(rig.home.database, backup)
    lost = rig.person(messages.send, "bob", "lost")
    rig.store.close()
    shutil.copy(backup, rig.home.database)
    assert rig.person(messages.send, "bob", "new").id > lost.id


@pytest.mark.sqlite_only
def test_a_swap_in_a_home_that_only_the_first_release_has_used(old):
    with (
        closing(sqlite.driver.connect(old.home.database)) as database,
        closing(sqlite.driver.connect(file := old.folder / "backup.db")) as target,
    ):
        database.backup(target)
    swap(old, file)
    assert old.person(messages.send, "alice", "new").id > 100_000


def test_the_folders_of_lost_tasks_and_runs_are_not_adopted(old):
    (old.home.path / "worktrees/t200000").mkdir(parents=True)
    (old.home.runs / "300000-abcdef").mkdir()
    ids = last_ids(old)
    assert ids["task"] >= 200_000
    assert ids["run"] >= 300_000
