"""A browser's sign-in. It has two halves, and neither is of use alone.

One is a cookie, which browsers also send to every other port of the host. The other is kept in
the page's own storage and sent as a header, which some proxies log.
"""

import re
import secrets
import time

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, Response

from adapters.web.token import derive, same

HEADER = "bus-session"
SIGNED_IN_FOR = 365 * 86400
PASS_LIFE = 10


class Sessions:
    def __init__(self, token: str) -> None:
        self._token = token
        self._cookie = f"crossbus-{derive(token, 'name')[:8]}"  # a host may have several buses
        self._passes: dict[tuple[str, str], float] = {}

    def begin(self, request: HTTPConnection, *, secure: bool) -> Response:
        """A cookie that is there already stays, as the board may be signed in on another port too."""
        browser = self._browser(request) or secrets.token_hex(16)
        response = JSONResponse({"session": self._session(browser)})
        response.set_cookie(self._cookie, browser, SIGNED_IN_FOR, secure=secure, httponly=True)
        return response

    def is_signed_in(self, request: HTTPConnection) -> bool:
        browser = self._browser(request)
        return bool(browser) and same(request.headers.get(HEADER, ""), self._session(browser))

    def issue_pass(self, request: HTTPConnection) -> Response:
        """A frame cannot send a header, so its address takes a pass, for this browser and one use."""
        now, secret = time.monotonic(), secrets.token_hex(16)
        self._passes = {key: until for key, until in self._passes.items() if until > now}
        self._passes[self._browser(request), secret] = now + PASS_LIFE
        return JSONResponse({"pass": secret})

    def spend_pass(self, request: HTTPConnection) -> bool:
        key = self._browser(request), request.query_params.get("pass", "")
        return self._passes.pop(key, 0) > time.monotonic()

    def _browser(self, request: HTTPConnection) -> str:
        given = request.cookies.get(self._cookie, "")
        return given if re.fullmatch("[0-9a-f]{32}", given) else ""

    def _session(self, browser: str) -> str:
        return derive(self._token, f"session {browser}")
