"""Opening a task's agent session for a person."""

import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from adapters.cli import common
from bus.errors import BusError, Refused


@click.command()
@click.argument("id")
def chat(id: str) -> None:
    """Open a task's agent session, holding workers off."""
    from bus import dispatch, sessions
    from bus.caller import Caller
    from dispatcher import launching, workspaces
    from dispatcher.agents import AGENTS

    bus = common.client()
    bus.home.require()
    caller = Caller(bus.store(), bus.actor)
    session = caller(sessions.hold_session, id)
    try:
        job = caller(dispatch.last_session, session.run)
        cwd = workspaces.folder(bus.home, job)
        # Its run is over, and its token still tells tools and hooks which card this is.
        env = launching.environment(
            bus.home, job, launching.inherited(bus.home, caller.store.settings)
        )
        with TemporaryDirectory(dir=bus.home.path, prefix="chat-") as folder:
            turn = launching.turn(
                job, "", Path(folder), cwd, env, launching.identity(bus.home, job)
            )
            try:
                argv, env = launching.resolve(AGENTS[str(job.agent)].chat(turn), cwd, env)
            except ValueError as error:
                raise Refused(str(error)) from None
            signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the agent's
            with subprocess.Popen(argv, cwd=cwd, env=env) as agent:
                while agent.returncode is None:
                    with suppress(subprocess.TimeoutExpired):
                        agent.wait(sessions.CHAT_LEASE / 3)
                    with suppress(BusError):
                        caller(sessions.hold_session, session.task)
    finally:
        caller(sessions.hold_session, session.task, hold=False)
    sys.exit(agent.returncode)
