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

from adapters.api.routes import PREFIX, problem
from adapters.web.sessions import HEADER, Sessions, claimed_token
from adapters.web.token import is_valid_ticket, operator_token, same
from bus.base.actor import PERSON, Actor
from bus.base.operation import PUBLISHED
from bus.core import access, tokens
from bus.core.caller import Caller
from bus.errors import Forbidden, StoreError
from bus.store.engine import Store

LOOPBACK = frozenset({"localhost", "127.0.0.1", "::1"})
RELAY = "/relay/"  # for Plannotator's sandboxed page; the relay checks its own key
A2A = "/a2a/"  # its cards are public, and it refuses the rest in its own format
MAX_TICKET_BYTES = 256
_FRAME = re.compile(r"/plannotator/[0-9]+")
_FILE = re.compile(r"/files/([\w-]+)", re.ASCII)
# Besides operations, the routes that a teammate may post to. Each acts only through a `Caller`.
_TEAM_ROUTES = re.compile(rf"/mcp/?|{PREFIX}/(upload|web_address)")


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
        except Forbidden as error:
            answer = problem(403, "Forbidden", str(error))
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
        if path.startswith(A2A):
            if actor := await self._identify(request):
                request.scope["state"] = {"actor": actor}
            return None
        if (request.method, path) == ("POST", "/sign-in"):
            return await self._sign_in(request)
        if (request.method, path) == ("POST", "/sign-out"):
            return self._sessions.end()
        if not (actor := await self._identify(request)):
            if shell := _shell_path(request):
                request.scope["path"] = shell
                return None
            return _unauthorized()
        if not actor.person and not path.startswith("/api/") and path.rstrip("/") != "/mcp":
            return problem(403, "Forbidden", "A bot's token opens no page.")
        if not _is_for_the_team(request.method, path):
            access.refuse_teammate(actor, f"{request.method} {path[:200]}")
        if (request.method, path) == ("POST", "/pass"):
            return self._sessions.issue_pass(request)
        request.scope["state"] = {
            "actor": actor,
            "file_url": partial(self._sessions.file_url, request, actor),
        }
        return None

    async def _identify(self, request: HTTPConnection) -> Actor | None:
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":  # other schemes may be a proxy's own authentication
            return await self._identify_browser(request)
        if same(secret.strip(), self._token):
            return PERSON
        actor = await self._caller.soon(tokens.bearer, secret.strip())
        if actor and actor.confined:
            return actor._replace(run=request.headers.get("bus-run") or None)
        return actor and actor._replace(person="bus-agent" not in request.headers)

    async def _identify_browser(self, request: HTTPConnection) -> Actor | None:
        if _FRAME.fullmatch(request.scope["path"]) and self._sessions.redeem_pass(request):
            return PERSON
        if file := _FILE.fullmatch(request.scope["path"]):
            actor = await self._claimed(request.query_params.get("key", ""))
            if actor and self._sessions.opens_file(request, actor, file[1]):
                return actor
        actor = await self._claimed(request.headers.get(HEADER, ""))
        return actor if actor and self._sessions.is_signed_in(request, actor) else None

    async def _claimed(self, proof: str) -> Actor | None:
        """Return who a session or a key says it is for. The caller must check its signature."""
        if (id := claimed_token(proof)) is None:
            return PERSON
        with suppress(Forbidden):
            return await self._caller.soon(tokens.teammate, id)
        return None

    async def _sign_in(self, request: Request) -> Response:
        """Trade the operator's ticket or a teammate's token in the request's body for a session."""
        given = b""
        with suppress(ClientDisconnect):
            async for chunk in request.stream():
                if len(given := given + chunk) > MAX_TICKET_BYTES:
                    break
        secret = given.decode("latin-1").strip()
        is_operator = is_valid_ticket(secret, self._token)
        actor = PERSON if is_operator else await self._caller.soon(tokens.bearer, secret)
        if not (actor and actor.person):
            return _unauthorized()
        secure = self._public.scheme == "https" and (
            _hostname(request.headers["host"]) == self._public.hostname
            or request.headers.get("x-forwarded-proto") == "https"
        )
        return self._sessions.begin(request, actor, secure=secure)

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


def _is_for_the_team(method: str, path: str) -> bool:
    """Whether a teammate may use a route. One that changes things is the operator's by default."""
    if path.startswith("/plannotator/"):  # a program of its own, which can read the server's files
        return False
    is_operation = path.removeprefix(f"{PREFIX}/") in PUBLISHED
    return method in ("GET", "HEAD") or is_operation or bool(_TEAM_ROUTES.fullmatch(path))


def _shell_path(request: Request) -> str | None:
    """Return the path of the empty page whose script signs a browser in and loads the real one."""
    path = request.scope["path"]
    if request.method != "GET" or "text/html" not in request.headers.get("accept", ""):
        return None
    if _FRAME.fullmatch(path):
        return "/shell/frame"
    return "/shell" if path in ("/", "/costs", "/needs", "/people", "/status") else None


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
