"""Serves `bus mcp` while the daemon does not. Its stdin is a socket that brings the connections."""

import socket
from contextlib import suppress
from functools import partial

import anyio
from anyio.abc import UNIXSocketStream

from adapters.client import Client, connect
from adapters.mcp import calls
from bus.base.actor import SYSTEM
from bus.base.wire import READ_TIMEOUT
from bus.errors import Unreachable

LOOK_EVERY = 3.0  # seconds without a request, after which it looks for the daemon


async def main() -> None:
    owner = Client(SYSTEM)
    client = partial(calls.RepeatableClient, owner=owner)
    async with anyio.create_task_group() as group:
        with socket.socket(fileno=0) as control:
            while await _has_input(control, owner) and (fds := socket.recv_fds(control, 1, 1)[1]):
                stream = await UNIXSocketStream.from_socket(socket.socket(fileno=fds[0]))
                group.start_soon(calls.Link(stream).serve, client)


async def _has_input(control: socket.socket, owner: Client) -> bool:
    """Wait for the relay. Return False if the daemon is back first."""
    while True:
        with anyio.move_on_after(LOOK_EVERY):
            await anyio.wait_readable(control)
            return True
        if not owner.url:
            with suppress(Unreachable), connect(owner.home, owner.home.mcp_socket, READ_TIMEOUT):
                return False


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        anyio.run(main)
