"""10,000 messages to one Python worker in another process, on PostgreSQL."""

import sys
from pathlib import Path

from benchmarks import on_crossbus
from benchmarks.harness import (
    PATIENCE,
    PROCRASTINATE,
    background,
    calling,
    medians,
    peer,
    run_in,
)
from benchmarks.results import Result
from benchmarks.rows.bulk import ANSWERS, TEXTS, work

WORK = "PostgreSQL: 10,000 messages by `send_many` to a `bus.work` bot"


def measure():
    from tests.fakes.postgres import Server

    def side(python, function):
        with server.database() as url:
            return run_in(python, function, url)

    # /tmp is often memory, and the server's own user cannot enter a private home.
    with Server(parent="/var/tmp") as server:
        mine, theirs = medians(
            lambda: side(sys.executable, ours),
            lambda: side(peer(PROCRASTINATE, "psycopg[binary]"), procrastinate),
            rounds=3,
        )
    yield Result(WORK, "/s", mine, "procrastinate, one batch, 10 at once", theirs, at_least=3)


def ours(url):
    home = on_crossbus.make_home(Path.cwd())
    settings = home / "bus.toml"
    settings.write_text(f'database_url = "{url}"\n{settings.read_text()}')
    with (
        background(calling(work, str(home)), ready="ready"),
        on_crossbus.connect(home, "alice") as bus,
    ):
        bus.ask("bob", "warm", timeout=PATIENCE)
        return on_crossbus.answer_rate(bus, "bob", TEXTS, ANSWERS)


def procrastinate(url):
    from benchmarks.on_procrastinate import answer_rate

    return answer_rate(url, TEXTS)
