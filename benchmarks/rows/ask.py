"""Ask a `cat` bot on an idle bus, and wait for the answer."""

import random
import statistics
import sys
import time
from pathlib import Path

from benchmarks import on_crossbus
from benchmarks.harness import (
    HUEY,
    PATIENCE,
    bodies,
    check,
    medians,
    peer,
    run_in,
    timed,
    wait_until,
)
from benchmarks.results import Result

WORK = "Ask a `cat` bot, to the answer"


def measure():
    mine, default, eager = medians(
        lambda: run_in(sys.executable, ours),
        lambda: run_in(peer(HUEY), huey_by_default),
        lambda: run_in(peer(HUEY), huey_polling_fast),
        rounds=3,
    )
    yield Result(WORK, "ms", mine, "huey's defaults", default, at_least=30)
    yield Result(WORK, "ms", mine, "huey polling every 1 ms", eager, at_least=1)


def ours():
    home = on_crossbus.make_home(Path.cwd())
    with on_crossbus.serving(home), on_crossbus.connect(home, "alice") as bus:
        bus.ask("echo", "warm", timeout=PATIENCE)
        return latency(lambda text: bus.ask("echo", text, timeout=PATIENCE))


def huey_by_default():
    from benchmarks.on_huey import cat, consuming

    with consuming():
        return latency(lambda text: cat(text).get(blocking=True, timeout=PATIENCE))


def huey_polling_fast():
    from benchmarks.on_huey import cat, consuming, polling

    with consuming(*polling(0.001)):
        return latency(lambda text: wait_until(cat(text).get, every=0.001))


def latency(ask):
    pauses, times = random.Random(0), []
    for text in bodies(21):
        time.sleep(pauses.uniform(0.02, 0.12))  # idle, and out of step with any poll
        seconds, answer = timed(ask, text)
        check(answer == text, f"the answer to {text!r} was {answer!r}")
        times.append(seconds * 1000)
    return statistics.median(times)
