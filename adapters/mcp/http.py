"""The tools over streamable HTTP. Whoever mounts them checks the token and the Host."""

from contextvars import ContextVar
from typing import Any

from anyio import to_thread
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic_core import to_jsonable_python
from starlette.types import ASGIApp, Receive, Scope, Send

from adapters.mcp.server import build
from bus import operation
from bus.caller import Caller
from bus.invoking import invoke
from bus.store.engine import Store

PATIENCE = 50.0  # clients and proxies commonly give up after a minute

_caller: ContextVar[Caller] = ContextVar("caller")


def app(store: Store) -> ASGIApp:
    """Acts as `scope["state"]["actor"]`, at whatever path. It keeps nothing between requests."""
    server = build(_CallerLine(), PATIENCE)
    server.streamable_http_app()  # the SDK's one public way to its protocol server
    protocol = server.session_manager.app

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        _caller.set(Caller(store, scope["state"]["actor"]._replace(person=False)))
        # One manager for each request, so that no lifespan has to run it.
        manager = StreamableHTTPSessionManager(
            protocol,
            stateless=True,
            # JSON can take six bytes for one of a message's.
            max_request_body_size=6 * store.settings.limits.max_message_bytes + 2**20,
        )
        async with manager.run():
            await manager.handle_request(scope, receive, send)

    return serve


class _CallerLine:
    async def read(self, name: str, /, **args: Any) -> Any:
        return await to_thread.run_sync(invoke, _caller.get(), name, args)

    write = read

    async def wait(self, name: str, id: int, timeout: float) -> Any:
        return to_jsonable_python(await _caller.get().ablock(operation.named(name), id, timeout))
