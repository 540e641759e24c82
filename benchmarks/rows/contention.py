"""Eight processes sending at once: the longest that any one send waits."""

import json
import multiprocessing
import sys
from pathlib import Path

from benchmarks import on_crossbus
from benchmarks.harness import HUEY, PATIENCE, bodies, check, medians, peer, run_in, timed
from benchmarks.results import Result

WORK = "8 processes sending at once, longest wait (no errors)"
SENDERS = 8
TEXTS = bodies(300)
TOTAL = SENDERS * (len(TEXTS) + 1)


def measure():
    mine, theirs = medians(
        lambda: run_in(sys.executable, ours), lambda: run_in(peer(HUEY), huey), rounds=3
    )
    yield Result(WORK, "ms", mine, "huey", theirs, at_least=5)


def ours():
    home = on_crossbus.make_home(Path.cwd())
    longest = together(our_sender)
    _, status = on_crossbus.command(home, "status", "--json")
    check(json.loads(status)["messages"]["pending"] == TOTAL, "Crossbus lost messages")
    return longest


def our_sender(barrier):
    with on_crossbus.connect(Path.cwd() / "bus", "alice") as bus:
        return longest_send(lambda text: bus.send("bob", text), barrier)


def huey():
    from benchmarks.on_huey import huey

    longest = together(huey_sender)
    check(huey.pending_count() == TOTAL, "huey lost tasks")
    return longest


def huey_sender(barrier):
    from benchmarks.on_huey import upper

    return longest_send(upper, barrier)


def together(sender):
    """The longest wait of all, in milliseconds. An error in any sender fails the row."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(SENDERS) as pool:
        barrier = manager.Barrier(SENDERS)
        return 1000 * max(pool.map(sender, [barrier] * SENDERS, chunksize=1))


def longest_send(send, barrier):
    send("warm")
    barrier.wait(PATIENCE)
    longest = max(timed(send, text)[0] for text in TEXTS)
    barrier.wait(PATIENCE)  # A process that is shutting down would take the others' CPU.
    return longest
