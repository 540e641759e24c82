"""The tools over streamable HTTP. Whoever mounts them checks the token and the Host."""

from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import anyio
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import ASGIApp, Receive, Scope, Send

from adapters.client import Client
from adapters.mcp.server import build
from bus.base.actor import Actor
from bus.core import tokens
from bus.core.caller import Caller
from bus.errors import Busy, Forbidden, StoreError
from bus.store.engine import Store

PATIENCE = 50.0  # clients and proxies commonly give up after a minute
CHECK_EVERY = 0.5  # seconds

_actor: ContextVar[Actor] = ContextVar("actor")


def app(store: Store) -> ASGIApp:
    """Acts as `scope["state"]["actor"]`, at whatever path. It keeps nothing between requests."""
    server = build(lambda _: _InProcess(_actor.get(), store), PATIENCE)

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        _actor.set(scope["state"]["actor"]._replace(person=False))
        # One manager for each request, so that no lifespan has to run it.
        manager = StreamableHTTPSessionManager(
            server,
            stateless=True,
            # JSON can take six bytes for one of a message's.
            max_request_body_size=6 * store.settings.limits.max_message_bytes + 2**20,
        )
        async with manager.run(), anyio.create_task_group() as group:
            group.start_soon(_end_if_revoked, Caller(store, _actor.get()), group.cancel_scope)
            await manager.handle_request(scope, receive, send)
            group.cancel_scope.cancel()

    return serve


async def _end_if_revoked(caller: Caller, request: anyio.CancelScope) -> None:
    """A tool's own wait is refused at once. This ends a stream on which no tool is running."""
    with suppress(Forbidden):
        while True:
            await anyio.sleep(CHECK_EVERY)
            with suppress(StoreError):
                await caller.soon(tokens.require_in_force)
    await anyio.sleep(CHECK_EVERY)  # for a tool's refusal to be sent first
    request.cancel()


class _InProcess(Client):
    def __init__(self, actor: Actor, store: Store) -> None:
        super().__init__(actor, store.home)
        self._store = store
        self._turned_away = False

    def wait(
        self, name: str, done: Callable[[Any], object], timeout: float | None, /, **args: Any
    ) -> Any:
        return super().wait(name, lambda found: done(found) or self._turned_away, timeout, **args)

    def remote(self, name: str, args: dict[str, Any], patience: float) -> Any:
        try:
            return self.local(name, args)
        except Busy:  # no room to wait, so the model is told how things stand
            self._turned_away = True
            return self.local(name, args | {"timeout": 0})
