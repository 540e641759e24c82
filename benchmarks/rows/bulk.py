"""10,000 messages to one Python worker in another process."""

import sys
from contextlib import suppress
from pathlib import Path

from benchmarks import on_crossbus
from benchmarks.harness import (
    HUEY,
    PATIENCE,
    background,
    bodies,
    calling,
    medians,
    peer,
    run_in,
)
from benchmarks.results import Result

WORK = "10,000 messages by `send_many` to a `bus.work` bot"
TEXTS = bodies(10_000)
ANSWERS = [text.upper() for text in TEXTS]


def measure():
    mine, theirs = medians(
        lambda: run_in(sys.executable, ours), lambda: run_in(peer(HUEY), huey), rounds=3
    )
    yield Result(WORK, "/s", mine, "huey, one enqueue at a time", theirs, at_least=5)


def ours():
    home = on_crossbus.make_home(Path.cwd())
    with (
        background(calling(work, str(home)), ready="ready"),
        on_crossbus.connect(home, "alice") as bus,
    ):
        bus.ask("bob", "warm", timeout=PATIENCE)
        return on_crossbus.answer_rate(bus, "bob", TEXTS, ANSWERS)


def work(home):
    with suppress(KeyboardInterrupt), on_crossbus.connect(Path(home), "bob") as bus:
        print("ready", flush=True)
        bus.work(lambda job: job.body.upper())


def huey():
    from benchmarks.on_huey import answer_rate, consuming, polling, upper

    with consuming(*polling(0.01)):
        return answer_rate(upper, TEXTS, ANSWERS)
