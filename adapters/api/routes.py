"""Routes generated from the operations' signatures. The server must set `request.state.actor`."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, get_args

import anyio
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from adapters.api import files
from bus import __version__, errors
from bus.app import OPERATION_MODULES, operations
from bus.base.operation import SPECS
from bus.core import invoke
from bus.core.caller import Caller
from bus.store.engine import Store

PREFIX = "/api/v1"
MIN_BODY_LIMIT = 64 * 2**20

_STATUSES = {
    errors.NotFound: 404,
    errors.Forbidden: 403,
    errors.Brake: 429,
    errors.Refused: 409,
    errors.StoreError: 503,
    errors.BusError: 400,
}


class Problem(BaseModel):
    error: str  # the name of the exception in `bus.errors`
    message: str


class Api(FastAPI):
    """Adds each route on first use, as adding them all would slow the daemon's start."""

    def __init__(self, store: Store) -> None:
        # The documentation pages would load their scripts from other sites.
        super().__init__(
            title="Crossbus",
            version=__version__,
            docs_url=None,
            redoc_url=None,
            openapi_url=f"{PREFIX}/openapi.json",
        )
        self._store = store
        self._unrouted = dict(operations())
        self._has_file_routes = False
        protect(self, store)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (name := scope["path"].removeprefix(f"{PREFIX}/")) in self._unrouted:
            self._add_route(name)
        elif name.startswith(("upload", "download/")):
            self._add_file_routes()
        await super().__call__(scope, receive, send)

    def openapi(self) -> dict[str, Any]:
        for name in list(self._unrouted):
            self._add_route(name)
        self._add_file_routes()
        description = super().openapi()
        description["components"]["securitySchemes"] = {
            "token": {"type": "http", "scheme": "bearer"}
        }
        return description | {"security": [{"token": []}]}

    def _add_file_routes(self) -> None:
        if not self._has_file_routes:
            self._has_file_routes = True
            files.add_routes(self, self._store, PREFIX)

    def _add_route(self, name: str) -> None:
        function = self._unrouted.pop(name)
        returns = inspect.signature(function).return_annotation
        self.add_api_route(
            f"{PREFIX}/{name}",
            _endpoint(self._store, function),
            methods=["POST"],
            name=name,
            operation_id=name,
            description=inspect.getdoc(function),
            tags=[OPERATION_MODULES[function.__module__]],
            response_model=get_args(returns)[-1] if SPECS[function].procedure else returns,
            responses={"4XX": {"model": Problem}, 503: {"model": Problem}},
        )


def protect(app: FastAPI, store: Store) -> None:
    """Limit the size of requests, and answer every error with a `Problem`."""
    for kind in (errors.BusError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _error_response)
    app.add_middleware(SizeLimit, store=store)


def problem(status: int, error: str, message: str) -> Response:
    text = message.encode(errors="backslashreplace").decode()
    return Response(
        to_json(Problem(error=error, message=text)), status, media_type="application/json"
    )


def _endpoint(store: Store, function: Callable[..., Any]) -> Callable[..., Awaitable[Response]]:
    model = invoke.arguments_model(function)

    async def endpoint(request: Request, arguments: Any = None) -> Response:
        caller, given = Caller(store, request.state.actor), invoke.keywords(arguments)
        if SPECS[function].procedure:
            result = await while_connected(request, lambda: caller.ablock(function, **given))
        else:
            result = await caller.soon(function, **given)
        return Response(to_json(result), media_type="application/json")

    optional = not any(field.is_required() for field in model.model_fields.values())
    endpoint.__annotations__["arguments"] = model | None if optional else model
    endpoint.__defaults__ = (None,) if optional else None
    return endpoint


async def while_connected(request: Request, work: Callable[[], Awaitable[Any]]) -> Any:
    """Run `work`, and cancel it if the client disconnects."""

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        group.cancel_scope.cancel()

    result = failure = None
    async with anyio.create_task_group() as group:
        group.start_soon(watch)
        try:
            result = await work()
        except errors.BusError as error:
            failure = error  # raised below, or the task group would wrap it in an ExceptionGroup
        group.cancel_scope.cancel()
    if failure:
        raise failure
    return result


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return problem(400, "Invalid", invoke.explain(first["loc"][1:], first["msg"]))
    if isinstance(error, HTTPException):
        kind = "NotFound" if error.status_code == 404 else "Invalid"
        target = f"{request.method} {request.scope['path'][:200]}"
        return problem(error.status_code, kind, f"{target}: {error.detail}.")
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    return problem(status, type(error).__name__, str(error))


class SizeLimit:
    """Refuses oversized bodies unread. The limit allows for JSON's six-byte escapes."""

    def __init__(self, app: ASGIApp, store: Store) -> None:
        self._app = app
        self._store = store

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] == f"{PREFIX}/upload":  # it is streamed, and has a limit of its own
            await self._app(scope, receive, send)
            return
        limit = max(MIN_BODY_LIMIT, 6 * self._store.settings.limits.max_message_bytes + 2**20)
        declared = dict(scope.get("headers", ())).get(b"content-length", b"0")
        if int(declared) > limit:
            refusal = problem(413, "Invalid", f"A request takes at most {limit:,} bytes.")
            await refusal(scope, receive, send)
            return
        received = 0

        async def counting_receive() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            return message if received <= limit else {"type": "http.disconnect"}

        await self._app(scope, counting_receive, send)
