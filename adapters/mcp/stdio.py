"""The tools for the program that started this process."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import anyio
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from adapters.client import Client
from adapters.mcp.server import build
from bus.base.actor import Actor, identify

if TYPE_CHECKING:
    from bus.store.engine import Store

NAMELESS = "mcp"


def server(bot: str | None, patience: float) -> Server[Any]:
    """Each call is identified afresh, since one server may outlive a session or serve several."""
    first = Client(_agent(bot, {}))
    return build(lambda meta: _Sharing(_agent(bot, meta), first), patience)


async def serve(tools: Server[Any]) -> None:
    """Until stdin ends.

    A client that tires of waiting for the answer to its probe for the newer protocol falls back on
    the older one. The SDK would refuse that, so probes get a connection of their own.
    """
    to_probes, probes = anyio.create_memory_object_stream[SessionMessage | Exception]()
    to_others, others = anyio.create_memory_object_stream[SessionMessage | Exception]()
    options = tools.create_initialization_options()
    async with stdio_server() as (incoming, outgoing), anyio.create_task_group() as group:
        group.start_soon(tools.run, probes, outgoing.clone(), options)
        group.start_soon(tools.run, others, outgoing, options)
        async with incoming, to_probes, to_others:
            async for item in incoming:
                method = isinstance(item, SessionMessage) and getattr(item.message, "method", None)
                await (to_probes if method == "server/discover" else to_others).send(item)


def _agent(bot: str | None, meta: Mapping[str, Any]) -> Actor:
    # Codex names its session here, and in no variable.
    thread = meta.get("x-codex-turn-metadata", {}).get("session_id") or meta.get("threadId")
    actor = identify(bot, thread=thread)
    return actor._replace(name=NAMELESS, person=False, guessed=True) if actor.person else actor


class _Sharing(Client):
    """With no daemon, all calls use one store."""

    def __init__(self, actor: Actor, owner: Client) -> None:
        super().__init__(actor)
        self._owner = owner

    def store(self) -> "Store":
        return self._owner.store()
