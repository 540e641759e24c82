"""The services that `bus serve` runs beside the dispatcher. Each is imported only if enabled.

A service's module has `run(daemon)`, and may have `diagnose(store)` for `bus doctor`.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module

from bus.core.hosts import Check
from bus.settings import Settings
from bus.store.engine import Store
from dispatcher.daemon import Daemon, Service


def _telegram(settings: Settings) -> object:
    bots = {name: (bot.telegram, bot.agent) for name, bot in settings.bots.items() if bot.telegram}
    return bots and (bots, settings.telegram)


def _task_folders(settings: Settings) -> object:
    boards = settings.boards.items()
    return {name: (board.path, board.tasks_folder) for name, board in boards if board.tasks_folder}


# Each service's module, and a function that returns its settings, or a false value if it is off.
_TABLE: dict[str, tuple[str, Callable[[Settings], object]]] = {
    "socket": ("adapters.api.local", lambda _: True),
    "mcp": ("adapters.mcp.service", lambda s: {"agents": any(b.agent for b in s.bots.values())}),
    "web": ("adapters.web.service", lambda s: s.web.enabled and s.web),
    "a2a": ("adapters.a2a.service", lambda s: s.a2a.enabled and (s.a2a, s.web.enabled)),
    "sessions": ("adapters.hooks.service", lambda _: True),
    "webhooks": ("adapters.webhooks", lambda s: any(bot.webhook for bot in s.bots.values())),
    "remote calls": ("adapters.a2a.calling", lambda s: bool(s.remote_bots)),
    "remote bot": ("adapters.a2a.probing", lambda s: s.remote_bots),
    "alerts": ("adapters.alerts", lambda s: s.alerts.enabled),
    "telegram": ("adapters.telegram.service", _telegram),
    "bb": ("adapters.bb.service", lambda s: s.bb.url),
    "plannotator": (
        "adapters.plannotator.service",
        lambda s: s.plannotator.enabled and s.plannotator,
    ),
    "backup schedule": ("dispatcher.backups", lambda s: s.backups.cron and s.backups),
    "task files": ("adapters.markdown.service", _task_folders),
}


async def _run(module: str, daemon: Daemon) -> None:
    await import_module(module).run(daemon)


SERVICES = [Service(name, partial(_run, module), on) for name, (module, on) in _TABLE.items()]


def diagnose(store: Store) -> list[Check]:
    modules = [import_module(module) for module, on in _TABLE.values() if on(store.settings)]
    return [check for one in modules if hasattr(one, "diagnose") for check in one.diagnose(store)]
