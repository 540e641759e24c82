"""`GET /healthz`: 200 while this daemon can do its work, or else 503."""

import asyncio
from contextlib import suppress
from urllib.parse import urlsplit

import anyio
from anyio import to_thread
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from bus.admin import health
from bus.core.caller import Caller
from bus.errors import BusError
from bus.store.engine import Store

TIMEOUT = 4  # seconds; a little longer than it takes to tell that a writer has stalled


class Healthz:
    """Middleware that answers with no token and for any Host, as a probe has neither.

    Requests share the look that is under way, so any number of them take one thread.
    """

    def __init__(self, app: ASGIApp, store: Store) -> None:
        self._app = app
        self._caller = Caller(store)
        prefix = urlsplit(store.settings.web.public_url or "").path.rstrip("/")
        self._paths = {"/healthz", f"{prefix}/healthz"}
        self._look: asyncio.Task[bool] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].rstrip("/") not in self._paths or scope["method"] not in ("GET", "HEAD"):
            await self._app(scope, receive, send)
            return
        if not self._look or self._look.done():
            self._look = asyncio.create_task(self._is_serving())
        status = 503
        with anyio.move_on_after(TIMEOUT):
            status = 200 if await asyncio.shield(self._look) else 503
        await Response(None, status, {"Cache-Control": "no-store"})(scope, receive, send)

    async def _is_serving(self) -> bool:
        with suppress(BusError):
            # Not in the shared pool, which writers fill while they wait for a stalled one.
            return await to_thread.run_sync(
                self._caller,
                health.is_serving,
                abandon_on_cancel=True,
                limiter=anyio.CapacityLimiter(1),
            )
        return False
