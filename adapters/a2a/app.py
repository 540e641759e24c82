"""The routes under /a2a/BOT. The server must set `state["actor"]` if the request has a token."""

import logging

from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.response_helpers import build_error_response
from a2a.server.routes import (
    ServerCallContextBuilder,
    create_agent_card_routes,
    create_jsonrpc_routes,
    create_rest_routes,
)
from a2a.utils.constants import A2A_JSON_MEDIA_TYPE, AGENT_CARD_WELL_KNOWN_PATH, VERSION_HEADER
from a2a.utils.errors import (
    ContentTypeNotSupportedError,
    InvalidRequestError,
    VersionNotSupportedError,
)
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Match, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from adapters.a2a import cards
from adapters.a2a.handler import Handler, is_json_rpc
from adapters.a2a.parts import JSON
from adapters.a2a.views import Viewer
from bus.core.caller import Caller
from bus.errors import StoreError
from bus.integrations import a2a
from bus.store.engine import Store

CARD_LIFETIME = 300  # seconds
_STATUS_NAMES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    405: "UNIMPLEMENTED",
    413: "INVALID_ARGUMENT",
    503: "UNAVAILABLE",
}
_SERVER_ERROR = -32000  # JSON-RPC leaves this code to the server, and A2A does not use it

# The SDK logs each of a caller's mistakes, with its text. The handler logs the bus's own faults.
for name in ("a2a.server", "a2a.utils", "a2a.compat"):
    logging.getLogger(name).setLevel(logging.CRITICAL)


class App:
    def __init__(self, store: Store) -> None:
        self._store = store
        handler, contexts = Handler(), _Contexts()
        routes = [
            *create_jsonrpc_routes(handler, "/", contexts, enable_v0_3_compat=True),
            *create_rest_routes(handler, contexts, enable_v0_3_compat=True),
        ]
        self._routes = [one for one in routes if isinstance(one, Route)]  # leaves out tenants

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        bot, _, path = scope["path"].removeprefix("/a2a/").partition("/")
        scope["path"] = f"/{path}"
        limits = self._store.settings.limits
        limit = limits.max_file_bytes * 4 // 3 + 6 * limits.max_message_bytes + 2**20
        try:
            app = await self._choose(request := Request(scope), bot.lower(), limit)
        except StoreError as error:
            app = _refusal(request, 503, str(error))
        await app(scope, _at_most(limit, receive), _as_accepted(request, send))

    async def _choose(self, request: Request, bot: str, limit: int) -> ASGIApp:
        settings, scope = self._store.settings, request.scope
        if bot not in settings.bots:
            return _refusal(request, 404, f"There is no bot {bot[:80]!r}.")
        site = (settings.web.public_url or _own_address(request)).rstrip("/")
        if scope["path"] == AGENT_CARD_WELL_KNOWN_PATH and request.method in ("GET", "HEAD"):
            description = await Caller(self._store).soon(a2a.description, bot)
            card = cards.card(bot, description, f"{site}/a2a/{bot}")
            return create_agent_card_routes(card, cache_control=f"max-age={CARD_LIFETIME}")[0].app
        if not (actor := scope["state"].get("actor")):
            return _refusal(request, 401, "This needs a bot's token. See `bus token`.")
        if not actor.confined:
            return _refusal(request, 403, "A2A takes a bot's token. See `bus token`.")
        if int(request.headers.get("content-length", 0)) > limit:
            return _refusal(request, 413, _too_large(limit))
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        # HTTP+JSON takes JSON under any label, as the SDK does. 1.0.0 and 1.0.1 differ on the error.
        if is_json_rpc(request) and kind not in ("", JSON, A2A_JSON_MEDIA_TYPE):
            error = ContentTypeNotSupportedError(f"Send {JSON}, not {kind[:80]}.")
            return JSONResponse(build_error_response(None, error))
        scope["state"]["viewer"] = Viewer(Caller(self._store, actor), bot, site)
        status = 404
        for route in self._routes:
            match, found = route.matches(scope)
            if match is Match.FULL:
                scope.update(found)
                return route.app
            if match is Match.PARTIAL:
                status = 405
        return _refusal(request, status, f"A2A has no {request.method} {scope['path'][:200]}.")


class _Contexts(ServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        """Check the version, of which the SDK reads only the header and the major number."""
        given = request.headers.get(VERSION_HEADER) or request.query_params.get(VERSION_HEADER)
        if not (given or is_json_rpc(request) or request.scope["path"].startswith("/v1/")):
            raise VersionNotSupportedError(
                f"Send the header `{VERSION_HEADER}: 1.0`. Without it, a request counts as 0.3."
            )
        version = ".".join(given.split(".")[:2]) if given else "0.3"
        if version not in cards.VERSIONS:
            known = " and ".join(cards.VERSIONS)
            raise VersionNotSupportedError(f"This agent speaks {known}, not {version[:20]}.")
        return ServerCallContext(state={"headers": {VERSION_HEADER: version}, "request": request})


def _own_address(request: Request) -> str:
    is_secure = request.headers.get("x-forwarded-proto") == "https"
    return f"{'https' if is_secure else 'http'}://{request.headers['host']}"


def _refusal(request: Request, status: int, message: str) -> Response:
    """Return an error that A2A has no name for, in the shape of the request's binding."""
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    if is_json_rpc(request):
        error = {"code": _SERVER_ERROR, "message": message}
        return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, status, headers)
    error = {"code": status, "status": _STATUS_NAMES[status], "message": message}
    return JSONResponse({"error": error}, status, headers)


def _too_large(limit: int) -> str:
    return f"A request takes at most {limit:,} bytes, which follows from limits.max_file_bytes."


def _at_most(limit: int, receive: Receive) -> Receive:
    """Limit a body that does not declare its length."""
    received = 0

    async def counting_receive() -> Message:
        nonlocal received
        message = await receive()
        if (received := received + len(message.get("body", b""))) > limit:
            raise InvalidRequestError(_too_large(limit))
        return message

    return counting_receive


def _as_accepted(request: Request, send: Send) -> Send:
    """Label JSON as A2A's own media type only for a caller that names it. 1.0.0 did not use it."""
    named = request.headers.get("accept", "") + request.headers.get("content-type", "")

    async def relabelling_send(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            if headers.get("content-type") == A2A_JSON_MEDIA_TYPE:
                headers["content-type"] = JSON
        await send(message)

    return send if A2A_JSON_MEDIA_TYPE in named else relabelling_send
