"""Running an application on a socket, inside the daemon's task group."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager

import anyio
import uvicorn
from starlette.types import ASGIApp


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are the daemon's

    async def main_loop(self) -> None:
        await anyio.sleep_forever()  # uvicorn's own wakes ten times a second


async def serve(app: ASGIApp, listening: socket.socket) -> None:
    """Until cancelled. Callers that are cut off then reconnect, or carry on by themselves."""
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        date_header=False,
        server_header=False,
        proxy_headers=False,
    )
    server = _Server(config)
    try:
        await server.serve([listening])
    finally:
        for accepting in getattr(server, "servers", ()):
            accepting.close()
        with anyio.move_on_after(0.2, shield=True):  # time for a short call to be answered
            while server.server_state.tasks:
                await anyio.sleep(0.01)
        for connection in list(server.server_state.connections):
            connection.transport.abort()
        with anyio.move_on_after(2, shield=True):
            while server.server_state.tasks:
                await anyio.sleep(0.01)
