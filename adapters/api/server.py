"""Serve an ASGI app on a socket, inside the daemon's task group.

Clients get only a share of the open-file limit, so that the dispatcher always has the rest.
Connections take about a quarter of it, or three quarters with the files that their calls open.
"""

import resource
import socket
from functools import lru_cache

from anyio import CapacityLimiter, to_thread
from starlette.types import ASGIApp

from adapters.api.connections import Connections

LOCAL_SHARE = 1 / 16  # a local client that is refused opens the database itself
TCP_SHARE = 3 / 16
MCP_SHARE = 1 / 64  # each call has a thread of its own; one that is refused goes to a standby
THREAD_SHARE = 1 / 32  # each has a database connection, of up to four descriptors
DEFAULT_THREADS = 40  # anyio's default
MAX_DESCRIPTORS = 2**16  # beyond this, memory runs out first


async def serve(app: ASGIApp, listening: socket.socket) -> None:
    """Serve until cancelled. Clients that are cut off reconnect, or open the database directly."""
    _limit_threads(to_thread.current_default_thread_limiter())
    connections = Connections(
        app,
        share_of_descriptors(LOCAL_SHARE if listening.family == socket.AF_UNIX else TCP_SHARE),
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
    )
    try:
        await connections.accept(listening)
    finally:
        listening.close()
        await connections.close()


@lru_cache(maxsize=1)
def _limit_threads(threads: CapacityLimiter) -> None:
    """Shrink the thread pool, once. It subtracts, as services add to the pool for their own use."""
    threads.total_tokens -= max(0, DEFAULT_THREADS - share_of_descriptors(THREAD_SHARE))


def share_of_descriptors(share: float) -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    limit = MAX_DESCRIPTORS if limit == resource.RLIM_INFINITY else min(limit, MAX_DESCRIPTORS)
    return max(4, int(limit * share))
