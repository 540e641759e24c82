"""What the daemon costs once it has answered some messages and has nothing left to do."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import on_crossbus
from benchmarks.harness import HUEY, bodies, peer, run_in
from benchmarks.results import Result

SECONDS = 20
TEXTS = bodies(100)


def measure():
    if sys.platform != "linux":
        print("skipped: it reads /proc", file=sys.stderr)
        return
    with ThreadPoolExecutor() as pool:  # All are asleep, so they can share the wait.
        pythons = sys.executable, sys.executable, peer(HUEY)
        mine, with_sdk, theirs = pool.map(run_in, pythons, [ours, ours_with_an_agent, huey])
    yield Result(
        "Idle daemon and keeper, CPU", "%", mine[0], "huey's defaults", theirs[0], under=0.5
    )
    yield Result(
        "Idle daemon and keeper, memory", "MB", mine[1], "huey's defaults", theirs[1], under=110
    )
    yield Result(
        "The same, with an agent bot", "MB", with_sdk[1], "huey's defaults", theirs[1], under=110
    )


def ours_with_an_agent():
    """The agent is never run, but the daemon loads the MCP SDK for it."""
    return ours('[bots.coder]\nagent = "claude"\n')


def ours(more=""):
    home = on_crossbus.make_home(Path.cwd(), more)
    with on_crossbus.serving(home) as daemon:
        with on_crossbus.connect(home, "alice") as bus:
            on_crossbus.answer_rate(bus, "echo", TEXTS, TEXTS)
        return footprint(daemon.pid, *children(daemon.pid))


def huey():
    from benchmarks.on_huey import answer_rate, cat, consuming

    with consuming() as consumer:
        answer_rate(cat, TEXTS, TEXTS)
        return footprint(consumer.pid)


def children(pid):
    return subprocess.check_output(["pgrep", "-P", str(pid)], text=True).split()


def footprint(*pids):
    """Percent of one core, and resident megabytes."""
    time.sleep(1)
    before, _ = map(sum, zip(*map(usage, pids), strict=True))
    time.sleep(SECONDS)
    after, megabytes = map(sum, zip(*map(usage, pids), strict=True))
    return 100 * (after - before) / SECONDS, megabytes


def usage(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    ticks, pages = sum(map(int, fields[11:15])), int(fields[21])  # utime to cstime, and rss
    return ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE") / 1e6
