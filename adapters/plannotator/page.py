"""The pages in the review panel's frame: Plannotator's own, sandboxed, and notices in its place."""

import json
import re
from contextlib import suppress
from html import escape
from importlib.resources import files
from pathlib import Path

from starlette.responses import HTMLResponse, Response

from adapters.plannotator import release
from bus.base.files import save
from bus.base.home import Home
from bus.errors import Invalid

HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}
MAX_PREFERENCES_BYTES = 2**16
# Plannotator opens with a dialog for each of these cookies that is missing.
_DISMISSED_DIALOGS = {
    "plannotator-permission-mode-configured": "true",
    "plannotator-plan-look-choice-resolved": "true",
    "plannotator-plan-look-v2": "resolved",
    "plannotator-look-feel-announcement-seen": "2",
    "plannotator-vim-mode-announcement-seen": "2",
    "plannotator-plan-ai-announcement-seen": "1",
    "plannotator-edit-mode-announcement-seen": "1",
    "plannotator-announce-tui-herdr-seen": "1",
    "plannotator-announce-ask-session-seen": "1",
    "plannotator-announce-agent-tool-seen": "1",
    "plannotator-announce-inbox-seen": "1",
}
_SANDBOX_POLICY = (
    "sandbox allow-scripts allow-forms allow-modals allow-downloads allow-popups "
    "allow-popups-to-escape-sandbox; default-src 'self' data: blob:; "
    "script-src 'unsafe-inline' 'unsafe-eval' data: blob:; style-src 'unsafe-inline' data:; "
    "form-action 'none'; base-uri 'none'; frame-ancestors 'self'"
)
_NOTICE_POLICY = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'self'"
_NOTICE = """<!doctype html><html lang="en"><meta name="color-scheme" content="light dark">
<title>Plannotator</title><body style="margin: 2em; font: 14px/1.5 system-ui; overflow-wrap: anywhere">
"""
_DOCTYPE = re.compile(rb"\s*<!doctype[^>]*>|", re.IGNORECASE)


def sandboxed(html: bytes, key: str, home: Home) -> Response:
    given = {"relay": "../relay/", "key": key, "cookies": _DISMISSED_DIALOGS | _preferences(home)}
    literal = json.dumps(given).replace("<", "\\u003c")
    shim = files(__package__).joinpath("sandbox.js").read_text()
    script = f"<script>{{const given = {literal};\n{shim}}}</script>".encode()
    patched = _DOCTYPE.sub(lambda doctype: doctype[0] + script, html, count=1)
    return HTMLResponse(patched, headers=HEADERS | {"Content-Security-Policy": _SANDBOX_POLICY})


def notice(text: str, status: int, more: str = "") -> Response:
    headers = HEADERS | {"Content-Security-Policy": _NOTICE_POLICY}
    return HTMLResponse(f"{_NOTICE}<p>{escape(text)}</p>{more}", status, headers)


def starting() -> Response:
    text = "Plannotator is starting. The first time, it has about 150 MB to fetch."
    return notice(text, 202, '<meta http-equiv="refresh" content="1">')


def failed(error: str) -> Response:
    return notice(error, 503, '<p>The review is still open. <a href="?again=1">Try again</a>')


def save_preferences(home: Home, cookies: dict[str, str]) -> None:
    if len(text := json.dumps(cookies)) > MAX_PREFERENCES_BYTES:
        raise Invalid(f"Preferences take up to {MAX_PREFERENCES_BYTES} bytes.")
    save(_preferences_file(home), text)


def _preferences(home: Home) -> dict[str, str]:
    with suppress(FileNotFoundError, ValueError):
        return dict(json.loads(_preferences_file(home).read_text()))
    return {}


def _preferences_file(home: Home) -> Path:
    return release.folder(home) / "preferences.json"
