"""Noticing what no hook reports: a session that was killed, or a turn that was broken off."""

import anyio
from anyio import to_thread

from adapters.hooks import traces
from bus.base import session_files
from bus.core.caller import Caller
from bus.integrations import sessions
from dispatcher.daemon import Daemon

INTERVAL = 3


async def run(daemon: Daemon) -> None:
    await daemon.started("sessions")
    while True:
        await to_thread.run_sync(look, daemon.caller)
        await anyio.sleep(INTERVAL)


def look(caller: Caller) -> None:
    home = caller.store.home
    for session in session_files.load_all(home):
        if ending := traces.unreported_end(session):
            caller(sessions.session_event, **session.report | ending)
            session_files.update(home, session, event=ending["event"])
    sessions.sweep(caller.store)
