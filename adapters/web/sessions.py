"""Browser sessions. A request needs both a cookie and a header, as either alone can leak.

Browsers send the cookie to every other port of the host. The header's value is kept in the page's
local storage, and some proxies log it. A teammate's begins with the number of their token.
"""

import re
import secrets
import time

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, Response

from adapters.web.token import derive, same
from bus.base.actor import Actor

HEADER = "bus-session"
COOKIE_LIFETIME = 365 * 86400
PASS_LIFETIME = 10


class Sessions:
    def __init__(self, token: str) -> None:
        self._token = token
        self._cookie = f"crossbus-{derive(token, 'name')[:8]}"  # a host may have several buses
        self._passes: dict[tuple[str, str], float] = {}

    def begin(self, request: HTTPConnection, actor: Actor, *, secure: bool) -> Response:
        """Start a session, keeping any existing cookie, which a board on another port may use."""
        browser = self._browser_id(request) or secrets.token_hex(16)
        response = JSONResponse({"session": self._sign(actor, f"session {browser}")})
        response.set_cookie(self._cookie, browser, COOKIE_LIFETIME, secure=secure, httponly=True)
        return response

    def end(self) -> Response:
        response = JSONResponse(None)
        response.delete_cookie(self._cookie, httponly=True)
        return response

    def is_signed_in(self, request: HTTPConnection, actor: Actor) -> bool:
        browser, given = self._browser_id(request), request.headers.get(HEADER, "")
        return bool(browser) and same(given, self._sign(actor, f"session {browser}"))

    def issue_pass(self, request: HTTPConnection) -> Response:
        """Issue a one-time pass for this browser's frame, which cannot send the header."""
        now, secret = time.monotonic(), secrets.token_hex(16)
        self._passes = {key: expiry for key, expiry in self._passes.items() if expiry > now}
        self._passes[self._browser_id(request), secret] = now + PASS_LIFETIME
        return JSONResponse({"pass": secret})

    def redeem_pass(self, request: HTTPConnection) -> bool:
        key = self._browser_id(request), request.query_params.get("pass", "")
        return self._passes.pop(key, 0) > time.monotonic()

    def file_url(self, request: HTTPConnection, actor: Actor, id: str) -> str:
        """Return a file's address for this browser. A picture or a link cannot send the header."""
        return f"files/{id}?key={self._file_key(request, actor, id)}"

    def opens_file(self, request: HTTPConnection, actor: Actor, id: str) -> bool:
        given = request.query_params.get("key", "")
        return bool(self._browser_id(request)) and same(given, self._file_key(request, actor, id))

    def _file_key(self, request: HTTPConnection, actor: Actor, id: str) -> str:
        return self._sign(actor, f"file {self._browser_id(request)} {id}")

    def _browser_id(self, request: HTTPConnection) -> str:
        given = request.cookies.get(self._cookie, "")
        return given if re.fullmatch("[0-9a-f]{32}", given) else ""

    def _sign(self, actor: Actor, purpose: str) -> str:
        if not actor.token:
            return derive(self._token, purpose)
        return f"{actor.token}.{derive(self._token, f'token {actor.token} {actor.name} {purpose}')}"


def claimed_token(proof: str) -> int | None:
    """Return the number of the token that a session or a file's key claims. The operator has none."""
    found = re.match(r"([0-9]{1,18})\.", proof)
    return int(found[1]) if found else None
