"""The daemon's socket for `bus mcp`. Only its owner can connect, so callers name themselves."""

import logging
from functools import partial
from typing import Any

import anyio
from anyio.abc import ByteStream

from adapters.api.server import MCP_SHARE, share_of_descriptors
from adapters.client import Client
from adapters.mcp import calls
from bus.base.actor import SYSTEM
from dispatcher.daemon import Daemon

MAX_CALLS = 256  # as many as the server has threads for

log = logging.getLogger("bus")


async def run(daemon: Daemon) -> None:
    client = partial(_InDaemonClient, owner=Client(SYSTEM, daemon.store.home, daemon.store))
    room = anyio.CapacityLimiter(min(share_of_descriptors(MCP_SHARE), MAX_CALLS))

    async def serve(stream: ByteStream) -> None:
        if not room.available_tokens:
            await stream.aclose()
            return
        room.acquire_nowait()
        try:
            await calls.Link(stream).serve(client)
        except Exception:
            log.exception("An MCP call failed")
        finally:
            room.release()

    path = daemon.store.home.mcp_socket
    async with await anyio.create_unix_listener(path) as listener:
        try:
            # The SDK takes over 30 MB, so it is loaded ahead only where a run will need it.
            if any(bot.agent for bot in daemon.store.settings.bots.values()):
                await calls.load()
            await daemon.started("mcp", str(path))
            await listener.serve(serve)
        finally:
            path.unlink(missing_ok=True)


class _InDaemonClient(calls.RepeatableClient):
    def remote(self, name: str, args: dict[str, Any], timeout: float) -> Any:
        return self.local(name, args)
