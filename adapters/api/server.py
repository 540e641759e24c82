"""Running an application on a socket, inside the daemon's task group.

What callers can take is a share of the limit on open files, so that dispatch always has the rest.
Connections come to a quarter of it, and with what their calls open, to about two thirds.
"""

import resource
import socket
from functools import lru_cache

from anyio import CapacityLimiter, to_thread
from starlette.types import ASGIApp

from adapters.api.connections import Connections

LOCAL_SHARE = 1 / 16  # a local caller that is turned away opens the database itself
TCP_SHARE = 3 / 16
THREAD_SHARE = 1 / 32  # each has a database connection, of up to four descriptors
DEFAULT_THREADS = 40  # anyio's
MOST_DESCRIPTORS = 2**16  # beyond this, memory runs out first


async def serve(app: ASGIApp, listening: socket.socket) -> None:
    """Until cancelled. Callers that are cut off then reconnect, or carry on by themselves."""
    _limit_threads(to_thread.current_default_thread_limiter())
    connections = Connections(
        app,
        _part(LOCAL_SHARE if listening.family == socket.AF_UNIX else TCP_SHARE),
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
    """Once, and by subtraction, as a service that keeps a thread adds one for itself."""
    threads.total_tokens -= max(0, DEFAULT_THREADS - _part(THREAD_SHARE))


def _part(share: float) -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    limit = MOST_DESCRIPTORS if limit == resource.RLIM_INFINITY else min(limit, MOST_DESCRIPTORS)
    return max(4, int(limit * share))
