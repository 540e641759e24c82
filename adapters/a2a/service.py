"""Serving's place in `bus status` and `bus doctor`. The web service answers its requests."""

from starlette.types import ASGIApp

from adapters.a2a import require_sdk
from adapters.api.routes import problem
from bus.core.hosts import Check
from bus.errors import ConfigError
from bus.settings import Settings
from bus.store.engine import Store
from dispatcher.daemon import Daemon


async def run(daemon: Daemon) -> None:
    _check(daemon.store.settings)
    await daemon.started("a2a", "each bot is at /a2a/BOT on the web port")


def diagnose(store: Store) -> list[Check]:
    try:
        _check(store.settings)
    except ConfigError as error:
        return [Check("a2a", False, str(error))]
    return []


def create_app(store: Store) -> ASGIApp:
    try:
        _check(store.settings)
    except ConfigError as error:
        return problem(503, "ConfigError", str(error))
    from adapters.a2a.app import App

    return App(store)


def _check(settings: Settings) -> None:
    require_sdk("a2a.enabled")
    if not settings.web.enabled:
        raise ConfigError("a2a.enabled serves on the web port, so it needs web.enabled.")
