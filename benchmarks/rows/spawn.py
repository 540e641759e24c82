"""1,500 `cat` tasks, a process for each, four at a time."""

import sys
from pathlib import Path

from benchmarks import on_crossbus
from benchmarks.harness import HUEY, PATIENCE, bodies, medians, peer, run_in
from benchmarks.results import Result

SLOTS = 4
TEXTS = bodies(1500)


def measure():
    mine, threads, processes = medians(
        lambda: run_in(sys.executable, ours),
        lambda: run_in(peer(HUEY), huey, "thread"),
        lambda: run_in(peer(HUEY), huey, "process"),
        rounds=3,
    )
    best, kind = max((threads, "threads"), (processes, "processes"))
    yield Result("1,500 `cat` tasks on 4 slots", "/s", mine, f"huey on {kind}", best, at_least=1)


def ours():
    home = on_crossbus.make_home(Path.cwd(), slots=SLOTS)
    with on_crossbus.serving(home), on_crossbus.connect(home, "alice") as bus:
        bus.ask("echo", "warm", timeout=PATIENCE)
        return on_crossbus.answer_rate(bus, "echo", TEXTS, TEXTS)


def huey(kind):
    from benchmarks.on_huey import answer_rate, cat, consuming, polling

    with consuming("--workers", str(SLOTS), "--worker-type", kind, *polling(0.01)):
        return answer_rate(cat, TEXTS, TEXTS)
