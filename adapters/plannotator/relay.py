"""Proxies Plannotator's page and API on the board's port.

The page renders an agent's text, so it is sandboxed: it has no origin, and cannot use the
person's sign-in. Instead it gets a key that gives access to one review's relay and nothing else.
The key goes in the Authorization header and never in a URL, which a proxy would log.
"""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

import anyio
import httpx
from fastapi import Body, FastAPI, Request, Response
from pydantic import BaseModel, ValidationError
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import RedirectResponse, StreamingResponse
from starlette.types import ASGIApp

from adapters.api import routes
from adapters.plannotator import page
from adapters.plannotator.service import Instance, reviews
from bus.base.actor import PERSON
from bus.board import questions
from bus.core.caller import Caller
from bus.errors import BusError, Invalid, NotFound
from dispatcher.daemon import Daemon

STARTUP_WAIT = 3  # seconds, after which a "starting" page is shown
_ANSWERS = {"api/approve": questions.APPROVE, "api/deny": questions.REQUEST_CHANGES}
_FORWARDED = ("accept", "content-type", "last-event-id")  # never the person's credentials
_PROXIED_HEADERS = page.HEADERS | {
    "Content-Security-Policy": "sandbox; default-src 'none'",
    "X-Accel-Buffering": "no",
}


class _DecisionBody(BaseModel):
    feedback: str | None = None


def create_app(daemon: Daemon) -> ASGIApp:
    """Return the app. Only the operator reaches /plannotator, and /relay requires the key."""
    store, person = daemon.store, Caller(daemon.store, PERSON)
    upstream = httpx.AsyncHTTPTransport(
        verify=False, limits=httpx.Limits(max_connections=None, max_keepalive_connections=0)
    )
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    routes.protect(app, store)

    async def call_upstream(instance: Instance, request: Request, path: str) -> httpx.Response:
        if not instance.port:  # which would mean port 80
            raise NotFound("Plannotator has stopped.")
        query = request.scope["query_string"] or None
        url = httpx.URL(scheme="http", host="127.0.0.1", port=instance.port)
        headers = {name: request.headers[name] for name in _FORWARDED if name in request.headers}
        try:
            url = url.copy_with(path=f"/{path}", query=query)
            body = await request.body()
            outgoing = httpx.Request(request.method, url, headers=headers, content=body)
            return await upstream.handle_async_request(outgoing)
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError):
            raise NotFound("Plannotator did not answer.") from None

    async def authenticate(request: Request) -> Instance:
        key = request.headers.get("authorization", "").removeprefix("Bearer ")
        instance = await reviews(daemon).by_key(key)
        request.state.actor = PERSON
        return instance

    @app.get("/plannotator/{id}")
    async def show(request: Request, id: int, again: bool = False) -> Response:
        try:
            instance = await reviews(daemon).show(id, again=again)
            if again:
                return RedirectResponse(f"./{id}", 303)
            with anyio.move_on_after(STARTUP_WAIT):
                await instance.ready.wait()
            if not instance.port:
                return page.failed(instance.error) if instance.error else page.starting()
            html = await (await call_upstream(instance, request, "")).aread()
        except BusError as error:
            return page.notice(str(error), 404)
        return page.sandboxed(html, reviews(daemon).key(instance.review), store.home)

    @app.put("/relay/preferences")
    async def remember(request: Request, cookies: Annotated[dict[str, str], Body()]) -> None:
        await authenticate(request)
        page.save_preferences(store.home, cookies)

    @app.api_route("/relay/{path:path}", methods=["GET", "POST", "PUT", "PATCH", "DELETE"])
    async def forward(request: Request, path: str) -> Response:
        instance = await authenticate(request)
        answer = _ANSWERS.get(path) if request.method == "POST" else None
        feedback = _feedback(await request.body(), answer) if answer else ""
        response = await call_upstream(instance, request, path)
        content_type = response.headers.get("content-type", "text/plain")
        headers = _PROXIED_HEADERS | {"Content-Type": content_type}
        if not (answer and response.is_success):
            return StreamingResponse(_stream(response), response.status_code, headers)
        # Decide here, where the decision is known to be the person's: any local program can reach
        # Plannotator's port. Its output would also drop the notes that come with an approval.
        content = await response.aread()
        await person.soon(questions.decide, instance.review.id, answer, feedback)
        return Response(content, response.status_code, headers)

    return CORSMiddleware(app, allow_origins=["null"], allow_methods=["*"], allow_headers=["*"])


def _feedback(body: bytes, answer: str) -> str:
    try:
        feedback = (_DecisionBody.model_validate_json(body or b"{}").feedback or "").strip()
    except ValidationError:
        raise Invalid("A decision is a JSON object, with any feedback as text.") from None
    return feedback or ("" if answer == questions.APPROVE else "No reason was given.")


async def _stream(response: httpx.Response) -> AsyncIterator[bytes]:
    try:
        with suppress(httpx.HTTPError):  # stopping Plannotator cuts its event streams short
            async for chunk in response.aiter_bytes():
                yield chunk
    finally:
        with anyio.CancelScope(shield=True):
            await response.aclose()
