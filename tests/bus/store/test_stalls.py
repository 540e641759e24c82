import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from adapters.client import Client
from bus.admin.status import status
from bus.base import processes
from bus.base.actor import PERSON
from bus.base.locks import is_held
from bus.base.status_text import render
from bus.core import hosts
from bus.errors import StoreError, Unreachable
from bus.store import holders, postgres, sqlite
from bus.store.models import BOT
from bus.store.postgres import pipeline
from bus.work import messages
from tests.rig import PATIENCE, eventually

IN_A_TURN = """
from bus.base.actor import SYSTEM
from bus.base.home import Home
from bus.store.engine import Store
Store(Home()).transact(SYSTEM, lambda tx: input("holding\\n"), writes=True)
"""
ANOTHER_PROGRAM = """
import sqlite3
connection = sqlite3.connect("home/bus.db")
connection.execute("BEGIN IMMEDIATE")
input("holding\\n")
"""


@pytest.fixture
def rig(rig):
    assert rig.configure('[bots.echo]\ncommand = ["cat"]').store
    return rig


@contextmanager
def holding(code=IN_A_TURN):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as holder:
        try:
            holder.stdout.readline()
            yield holder
        finally:
            holder.kill()


def suspend(process):
    process.send_signal(signal.SIGSTOP)
    eventually(lambda: processes.is_suspended(process.pid))


def failures(rig):
    return " ".join(check.detail for check in rig.person(status).checks if not check.ok)


def test_status_names_a_suspended_writer_and_its_remedy_works(rig):
    rig.serve()
    with holding() as holder:
        suspend(holder)
        assert f"kill -CONT {holder.pid}" in rig.run("status", status=1).stdout
        os.kill(holder.pid, signal.SIGCONT)
        holder.communicate(b"\n")
    rig.run("status")


def test_a_daemon_that_a_writer_keeps_from_reporting_is_not_taken_for_dead(rig):
    rig.person(messages.send, "echo", "later", at="1s")
    rig.serve()
    with holding() as holder:
        suspend(holder)
        rig.skip_ahead(60)
        client = Client(PERSON, rig.home)
        client._store = rig.store
        text = render(client.local("status", {}))
    assert "blocked" in text
    assert "bus serve" not in text


def test_a_failed_send_names_the_writer(rig, monkeypatch):
    monkeypatch.setattr(sqlite, "WRITE_TIMEOUT", 0.05)
    monkeypatch.setattr(pipeline, "_SET_UP", [*pipeline._SET_UP, "SET lock_timeout = 50"])
    rig.store.close()
    with holding() as holder:
        suspend(holder)
        with pytest.raises(StoreError, match=f"(Process|pid) {holder.pid} "):
            rig.person(messages.send, "echo", "hello")


def test_a_writer_that_hangs_is_named_too(rig, monkeypatch):
    monkeypatch.setattr(holders, "STALL_SECONDS", 0)
    with holding() as holder:
        assert f"kill -KILL {holder.pid}" in failures(rig)
    eventually(lambda: not failures(rig))


@pytest.mark.postgres_only
def test_a_writer_on_another_host_is_named(rig, monkeypatch):
    monkeypatch.setattr(holders, "STALL_SECONDS", 0)
    monkeypatch.setattr(postgres, "local_pid", lambda name: None)
    with holding() as holder:
        assert f"pid {holder.pid} on {os.uname().nodename[:20]}" in failures(rig)


def use_journal(rig, mode):
    rig.store.close()
    with rig.store.connection() as connection:
        connection.execute(f"PRAGMA journal_mode = {mode}").fetchall()


@pytest.mark.sqlite_only
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists its locks")
@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
def test_another_programs_open_transaction_is_named(rig, monkeypatch, journal):
    monkeypatch.setattr(holders, "STALL_SECONDS", 0)
    use_journal(rig, journal)
    with holding(ANOTHER_PROGRAM) as holder:
        assert f"Process {holder.pid} " in failures(rig)


@pytest.mark.sqlite_only
def test_a_writer_that_waits_for_status_to_finish_reading_is_not_blamed(rig, monkeypatch):
    def look(tx):
        tx.get(BOT, "echo")
        sender = rig.start("send", "echo", "hello")
        eventually(lambda: is_held(rig.home.path / "write.lock"))
        return sender, hosts.stalled_writer(tx)

    monkeypatch.setattr(holders, "STALL_SECONDS", 20)
    use_journal(rig, "DELETE")
    sender, blamed = rig.store.transact(PERSON, look, writes=False)
    assert (blamed, sender.wait(PATIENCE)) == (None, 0)


def test_a_suspended_daemon_is_named_and_not_waited_for(rig):
    daemon = rig.serve()
    suspend(daemon)
    shown = rig.run("status", status=1).stdout
    assert f"kill -CONT {daemon.pid}" in shown
    assert "bus serve" not in shown
    if sys.platform == "linux":
        with pytest.raises(Unreachable, match="suspended"):
            Client(PERSON, rig.home).remote("status", {}, 60)
    daemon.send_signal(signal.SIGCONT)
    assert rig.run("ask", "echo", "hello").stdout == "hello\n"


@pytest.mark.sqlite_only
def test_status_does_not_ask_the_kernel_for_a_holder_when_there_is_none(rig, monkeypatch):
    monkeypatch.delattr(holders, "find")
    assert rig.person(status).healthy
