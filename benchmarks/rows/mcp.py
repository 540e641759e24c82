"""`bus mcp` with a daemon, from its start to its answer to `initialize`."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import on_crossbus
from benchmarks.harness import check, medians, output, scratch, timed
from benchmarks.results import Result

CLIENT = {"name": "bench", "version": "1"}
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": CLIENT}
INITIALIZE = json.dumps({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": HELLO})
NOTHING = "Python doing nothing"


def measure():
    with scratch() as folder, on_crossbus.serving(home := on_crossbus.make_home(folder)):
        env = on_crossbus.environment(home)
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": env}

        def ours(figure=lambda server, seconds: seconds * 1000):
            started = time.perf_counter()
            with subprocess.Popen([on_crossbus.BUS, "mcp"], **options) as server:
                print(INITIALIZE, file=server.stdin, flush=True)
                answer, seconds = server.stdout.readline(), time.perf_counter() - started
                check("serverInfo" in answer, f"bus mcp answered {answer!r}")
                return figure(server, seconds)

        def nothing():
            return timed(output, [sys.executable, "-c", ""], env=env)[0] * 1000

        mine, theirs = medians(ours, nothing, rounds=21)
        yield Result("`bus mcp`, to its first answer", "ms", mine, NOTHING, theirs, at_least=1 / 5)
        if sys.platform == "linux":
            mine = ours(lambda server, _: peak(Path(f"/proc/{server.pid}/status").read_text()))
            theirs = peak(output([sys.executable, "-c", "print(open('/proc/self/status').read())"]))
            yield Result("`bus mcp`, memory", "MB", mine, NOTHING, theirs, under=20)


def peak(status):
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6
