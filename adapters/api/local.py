"""The API on the home's Unix socket. Only this user reaches it, so callers say who they are."""

import json
import socket

from fastapi import Request
from starlette.types import Receive, Scope, Send

from adapters.api import routes, server
from adapters.client import ACTOR_HEADER
from bus.actor import PERSON, Actor
from bus.errors import Forbidden
from dispatcher.daemon import Daemon


async def run(daemon: Daemon) -> None:
    api = routes.create_app(daemon.store)

    @api.post(f"{routes.PREFIX}/reload", include_in_schema=False)
    async def reload() -> None:
        await daemon.reload()

    @api.post(f"{routes.PREFIX}/stop", include_in_schema=False)
    async def stop(request: Request) -> None:
        if not request.state.actor.person:
            raise Forbidden("Only a person may stop the daemon.")
        daemon.stop(workers_too=True)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        claimed = dict(scope["headers"]).get(ACTOR_HEADER.lower().encode())
        scope["state"] = {"actor": Actor(**json.loads(claimed)) if claimed else PERSON}
        await api(scope, receive, send)

    path = daemon.store.home.socket
    path.unlink(missing_ok=True)  # we hold the daemon's lock, so it is a dead one's
    with socket.socket(socket.AF_UNIX) as listening:
        listening.bind(str(path))
        listening.listen(1024)
        try:
            await daemon.started("socket", str(path))
            await server.serve(app, listening)
        finally:
            path.unlink(missing_ok=True)
