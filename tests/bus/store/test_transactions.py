from contextlib import closing, suppress

import pytest

from bus.base.actor import SYSTEM
from bus.errors import StoreError
from bus.store import kv
from bus.store.engine import Store
from bus.store.models import MEMO, TOKEN
from bus.work import messages


def write(rig, work):
    return rig.store.transact(SYSTEM, work, writes=True)


def add_token(tx, digest):
    return tx.insert(TOKEN, bot="bob", digest=digest, created_at=0)


def tokens(rig):
    return {row.digest: row.id for row in write(rig, lambda tx: tx.all(TOKEN.select()))}


@pytest.mark.parametrize("fault", ["python", "sql", "both"])
def test_a_savepoint_undoes_only_its_own_block(rig, fault):
    def fail(tx):
        tx.cache["learnt"] = add_token(tx, "undone")
        if fault != "python":
            add_token(tx, "before")
        tx.append(MEMO, topic="t", key="k", task_id=None, at=0, value="1")
        if fault != "sql":
            raise KeyError

    def work(tx):
        ids = {"before": add_token(tx, "before")}
        with pytest.raises((KeyError, *tx.backend.errors)), tx.savepoint():
            fail(tx)
        assert "learnt" not in tx.cache
        with tx.savepoint():
            ids["after"] = add_token(tx, "after")
            kv.Bucket("t", int).put(tx, "k", 2)
        return ids

    assert write(rig, work) == tokens(rig)
    assert write(rig, lambda tx: kv.Bucket("t", int).get(tx, "k")) == 2


def test_a_transaction_that_was_lost_inside_a_savepoint_commits_nothing(rig):
    def work(tx):
        add_token(tx, "before")
        with suppress(Exception), tx.savepoint():
            lose = "SELECT pg_terminate_backend(pg_backend_pid())"
            tx.connection.execute(lose if tx.backend.shared else "ROLLBACK")
            raise KeyError
        add_token(tx, "after")

    with pytest.raises(StoreError):
        write(rig, work)
    assert not tokens(rig)


def test_requiring_a_missing_row_names_it(rig):
    with pytest.raises(LookupError, match="token 7 does not exist"):
        write(rig, lambda tx: tx.require(TOKEN, 7))


def test_settings_outlast_the_moment_when_a_save_leaves_no_text(rig):
    config = rig.configure("[bots.bob]").home.config
    with closing(Store(rig.home, follow=True)) as store:
        for interrupt in (lambda: config.write_text(""), config.unlink):
            interrupt()
            store.transact(SYSTEM, lambda tx: messages.send(tx, "bob", "hi"), writes=True)
        rig.configure("[bots.alice]")
        assert store.transact(SYSTEM, lambda tx: [*tx.settings.bots], writes=False) == ["alice"]
