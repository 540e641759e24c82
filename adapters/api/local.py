"""The API on the home's Unix socket. Only its owner can connect, so callers name themselves."""

import json
import socket
from functools import lru_cache

from fastapi import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from adapters.api import routes, server
from adapters.client import ACTOR_HEADER
from bus.base.actor import PERSON, Actor
from bus.errors import Forbidden, Refused
from dispatcher.daemon import Daemon


@lru_cache(maxsize=1)
def api(daemon: Daemon) -> ASGIApp:
    """Build the app that the socket and the TCP port share: the operations and daemon controls."""
    app = routes.Api(daemon.store)

    @app.post(f"{routes.PREFIX}/reload", include_in_schema=False)
    async def reload(request: Request) -> None:
        if request.state.actor.confined:
            raise Forbidden("A bot's token does not allow reload.")
        await daemon.reload()

    @app.post(f"{routes.PREFIX}/stop", include_in_schema=False)
    async def stop(request: Request) -> None:
        if not request.state.actor.person:
            raise Forbidden("Only a person may stop the daemon.")
        daemon.stop(workers_too=True)

    @app.post(f"{routes.PREFIX}/web_address", include_in_schema=False)
    async def web_address(request: Request) -> str:
        if request.state.actor.confined:
            raise Forbidden("A bot's token does not allow web_address.")
        if not (web := daemon.health.get("web")):
            raise Refused("The web board is off: `bus config web.enabled true`, then `bus reload`.")
        if not web.ok:
            raise Refused(f"The web board is down. {web.detail}")
        return daemon.web_address

    return app


async def run(daemon: Daemon) -> None:
    operations = api(daemon)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        claimed = dict(scope["headers"]).get(ACTOR_HEADER.lower().encode())
        scope["state"] = {"actor": Actor.parse(json.loads(claimed)) if claimed else PERSON}
        await operations(scope, receive, send)

    path = daemon.store.home.socket
    path.unlink(missing_ok=True)  # we hold the daemon's lock, so any socket here is stale
    with socket.socket(socket.AF_UNIX) as listening:
        listening.bind(str(path))
        listening.listen(1024)
        try:
            await daemon.started("socket", str(path))
            await server.serve(app, listening)
        finally:
            path.unlink(missing_ok=True)
