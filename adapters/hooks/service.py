"""Noticing sessions that were killed, since no hook reports that."""

import anyio
from anyio import to_thread

from bus import interactive
from dispatcher.daemon import Daemon

INTERVAL = 3


async def run(daemon: Daemon) -> None:
    await daemon.started("sessions")
    while True:
        await to_thread.run_sync(interactive.sweep, daemon.store)
        await anyio.sleep(INTERVAL)
