"""The daemon service that detects what no hook reports: killed sessions and interrupted turns."""

import anyio
from anyio import to_thread

from adapters.hooks import traces
from bus.base import session_files
from bus.core.caller import Caller
from bus.core.hosts import Check
from bus.integrations import sessions
from bus.store.engine import Store
from dispatcher.daemon import Daemon

INTERVAL = 3


async def run(daemon: Daemon) -> None:
    await daemon.started("sessions")
    while True:
        await to_thread.run_sync(check_sessions, daemon.caller)
        await anyio.sleep(INTERVAL)


def diagnose(store: Store) -> list[Check]:
    from adapters.hooks import claude, copilot  # the daemon has no use for the installers

    if store.settings.sessions.wake == "off":
        return []
    return [*claude.diagnose(store.home.path), *copilot.diagnose(store.home.path)]


def check_sessions(caller: Caller) -> None:
    home = caller.store.home
    for session in session_files.load_all(home):
        if ending := traces.unreported_end(session):
            caller(sessions.session_event, **session.report | ending)
            session_files.update(home, session, event=ending["event"])
    sessions.sweep(caller.store)
