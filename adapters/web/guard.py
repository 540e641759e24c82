"""Access control for the TCP port: checks the Host, the origin and the token or session."""

import ipaddress
import re
import socket
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from adapters.api.routes import problem
from adapters.web.sessions import Sessions
from adapters.web.token import is_valid_ticket, operator_token, same
from bus.base.actor import PERSON, Actor
from bus.core import tokens
from bus.core.caller import Caller
from bus.errors import StoreError
from bus.store.engine import Store

LOOPBACK = frozenset({"localhost", "127.0.0.1", "::1"})
RELAY = "/relay/"  # for Plannotator's sandboxed page; the relay checks its own key
MAX_TICKET_BYTES = 256
_FRAME = re.compile(r"/plannotator/[0-9]+")
_FILE = re.compile(r"/files/([\w-]+)", re.ASCII)


class Guard:
    """Middleware that sets `scope["state"]["actor"]` and strips the path prefix of `public_url`."""

    def __init__(self, app: ASGIApp, store: Store) -> None:
        self._app = app
        self._caller = Caller(store)
        self._web = store.settings.web
        self._public = urlsplit(self._web.public_url or "")
        self._token = operator_token(store.home)
        self._sessions = Sessions(self._token)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        prefix = self._public.path.rstrip("/")
        if scope["path"].startswith(f"{prefix}/"):  # the proxy did not strip it
            scope["path"] = scope["path"].removeprefix(prefix)
        try:
            answer = await self._admit(Request(scope, receive))
        except StoreError as error:
            answer = problem(503, "StoreError", str(error))
        await (answer or self._app)(scope, receive, send)

    async def _admit(self, request: Request) -> Response | None:
        """Return a response that ends the request, or None to pass it on to the app."""
        path = request.scope["path"]
        if not self._is_our_host(request.headers.get("host", "")):
            return problem(403, "Forbidden", "That Host is not this bus's. Set web.public_url.")
        if path.startswith(RELAY):
            return None
        if self._is_from_another_site(request):
            return problem(403, "Forbidden", "Requests from other sites are refused.")
        if path == self._public.path.rstrip("/"):  # relative addresses need the slash
            return RedirectResponse(f"{path}/?{request.scope['query_string'].decode('latin-1')}")
        if path.startswith("/static/"):
            return None
        if (request.method, path) == ("POST", "/sign-in"):
            return await self._sign_in(request)
        if not (actor := await self._identify(request)):
            if shell := _shell_path(request):
                request.scope["path"] = shell
                return None
            return _unauthorized()
        if not actor.person and not path.startswith("/api/") and path.rstrip("/") != "/mcp":
            return problem(403, "Forbidden", "A bot's token opens no page.")
        if (request.method, path) == ("POST", "/pass"):
            return self._sessions.issue_pass(request)
        request.scope["state"] = {
            "actor": actor,
            "file_url": partial(self._sessions.file_url, request),
        }
        return None

    async def _identify(self, request: HTTPConnection) -> Actor | None:
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":  # other schemes may be a proxy's own authentication
            if _FRAME.fullmatch(request.scope["path"]) and self._sessions.redeem_pass(request):
                return PERSON
            file = _FILE.fullmatch(request.scope["path"])
            if file and self._sessions.opens_file(request, file[1]):
                return PERSON
            return PERSON if self._sessions.is_signed_in(request) else None
        if same(secret.strip(), self._token):
            return PERSON
        bot = await self._caller.soon(tokens.bearer, secret.strip())
        return bot and bot._replace(run=request.headers.get("bus-run") or None)

    async def _sign_in(self, request: Request) -> Response:
        """Trade the ticket in the request's body for a session."""
        given = b""
        with suppress(ClientDisconnect):
            async for chunk in request.stream():
                if len(given := given + chunk) > MAX_TICKET_BYTES:
                    break
        if not is_valid_ticket(given.decode("latin-1"), self._token):
            return _unauthorized()
        secure = self._public.scheme == "https" and (
            _hostname(request.headers["host"]) == self._public.hostname
            or request.headers.get("x-forwarded-proto") == "https"
        )
        return self._sessions.begin(request, secure=secure)

    def _is_our_host(self, host: str) -> bool:
        """Guard against DNS rebinding, which needs a name and so cannot use an IP address."""
        if not (name := _hostname(host)):
            return False
        if name in LOOPBACK or name in (self._web.host.lower(), self._public.hostname):
            return True
        is_exposed = self._web.host not in LOOPBACK
        return is_exposed and (_is_address(name) or name == socket.gethostname().lower())

    def _is_from_another_site(self, request: HTTPConnection) -> bool:
        headers = request.headers
        if origin := headers.get("origin"):
            ours = f"http://{headers['host']}", f"https://{headers['host']}"
            public = f"{self._public.scheme}://{self._public.netloc}"
            return origin.lower() not in map(str.lower, (*ours, public))
        # Following a link here is fine. Being fetched or framed by another page is not.
        followed = (
            request.scope.get("method") == "GET" and headers.get("sec-fetch-dest") == "document"
        )
        return headers.get("sec-fetch-site") in ("cross-site", "same-site") and not followed


def _shell_path(request: Request) -> str | None:
    """Return the path of the empty page whose script signs a browser in and loads the real one."""
    path = request.scope["path"]
    if request.method != "GET" or "text/html" not in request.headers.get("accept", ""):
        return None
    if _FRAME.fullmatch(path):
        return "/shell/frame"
    return "/shell" if path in ("/", "/needs", "/status") else None


def _unauthorized() -> Response:
    why = "This needs a valid token. See `bus token`, or `bus open` for the board."
    response = problem(401, "Forbidden", why)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _hostname(host: str) -> str | None:
    try:
        parts = urlsplit(f"//{host}")
        return parts.hostname if parts.netloc == host and "@" not in host else None
    except ValueError:
        return None


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
