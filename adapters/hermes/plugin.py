"""Registers the plugin with Hermes. Installed copies of `loader.py` name both functions."""

import asyncio
import os
import sys
from types import ModuleType
from typing import Any

from adapters.hermes import groups, terminal, tools, updates
from adapters.hermes.gateway import Gateway
from adapters.hermes.link import Link
from adapters.hermes.maintenance import Maintenance
from adapters.hermes.sessions import Sessions
from adapters.hermes.waker import Waker
from bus.errors import BusError

FUNCTIONS = (
    "crossbot_send",
    "crossbot_respond",
    "crossbot_get_history",
    "run_maintenance",
    "kanban_status",
)


def register(ctx: Any, link: Link) -> None:
    os.environ["BUS_HOME"] = str(link.home.path)  # for `bus` in the agent's terminal
    chats, maintenance = Gateway(link), Maintenance(link)
    sessions = Sessions(link, Waker(ctx.inject_message), chats)

    def pre_gateway_dispatch(event: Any, gateway: Any = None, **_: Any) -> dict[str, str] | None:
        if groups.in_a_group(event):  # for when there was no daemon to ask
            setup, bot = maintenance.setup(), link.bot(getattr(event.source, "profile", None))
            if groups.is_for_others(event, bot, setup["topics"], setup["mentions"]):
                return {"action": "skip", "reason": "addressed to another bot"}
        if gateway:
            chats.hear(event, gateway)
        return None

    async def kanban_status(_: str = "") -> str:
        try:
            return await asyncio.to_thread(link.functions().kanban_status)
        except BusError as error:
            return f"Crossbus: {error}"

    for name in vars(Sessions):
        if not name.startswith("_"):
            ctx.register_hook(name, getattr(sessions, name))
    ctx.register_hook("on_session_end", maintenance.refresh_if_stale)
    ctx.register_hook("pre_gateway_dispatch", pre_gateway_dispatch)
    ctx.register_command("kanban-status", kanban_status, description="The state of the bus")
    terminal.register(link)
    tools.register(ctx, link)
    updates.register(ctx, link.home)
    old = sys.modules["plugins.kanban_context"] = ModuleType("plugins.kanban_context")
    vars(old).update(functions(link))


def functions(link: Link) -> dict[str, Any]:
    """Return kanban-context's public functions, by name."""
    bound = link.functions()
    return {name: getattr(bound, name) for name in FUNCTIONS}
