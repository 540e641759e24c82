"""MCP over stdin and stdout, for the agent program that started this process."""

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

DEFAULT_NAME = "mcp"


def server(bot: str | None, patience: float) -> Server[Any]:
    """Build the server. It identifies each call's caller, as it may serve several sessions."""
    first = Client(_identify_agent(bot, {}))
    return build(lambda meta: _SharedStoreClient(_identify_agent(bot, meta), first), patience)


async def serve(tools: Server[Any]) -> None:
    """Serve until stdin ends.

    A client whose probe for the newer protocol times out falls back to the older one. The SDK
    refuses that on the same connection, so probes get a connection of their own.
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


def _identify_agent(bot: str | None, meta: Mapping[str, Any]) -> Actor:
    # Codex passes its session id here, and not in the environment.
    thread = meta.get("x-codex-turn-metadata", {}).get("session_id") or meta.get("threadId")
    actor = identify(bot, thread=thread)
    return actor._replace(name=DEFAULT_NAME, person=False, guessed=True) if actor.person else actor


class _SharedStoreClient(Client):
    """A client that uses another's store, so that without a daemon only one is opened."""

    def __init__(self, actor: Actor, owner: Client) -> None:
        super().__init__(actor)
        self._owner = owner

    def store(self) -> "Store":
        return self._owner.store()
