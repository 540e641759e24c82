"""A 100 MB file, sent to a bot and attached to its answer, and then deleted."""

import filecmp
import os
import re
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import sleep

from benchmarks import on_crossbus
from benchmarks.harness import check, output, run_in, timed
from benchmarks.results import Result

SETTINGS = """
[bots.mirror]
command = ["sh", "-c", 'mv "$BUS_FILES"/* "$BUS_OUT"']

[bots.renamer]  # so that its answer's file is stored as a new one
command = ["sh", "-c", 'mv "$BUS_FILES"/* "$BUS_OUT/new"']

[maintenance]
keep_finished = 0
"""


def measure():
    rounds = [run_in(sys.executable, one_round) for _ in range(3)]
    figures = map(statistics.median, zip(*rounds, strict=True))
    ours, new, copies, grown, sending, deleting, idle = figures
    peer = "`cp` and `sync`, twice"
    yield Result("A 100 MB file, there and back", "ms", ours, peer, copies, at_least=1 / 5)
    yield Result("The same, with a new file in the answer", "ms", new, peer, copies)
    yield Result("The daemon's growth meanwhile", "MB", grown, "nothing", 0, under=50)
    yield Result("The longest other send meanwhile", "ms", sending, "idle", idle, under=100)
    yield Result("The same, while it is deleted", "ms", deleting, "idle", idle, under=100)


def one_round():
    Path("file").write_bytes(os.urandom(10**8))
    os.sync()
    copies, _ = timed(output, ["sh", "-c", "cp file a && sync a && cp a b && sync b"])
    home = on_crossbus.make_home(Path.cwd(), SETTINGS)
    with on_crossbus.serving(home) as daemon, on_crossbus.connect(home, "alice") as bus:

        def beside_sends(*words):
            """A command's milliseconds, and those of the slowest send while it ran."""
            with ThreadPoolExecutor() as pool:
                command, waits = pool.submit(on_crossbus.command, home, *words), []
                while not command.done():
                    waits.append(timed(bus.send, "bob", "Hello")[0])
                    sleep(0.02)
            return command.result()[0], max(waits) * 1000

        _, idle = beside_sends("ask", "echo", "Warm")
        before = memory(daemon.pid, "VmRSS")
        there_and_back = "Back", "--file", "file", "--save", "back"
        ours, _ = on_crossbus.command(home, "ask", "mirror", *there_and_back)
        new, _ = on_crossbus.command(home, "ask", "renamer", *there_and_back)
        _, sending = beside_sends("ask", "renamer", *there_and_back, "--overwrite")
        grown = memory(daemon.pid, "VmHWM") - before
        for name in ("back/file", "back/new"):
            check(filecmp.cmp("file", name, shallow=False), f"{name} came back changed")
        _, deleting = beside_sends("clean")
    return ours, new, copies * 1000, grown, sending, deleting, idle


def memory(pid, figure):
    return int(re.search(rf"{figure}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1000
