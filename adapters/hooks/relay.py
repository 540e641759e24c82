"""Reports a hook's event to the bus, and passes any new context back to the agent program."""

import json
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from adapters.client import Client
from adapters.hooks import dialects, traces, waiter
from adapters.hooks.dialects import HookEvent
from bus import errors
from bus.base import processes, session_files
from bus.base.actor import Actor, bot_name
from bus.base.agents import HOOKS
from bus.base.git import current_branch, project_root
from bus.base.home import Home
from bus.base.wire import READ_TIMEOUT
from bus.errors import Unreachable

CHILD_TIMEOUT = 60  # seconds that a report may take after its hook has given up on it
_WRAPPERS = {"sh", "bash", "dash", "zsh", "ksh", "fish", "nu", "env", "timeout", "uv", "uvx"}


def relay(host: str, hook: HookEvent, show: Callable[[dict[str, Any]], None]) -> None:
    """Handle one event. `show` writes the hook's output."""
    home = _home()
    # bb already mirrors the thread that its agent runs in.
    source, id = ("bb", bb) if (bb := os.environ.get("BB_THREAD_ID")) else (host, hook.session)
    before = session_files.load(home, id)
    if hook.event == "resumed" and not (before and before.event in ("waiting", "failed")):
        return  # it fires after every tool call, and matters only after those two events
    told = before.told if before else None
    program = _program()
    trace = traces.locate(host, hook.session, program.pid, hook.transcript)
    session = session_files.record(home, id, source, program, hook.event, told=told, trace=trace)

    folder = Path(hook.folder).resolve()
    bus = Client(_actor(source, id, folder))
    details = {"text": hook.text, "branch": current_branch(folder)}
    reply = _report(bus, session.report | details)
    if reply["text"]:
        show(dialects.context_output(host, hook, reply["text"]))
    if hook.event == "ended":
        session_files.delete(home, session)
    elif reply["told"] != told:
        session_files.update(home, session, told=reply["told"])
    if bus.url:  # a remote daemon cannot see this machine's sessions die
        for other in session_files.load_all(home):
            if other.is_over:
                _report(bus, other.end_report)
                session_files.delete(home, other)
    wake = HOOKS[host].wake
    if not wake or source != host or waiter.is_headless(session):
        return
    if wake.command and hook.event in ("prompted", "idle"):  # a turn that fails has no last hook
        _detach(lambda: waiter.wake_by_command(bus, id, program, wake.command))
    elif wake.decision and hook.event == "idle" and (prompt := _wake_due(bus, id)):
        show({"decision": wake.decision, "reason": prompt})


def wait(host: str, hook: HookEvent) -> str:
    """Return the prompt to wake the session with, once there is one. Empty if it needs none."""
    if os.environ.get("BB_THREAD_ID"):
        return ""
    _home()
    bus = Client(_actor(host, hook.session, Path(hook.folder).resolve()))
    return next(waiter.wakes(bus, hook.session, _program()), "")


def _wake_due(bus: Client, id: str) -> str:
    try:
        return str(bus.remote("next_wake", {"id": id}, READ_TIMEOUT))
    except Unreachable:
        return ""


def _home() -> Home:
    home = Home()
    if os.environ.get("BUS_URL"):
        home.make()
    elif not home.path.is_dir():
        home.require()
    return home


def _program() -> processes.ProcessInfo:
    """Return the agent program's process: the nearest ancestor that is no wrapper, or the last."""
    for process in processes.ancestors():
        if process.name not in _WRAPPERS:
            break
    return process


def _actor(host: str, id: str, folder: Path) -> Actor:
    name = os.environ.get("BUS_BOT") or os.environ.get("CROSSBOT_BOT_NAME")
    actor = Actor(bot_name(name or host), thread=id, guessed=not name)
    return actor._replace(project=project_root(folder), folder=str(folder))


def _report(bus: Client, report: dict[str, Any]) -> Any:
    try:
        return bus.remote("session_event", report, READ_TIMEOUT)
    except Unreachable:
        if bus.url:
            raise
    # With no daemon this may outlast the hook, so a child process does it and always finishes.
    reading, writing = os.pipe()
    _detach(lambda: _report_locally(bus, report, writing))
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        answer = json.loads(pipe.readline())
    if "error" in answer:
        raise errors.BusError(answer["error"])
    return answer


def _detach(work: Callable[[], None]) -> None:
    """Do `work` in a child process that may outlive the hook."""
    if not os.fork():
        try:
            os.setsid()
            devnull = os.open(os.devnull, os.O_RDWR)
            for stream in range(3):  # or the agent program would wait for the child to close them
                os.dup2(devnull, stream)
            work()
        finally:
            os._exit(0)


def _report_locally(bus: Client, report: dict[str, Any], pipe: int) -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(CHILD_TIMEOUT)
    try:
        answer = bus.local("session_event", report)
    except errors.BusError as error:
        os.write(pipe, json.dumps({"error": str(error)}).encode() + b"\n")
        return
    with suppress(BrokenPipeError), os.fdopen(pipe, "w") as answering:
        print(json.dumps(answer), file=answering)
    bus.store().close()
