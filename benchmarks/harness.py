"""Runs each side of a row in a fresh process and folder, taking turns with the other."""

import functools
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[1]
TOOLS = Path(os.environ.get("CROSSBUS_TOOLS") or Path.home() / ".cache/crossbus/tools")
HUEY = "huey==3.6.*"
HERMES = "hermes-agent==0.19.0"
PROCRASTINATE = "procrastinate==3.*"
PATIENCE = 120  # seconds for anything to finish

CALL = """
import importlib, json, sys
module, name, arguments = sys.argv[1:]
print(json.dumps(getattr(importlib.import_module(module), name)(*json.loads(arguments))))
"""

peer_versions = []


@functools.cache
def peer(requirement, *companions):
    """The Python of the peer's own environment, which is made on first use."""
    name = requirement.partition("==")[0]
    python = TOOLS / "peers" / name / "bin/python"
    if not python.exists():
        print(f"installing {requirement}", file=sys.stderr)
        venv.create(python.parents[1], symlinks=True, with_pip=True)
    output(
        [python, "-m", "pip", "install", "--disable-pip-version-check", requirement, *companions]
    )
    report = f"from importlib.metadata import version; print(version({name!r}))"
    peer_versions.append(f"{name} {output([python, '-c', report]).strip()}")
    return python


@contextmanager
def scratch():
    """An empty folder on a real disk: in /tmp, which is often memory, a commit costs nothing."""
    TOOLS.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="bench-", dir=TOOLS) as folder:
        yield Path(folder).resolve()


def isolated(folder, **variables):
    """An environment that shows a program none of the user's settings, data or keys."""
    return {"PATH": os.environ["PATH"], "HOME": str(folder), "LANG": "C.UTF-8", **variables}


def calling(function, *arguments, python=sys.executable):
    """The command that calls a row's function and prints what it returns, as JSON."""
    return [python, "-c", CALL, function.__module__, function.__name__, json.dumps(arguments)]


def run_in(python, function, *arguments, under=()):
    """What `function` returns under `python`, with a scratch folder as its cwd and HOME.

    `under` is a command to run that Python with.
    """
    with scratch() as folder:
        command = [*under, *calling(function, *arguments, python=python)]
        env = isolated(folder, PYTHONPATH=str(ROOT))
        return json.loads(output(command, cwd=folder, env=env).splitlines()[-1])


def medians(*sides, rounds):
    """Each side's median. The order flips every round, so that drift favours neither."""
    figures = [[] for _ in sides]
    turns = list(zip(sides, figures, strict=True))
    for _ in range(rounds):
        for side, its_figures in turns:
            its_figures.append(side())
        turns.reverse()
    return [statistics.median(its_figures) for its_figures in figures]


def output(command, **options):
    # No timeout: with one, subprocess polls for the exit and so adds to what is being timed.
    done = subprocess.run(command, capture_output=True, text=True, **options)
    check(done.returncode == 0, f"{command} exited {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


@contextmanager
def background(command, *, ready, **options):
    """A running process, once it has written `ready`. It is interrupted on the way out."""
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log, **options) as process,
    ):
        try:
            said = Path(log.name).read_text
            wait_until(lambda: ready in said() or process.poll() is not None)
            check(process.poll() is None, f"{command} did not start:\n{said()}")
            yield process
            check(process.poll() is None, f"{command} died:\n{said()[-4000:]}")
            process.send_signal(signal.SIGINT)
            process.wait(PATIENCE)
        finally:
            process.kill()


def wait_until(condition, every=0.005):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        check(time.monotonic() < deadline, f"still waiting after {PATIENCE} s")
        time.sleep(every)
    return value


def timed(function, *arguments, **options):
    """The seconds that a call took, and what it returned."""
    started = time.perf_counter()
    value = function(*arguments, **options)
    return time.perf_counter() - started, value


def check(condition, complaint):
    if not condition:
        raise RuntimeError(complaint)


def bodies(count):
    return [f"Please look at item {number} and say what you find." for number in range(count)]
