"""A scheduled backup of a large bus, and sends through the daemon while it is made."""

import os
import sys
import time
from statistics import median

from benchmarks import on_crossbus
from benchmarks.harness import check, run_in, timed
from benchmarks.results import Result
from benchmarks.rows import scale

PAUSE = 0.02
COPIED = "task", "outbox", "run", "event"


def measure():
    from tests.fakes.postgres import Server

    yield from results("SQLite", 10, "")
    with Server(parent="/var/tmp") as server, server.database() as url:
        yield from results("PostgreSQL", 7, url)


def results(store, doublings, url):
    seconds, before, during = run_in(sys.executable, ours, doublings, url)
    work = f"{store}: send during a {seconds:.0f} s backup of {scale.SMALL << doublings:,}"
    for name, figure in (("median", median), ("longest", max)):
        yield Result(f"{work}, {name}", "ms", figure(during), "With no backup", figure(before))


def ours(doublings, url):
    from adapters.client import Client
    from bus.base.actor import PERSON
    from bus.core.caller import Caller

    database = {"BUS_DATABASE_URL": url} if url else {}
    os.environ.update(database)
    store = scale.filled("large").store
    Caller(store)(scale.multiply, doublings)
    Caller(store)(lambda tx: tx.backend.skip_ids(tx.connection, dict.fromkeys(COPIED, 10**7)))
    home, client = store.home, Client(PERSON, store.home)

    def send():
        time.sleep(PAUSE)
        return timed(client.remote, "send", {"to": "alice", "body": "hi"}, 60)[0] * 1000

    with on_crossbus.serving(home.path, **database):
        while not url and "integrity" not in str(client.remote("status", {}, 60)["checks"]):
            time.sleep(1)  # a new daemon reads the whole database
        before, during = [send() for _ in range(500)], []
        with home.config.open("a") as file:
            file.write('[backups]\ncron = "@yearly"\n')
        on_crossbus.command(home.path, "reload", **database)
        started = time.monotonic()
        while not any(home.backups.glob("scheduled-*")):
            during.append(send())
            check(time.monotonic() - started < 900, "no backup was made")
        return time.monotonic() - started, before, during
