"""Crossbus: a message bus for AI agents."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bus.base.version import __version__ as __version__

if TYPE_CHECKING:
    from bus.api.asynchronous import AsyncBus as AsyncBus
    from bus.api.asynchronous import AsyncJob as AsyncJob
    from bus.api.synchronous import Bus as Bus
    from bus.api.synchronous import Job as Job
    from bus.api.values import File as File
    from bus.api.values import Message as Message
    from bus.compat.kanban_api import crossbot_get_history as crossbot_get_history
    from bus.compat.kanban_api import crossbot_respond as crossbot_respond
    from bus.compat.kanban_api import crossbot_send as crossbot_send
    from bus.compat.kanban_api import kanban_status as kanban_status
    from bus.compat.kanban_api import run_maintenance as run_maintenance
    from bus.errors import BusError as BusError
    from bus.errors import Unanswered as Unanswered
    from bus.errors import WaitTimeout as WaitTimeout


# Imported on first use, as the command line loads this package on every turn of every agent.
_MODULES = {
    "api.synchronous": ("Bus", "Job"),
    "api.asynchronous": ("AsyncBus", "AsyncJob"),
    "errors": ("BusError", "Unanswered", "WaitTimeout"),
    "api.values": ("File", "Message"),
    "compat.kanban_api": (
        "crossbot_send",
        "crossbot_respond",
        "crossbot_get_history",
        "run_maintenance",
        "kanban_status",
    ),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"bus.{module}"), name)
    raise AttributeError(f"module 'bus' has no attribute {name!r}")
