"""MCP over streamable HTTP. The server that mounts it must check the token and the Host."""

from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

import anyio
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import ASGIApp, Receive, Scope, Send

from adapters.client import Client
from adapters.mcp.server import build
from adapters.mcp.tools import NAMES, READING
from bus.base.actor import Actor
from bus.core import tokens
from bus.core.caller import Caller
from bus.errors import Busy, Forbidden, StoreError
from bus.store.engine import Store

MAX_WAIT = 50.0  # clients and proxies commonly give up after a minute
TOKEN_CHECK_INTERVAL = 0.5  # seconds

_actor: ContextVar[Actor] = ContextVar("actor")


def app(store: Store) -> ASGIApp:
    """Build a stateless app that answers at any path, acting as `scope["state"]["actor"]`."""

    @cache
    def server(*, read_only: bool) -> Server[Any]:
        names = (*READING, "fetch_file") if read_only else NAMES
        return build(lambda: (_InProcessClient(_actor.get(), store), MAX_WAIT), names)

    server(read_only=False)  # here, as this runs in a thread

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        # It is a model that calls tools, so a teammate's token decides nothing here.
        _actor.set(scope["state"]["actor"]._replace(person=False))
        # A manager for each request avoids the need for an ASGI lifespan.
        manager = StreamableHTTPSessionManager(
            server(read_only=_actor.get().read_only),
            stateless=True,
            # JSON may escape one byte as six.
            max_request_body_size=6 * store.settings.limits.max_message_bytes + 2**20,
        )
        async with manager.run(), anyio.create_task_group() as group:
            group.start_soon(_end_if_revoked, Caller(store, _actor.get()), group.cancel_scope)
            await manager.handle_request(scope, receive, send)
            group.cancel_scope.cancel()

    return serve


async def _end_if_revoked(caller: Caller, request: anyio.CancelScope) -> None:
    """Cancel the request once its token is revoked, even if no tool is running to notice."""
    with suppress(Forbidden):
        while True:
            await anyio.sleep(TOKEN_CHECK_INTERVAL)
            with suppress(StoreError):
                await caller.soon(tokens.require_in_force)
    await anyio.sleep(TOKEN_CHECK_INTERVAL)  # let a waiting tool send its own refusal first
    request.cancel()


class _InProcessClient(Client):
    def __init__(self, actor: Actor, store: Store) -> None:
        super().__init__(actor, store.home, store)
        self._was_busy = False

    def wait(
        self, name: str, done: Callable[[Any], object], timeout: float | None, /, **args: Any
    ) -> Any:
        return super().wait(name, lambda found: done(found) or self._was_busy, timeout, **args)

    def remote(self, name: str, args: dict[str, Any], timeout: float) -> Any:
        try:
            return self.local(name, args)
        except Busy:  # too many calls are waiting, so return the current state at once
            self._was_busy = True
            return self.local(name, args | {"timeout": 0})
