"""The tools for the program that started this process."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from mcp.server import MCPServer

from adapters.client import Client
from adapters.mcp.server import build
from bus.actor import Actor, identify

if TYPE_CHECKING:
    from bus.store.engine import Store

NAMELESS = "mcp"


def server(bot: str | None, patience: float) -> MCPServer:
    """Each call is identified afresh, since one server may outlive a session or serve several."""
    first = Client(_agent(bot, {}))
    return build(lambda meta: _Sharing(_agent(bot, meta), first), patience)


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
