"""The pages' routes. All their URLs are relative, so a proxy can serve them under any path."""

from typing import Annotated

from anyio import to_thread
from fastapi import Body, FastAPI, Request, Response
from starlette.datastructures import MutableHeaders
from starlette.responses import HTMLResponse, StreamingResponse
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from adapters.api import files, routes
from adapters.web import changes, costs, live, needs, templating, viewer, views
from bus.base.states import Stage
from bus.core import card_texts
from bus.errors import Refused
from bus.settings import editing
from dispatcher.daemon import Daemon

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; frame-src 'self'; form-action 'self'; base-uri 'none'"
)
HEADERS = {
    "Content-Security-Policy": f"{_POLICY}; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "private, no-cache",
}


def create_app(daemon: Daemon) -> ASGIApp:
    """Build the app. `Guard` lets anyone get shells and static files, and people the rest."""
    return _wrap(create_routes(daemon))


def create_routes(daemon: Daemon) -> FastAPI:
    caller = viewer.ViewersCaller(daemon.store)
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    routes.protect(app, daemon.store)
    app.mount("/static", StaticFiles(packages=[("adapters.web", "static")]))
    app.include_router(changes.routes(caller))
    app.include_router(costs.routes(caller))
    app.include_router(needs.routes(caller))

    @app.get("/shell")
    async def shell() -> Response:
        return HTMLResponse(templating.render("shell.html", {}))

    @app.get("/shell/frame")
    async def frame() -> Response:
        policy = {"Content-Security-Policy": f"{_POLICY}; frame-ancestors 'self'"}
        return HTMLResponse(templating.render("frame.html", {}), headers=policy)

    @app.get("/")
    def board(request: Request) -> Response:
        values = caller(views.board_page, dict(request.query_params))
        values["file_url"] = request.state.file_url
        return HTMLResponse(templating.render("board.html", values))

    @app.get("/files/{id}")
    async def file(id: str) -> Response:
        return await files.response(caller, id, show_pictures=True)

    @app.get("/status")
    def status() -> Response:
        return HTMLResponse(templating.render("status.html", caller(views.status_page)))

    @app.get("/people")
    def people() -> Response:
        return HTMLResponse(templating.render("people.html", caller(views.people_page)))

    @app.get("/live")
    async def stream() -> Response:
        unbuffered = {"X-Accel-Buffering": "no"}
        return StreamingResponse(live.changes(caller), 200, unbuffered, "text/event-stream")

    @app.post("/persona")
    async def persona(
        board: Annotated[str, Body()],
        stage: Annotated[Stage, Body()],
        text: Annotated[str, Body()],
        base: Annotated[str | None, Body()] = None,
    ) -> None:
        await daemon.reload()  # bus.toml may have been edited by hand
        current = daemon.store.settings.board_named(board).stage(stage).persona or ""
        if base is not None and not card_texts.same(base, current):
            raise Refused("The persona has changed since you began. Save again to replace it.")
        key = "boards", board, "stages", stage.value, "persona"
        await to_thread.run_sync(
            editing.change,
            daemon.store.home,
            lambda document: editing.put(document, key, text.strip() or None),
            caller.actor,
        )
        await daemon.reload()

    return app


def _wrap(app: ASGIApp) -> ASGIApp:
    """Give each request its viewer, and each response the security headers."""

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        with viewer.acting_as(scope.get("state", {}).get("actor")):
            await app(scope, receive, send_with_headers)

    return wrapped
