"""The service on the daemon's TCP port. All but the API is imported on first request."""

import logging
import socket
from collections.abc import Callable
from importlib import import_module

import anyio
from anyio import to_thread
from starlette.types import ASGIApp, Receive, Scope, Send

from adapters.api import local, routes, server
from adapters.web.guard import A2A, RELAY, Guard
from adapters.web.healthz import Healthz
from adapters.web.token import FILE, address_of, replace_exposed_token
from bus.errors import ConfigError
from bus.settings.services import Web
from dispatcher.daemon import Daemon

log = logging.getLogger("bus")


async def run(daemon: Daemon) -> None:
    web = daemon.store.settings.web
    if replace_exposed_token(daemon.store.home):
        log.warning("%s was replaced, as old sign-in links gave it away. Run `bus open`.", FILE)
    app = create_app(daemon)
    with _listen(web) as listening:
        address = address_of(web.host, listening.getsockname()[1])
        daemon.web_address = f"{(web.public_url or address).rstrip('/')}/"
        await daemon.started("web", f"{address} as {web.public_url}" if web.public_url else address)
        log.info("The web board is at %s. `bus open` signs you in.", address)
        await server.serve(app, listening)


def create_app(daemon: Daemon) -> ASGIApp:
    api = local.api(daemon)
    mcp = _lazy(lambda: import_module("adapters.mcp.http").app(daemon.store))
    pages = _lazy(lambda: import_module("adapters.web.pages").create_app(daemon))
    metrics = _lazy(lambda: import_module("adapters.web.metrics").create_app(daemon.store))
    relay = _lazy(lambda: import_module("adapters.plannotator.relay").create_app(daemon))
    a2a = _lazy(lambda: import_module("adapters.a2a.service").create_app(daemon.store))
    no_a2a = routes.problem(404, "NotFound", "This bus does not serve A2A. See a2a.enabled.")
    why = "MCP takes a bot's or a teammate's token. See `bus token`."
    no_token = routes.problem(403, "Forbidden", why)

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].rstrip("/") == "/mcp":
            app = mcp if scope["state"]["actor"].token else no_token
        elif scope["path"].startswith(A2A):
            app = a2a if daemon.store.settings.a2a.enabled else no_a2a
        elif scope["path"].rstrip("/") == "/metrics":
            app = metrics
        elif scope["path"].startswith(("/plannotator/", RELAY)):
            app = relay
        else:
            app = api if scope["path"].startswith("/api/") else pages
        await app(scope, receive, send)

    return Healthz(Guard(route, daemon.store), daemon.store)


def _lazy(build: Callable[[], ASGIApp]) -> ASGIApp:
    built: ASGIApp | None = None
    lock = anyio.Lock()

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        nonlocal built
        if built is None:
            async with lock:
                built = built or await to_thread.run_sync(build)
        await built(scope, receive, send)

    return app


def _listen(web: Web) -> socket.socket:
    family = socket.AF_INET6 if ":" in web.host else socket.AF_INET
    try:
        listening = socket.create_server((web.host, web.port), family=family, backlog=1024)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise ConfigError(
            f"Cannot listen on {web.host}:{web.port}: {reason}. Change web.host or web.port."
        ) from None
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listening
