"""Passing a hook's event to the bus, and the bus's news back."""

import json
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from adapters.client import READ_PATIENCE, Client, Unreachable
from adapters.hooks import dialects, traces
from adapters.hooks.dialects import Heard
from bus import errors
from bus.base import processes, session_files
from bus.base.actor import Actor, bot_name
from bus.base.git import current_branch, project_root
from bus.base.home import Home

LONGEST_ERRAND = 60  # seconds that a report may take after its hook has given up on it
_GO_BETWEENS = {"sh", "bash", "dash", "zsh", "ksh", "fish", "nu", "env", "timeout", "uv", "uvx"}


def relay(host: str, heard: Heard, show: Callable[[str], None]) -> None:
    """`show` gives the program its output."""
    home = Home()
    if os.environ.get("BUS_URL"):
        home.make()
    elif not home.path.is_dir():
        home.require()
    # bb already mirrors the thread that its agent runs in.
    source, id = ("bb", bb) if (bb := os.environ.get("BB_THREAD_ID")) else (host, heard.session)
    before = session_files.load(home, id)
    if heard.event == "resumed" and not (before and before.event in ("waiting", "failed")):
        return  # it comes after every tool, and is seldom news
    told = before.told if before else None
    program = _program()
    trace = traces.locate(host, heard.session, program.pid, heard.transcript)
    session = session_files.record(home, id, source, program, heard.event, told=told, trace=trace)

    folder = Path(heard.folder).resolve()
    bus = Client(_actor(source, id, folder))
    details = {"text": heard.text, "branch": current_branch(folder)}
    news = _call(bus, session.report | details)
    if news["text"]:
        show(dialects.injection(host, heard, news["text"]))
    if heard.event == "ended":
        session_files.delete(home, session)
    elif news["told"] != told:
        session_files.update(home, session, told=news["told"])
    for other in (
        session_files.load_all(home) if bus.url else ()
    ):  # a daemon afar cannot see them die
        if other.is_over:
            _call(bus, other.farewell)
            session_files.delete(home, other)


def _program() -> processes.ProcessInfo:
    """The process that ran the hook. In a container there may be only shells, up to the first."""
    for process in processes.ancestors():
        if process.name not in _GO_BETWEENS:
            break
    return process


def _actor(host: str, id: str, folder: Path) -> Actor:
    name = os.environ.get("BUS_BOT") or os.environ.get("CROSSBOT_BOT_NAME")
    actor = Actor(bot_name(name or host), thread=id, guessed=not name)
    return actor._replace(project=project_root(folder), folder=str(folder))


def _call(bus: Client, report: dict[str, Any]) -> Any:
    try:
        return bus.remote("session_event", report, READ_PATIENCE)
    except Unreachable:
        if bus.url:
            raise
    # With no daemon it takes most of the hook's time, so a child does it, and finishes regardless.
    reading, writing = os.pipe()
    if not os.fork():
        try:
            _run_alone(bus, report, writing)
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        answer = json.loads(pipe.readline())
    if "error" in answer:
        raise errors.BusError(answer["error"])
    return answer


def _run_alone(bus: Client, report: dict[str, Any], pipe: int) -> None:
    os.setsid()
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):  # the program would wait for whoever holds them
        os.dup2(nowhere, stream)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(LONGEST_ERRAND)
    try:
        answer = bus.local("session_event", report)
    except errors.BusError as error:
        os.write(pipe, json.dumps({"error": str(error)}).encode() + b"\n")
        return
    with suppress(BrokenPipeError), os.fdopen(pipe, "w") as answering:
        print(json.dumps(answer), file=answering)
    bus.store().close()
