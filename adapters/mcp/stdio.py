"""The tools for the program that started this process."""

from mcp.server import MCPServer

from adapters.client import Client
from adapters.mcp.server import build
from bus.actor import Actor, identify

NAMELESS = "mcp"


def server(bot: str | None, patience: float) -> MCPServer:
    bus = Client(_agent(bot))

    def client() -> Client:
        # A session may get its card after its tools have started, and a new one when it is cleared.
        bus.actor = _agent(bot)
        return bus

    return build(client, patience)


def _agent(bot: str | None) -> Actor:
    actor = identify(bot)
    return actor._replace(name=NAMELESS, person=False, guessed=True) if actor.person else actor
