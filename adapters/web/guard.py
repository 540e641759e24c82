"""Who may come in by the TCP port: a known Host, no other site's page, and always a token."""

import ipaddress
import socket
from urllib.parse import urlencode, urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from adapters.api.routes import problem
from adapters.web.token import derive, operator_token, same, signs_in
from bus import tokens
from bus.actor import PERSON, Actor
from bus.caller import Caller
from bus.errors import StoreError
from bus.store.engine import Store

LOOPBACK = frozenset({"localhost", "127.0.0.1", "::1"})
RELAY = "/relay/"  # for Plannotator's sandboxed page, whose token is the next part of the path
SIGNED_IN_FOR = 365 * 86400
_SIGN_IN = """<!doctype html><html lang="en"><meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark"><title>Sign in to Crossbus</title>
<h1>Sign in to Crossbus</h1>
<p>Run <code>bus open</code>, or follow the link that <code>bus open --print</code> gives."""


class Guard:
    """Sets `scope["state"]["actor"]`, and takes the path of `public_url` off the request's."""

    def __init__(self, app: ASGIApp, store: Store) -> None:
        self._app = app
        self._caller = Caller(store)
        self._web = store.settings.web
        self._public = urlsplit(self._web.public_url or "")
        self._token = operator_token(store.home)
        # Browsers share cookies between ports, so each bus has its own, and none holds the token.
        self._cookie = f"crossbus-{derive(self._token, 'name')[:8]}"
        self._session = derive(self._token, "session")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        prefix = self._public.path.rstrip("/")
        if scope["path"].startswith(f"{prefix}/"):  # the proxy left it on
            scope["path"] = scope["path"].removeprefix(prefix)
        try:
            refusal = await self._admit(HTTPConnection(scope))
        except StoreError as error:
            refusal = problem(503, "StoreError", str(error))
        await (refusal or self._app)(scope, receive, send)

    async def _admit(self, request: HTTPConnection) -> Response | None:
        path = request.scope["path"]
        if not self._is_our_host(request.headers.get("host", "")):
            return problem(403, "Forbidden", "That Host is not this bus's. Set web.public_url.")
        if path.startswith(RELAY):
            return None
        if self._is_from_another_site(request):
            return problem(403, "Forbidden", "Requests from other sites are refused.")
        if path == self._public.path.rstrip("/"):  # relative addresses need the slash
            return RedirectResponse(f"{path}/?{request.scope['query_string'].decode('latin-1')}")
        is_page = not path.startswith("/api/") and path.rstrip("/") != "/mcp"
        if is_page and signs_in(request.query_params.get("token", ""), self._token):
            return self._sign_in(request)
        if not (actor := await self._identify(request)):
            challenge = problem(401, "Forbidden", "This needs a valid token. See `bus token`.")
            challenge = HTMLResponse(_SIGN_IN, 401) if is_page else challenge
            challenge.headers["WWW-Authenticate"] = "Bearer"
            return challenge
        if is_page and not actor.person:
            return problem(403, "Forbidden", "A bot's token opens no page.")
        request.scope["state"] = {"actor": actor}
        return None

    async def _identify(self, request: HTTPConnection) -> Actor | None:
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":  # a proxy may have a sign-in of its own
            return PERSON if same(request.cookies.get(self._cookie, ""), self._session) else None
        if same(secret.strip(), self._token):
            return PERSON
        bot = await self._caller.soon(tokens.bearer, secret.strip())
        return bot and bot._replace(run=request.headers.get("bus-run") or None)

    def _sign_in(self, request: HTTPConnection) -> Response:
        """Trade the link's token for a cookie, and take it out of the address bar."""
        rest = urlencode([pair for pair in request.query_params.items() if pair[0] != "token"])
        page = "status" if request.scope["path"] == "/status" else ""
        response = RedirectResponse(f"./{page}{'?' * bool(rest)}{rest}", 303)
        secure = self._public.scheme == "https" and (
            _name(request.headers["host"]) == self._public.hostname
            or request.headers.get("x-forwarded-proto") == "https"
        )
        response.set_cookie(
            self._cookie, self._session, SIGNED_IN_FOR, secure=secure, httponly=True
        )
        return response

    def _is_our_host(self, host: str) -> bool:
        """Another site can point a name of its own at us, but cannot be an address."""
        if not (name := _name(host)):
            return False
        if name in LOOPBACK or name in (self._web.host.lower(), self._public.hostname):
            return True
        listens_afar = self._web.host not in LOOPBACK
        return listens_afar and (_is_address(name) or name == socket.gethostname().lower())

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


def _name(host: str) -> str | None:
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
