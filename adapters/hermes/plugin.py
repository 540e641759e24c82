"""What the plugin gives Hermes."""

import asyncio
import os
import sys
from types import ModuleType
from typing import Any

from adapters.hermes import groups, tools
from adapters.hermes.link import Link
from adapters.hermes.sessions import Sessions
from adapters.hermes.upkeep import Upkeep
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
    sessions, upkeep = Sessions(link), Upkeep(link)

    def pre_gateway_dispatch(event: Any, **_: Any) -> dict[str, str] | None:
        if groups.in_a_group(event):
            setup, bot = upkeep.setup(), link.bot(getattr(event.source, "profile", None))
            if groups.is_for_others(event, bot, setup["topics"], setup["mentions"]):
                return {"action": "skip", "reason": "addressed to another bot"}
        return None

    async def kanban_status(_: str = "") -> str:
        try:
            return await asyncio.to_thread(link.functions().kanban_status)
        except BusError as error:
            return f"Crossbus: {error}"

    for hook in Sessions.HOOKS:
        ctx.register_hook(hook, getattr(sessions, hook))
    ctx.register_hook("on_session_end", upkeep.tick)
    ctx.register_hook("pre_gateway_dispatch", pre_gateway_dispatch)
    ctx.register_command("kanban-status", kanban_status, description="The state of the bus")
    tools.register(ctx, link)
    old = sys.modules["plugins.kanban_context"] = ModuleType("plugins.kanban_context")
    vars(old).update(functions(link))


def functions(link: Link) -> dict[str, Any]:
    """kanban-context's, by name."""
    bound = link.functions()
    return {name: getattr(bound, name) for name in FUNCTIONS}
