"""`bus chat`: open a task's agent session interactively."""

import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from adapters.cli import console
from bus.errors import Refused, StoreError


@click.command()
@click.argument("id")
def chat(id: str) -> None:
    """Open a task's agent session, keeping workers out of it."""
    from bus.core import agent_sessions
    from bus.core.caller import Caller
    from bus.work import assignments
    from dispatcher import environment, launching, workspaces
    from dispatcher.agents import AGENTS
    from dispatcher.live_process import LiveProcess

    bus = console.client()
    if bus.url:
        raise Refused(
            "A session is on the host that ran it. Run `bus chat` there, without BUS_URL."
        )
    home = bus.home
    home.require()
    caller = Caller(bus.store(), bus.actor)
    session = caller(agent_sessions.hold_session, id)
    try:
        if (warm := LiveProcess(home.run_folder(session.run))).adopt(home):
            warm.end(caller.store.settings.dispatcher.kill_grace)
        job = caller(assignments.for_token, session.run)
        cwd = workspaces.folder(home, job)
        # The run has ended, but its token still tells tools and hooks which card this is.
        inherited = environment.inherited(home, caller.store.settings)
        env = environment.for_run(home, job, inherited)
        with TemporaryDirectory(dir=home.path, prefix="chat-") as folder:
            turn = replace(launching.turn(home, job, "", Path(folder), cwd, env), folders=None)
            try:
                argv, env = launching.resolve(AGENTS[str(job.agent)].chat(turn), cwd, env)
            except ValueError as error:
                raise Refused(str(error)) from None
            with subprocess.Popen(argv, cwd=cwd, env=env) as agent:
                signal.signal(signal.SIGINT, signal.SIG_IGN)  # the agent handles Ctrl-C
                for signum in (signal.SIGTERM, signal.SIGHUP):  # it must not outlive the hold
                    signal.signal(signum, lambda number, _: agent.send_signal(number))
                while agent.returncode is None:
                    with suppress(subprocess.TimeoutExpired):
                        agent.wait(agent_sessions.CHAT_LEASE / 3)
                    with suppress(StoreError):
                        caller(agent_sessions.renew_hold, session.task)
    finally:
        caller(agent_sessions.release_hold, session.task)
    sys.exit(1 if agent.returncode else 0)
