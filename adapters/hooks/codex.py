"""The installer for Codex."""

import re
import tomllib
from typing import Any

import tomlkit
from tomlkit.items import InlineTable

from adapters.hooks.files import nested
from adapters.hooks.installing import TIMEOUT, Installer, Setup
from bus.base.agents import CODEX
from dispatcher.agents.common import SERVER

SERVERS = "mcp_servers"
_OUR_HEADER = re.compile(rf"\s*\[{SERVERS}\.{SERVER}[].]")


def _configure(setup: Setup) -> None:
    with setup.json(setup.folder / "hooks.json") as settings:
        setup.hooks(settings, timeout=TIMEOUT)
    with (
        setup.editing(setup.folder / "config.toml", tomllib.loads, _with_server) as settings,
        nested(settings, SERVERS, {}) as servers,
    ):
        setup.server(
            servers,
            default_tools_approval_mode="approve",
            omit_tools_from=["deferred", "code_mode"],  # or newer models must search for them
            startup_timeout_sec=60,
        )
    setup.skill()


def _with_server(text: str, settings: Any) -> str:
    """Return config.toml with our table last, as text: tomlkit would put it among dotted keys."""
    document = tomlkit.parse(_without_our_tables(text))
    servers, entry = document.get(SERVERS, {}), settings.get(SERVERS, {}).get(SERVER)
    servers.pop(SERVER, None)
    if entry and isinstance(servers, InlineTable):  # TOML lets no later table extend an inline one
        servers[SERVER] = entry
        return tomlkit.dumps(document)
    ours = tomlkit.dumps({SERVERS: {SERVER: entry}}) if entry else ""
    return "\n".join(f"{one.rstrip()}\n" for one in (tomlkit.dumps(document), ours) if one.strip())


def _without_our_tables(text: str) -> str:
    """Remove our tables. Comments stay, as one below a table is usually about the next."""
    kept, inside = [], False
    for line in text.split("\n"):
        if line.lstrip().startswith("["):
            inside = bool(_OUR_HEADER.match(line))
        if not inside or line.lstrip().startswith("#"):
            kept.append(line)
    return "\n".join(kept)


_INSTALLER = Installer(
    CODEX,
    _configure,
    "Trust the hooks when Codex asks at its next start, or with /hooks: until then it skips them.",
    "It may use the bus's tools without asking.",
)
install, remove = _INSTALLER.install, _INSTALLER.remove
