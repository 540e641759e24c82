"""The tools for the program that started this process."""

from collections.abc import Callable
from functools import partial
from typing import Any

from anyio import from_thread, to_thread
from mcp.server import MCPServer

from adapters.client import Client
from adapters.mcp.server import build
from bus.actor import Actor, identify

NAMELESS = "mcp"


def server(bot: str | None, patience: float) -> MCPServer:
    return build(_ClientLine(bot), patience)


class _ClientLine:
    def __init__(self, bot: str | None) -> None:
        self._bot = bot
        self._client = Client(self._actor())

    async def read(self, name: str, /, **args: Any) -> Any:
        return await self._call(partial(self._client.read, name, **args))

    async def write(self, name: str, /, **args: Any) -> Any:
        write = self._client.send if name == "send" else partial(self._client.write, name)
        return await self._call(partial(write, **args))

    async def wait(self, name: str, id: int, timeout: float) -> Any:
        def ended(found: Any) -> bool:
            from_thread.check_cancelled()
            return bool(found["status"] != "pending")

        return await self._call(partial(self._client.wait, name, ended, timeout, id=id))

    async def _call(self, call: Callable[[], Any]) -> Any:
        # A session gets its card after its tools have started, and a new one when it is cleared.
        self._client.actor = self._actor()
        return await to_thread.run_sync(call, abandon_on_cancel=True)

    def _actor(self) -> Actor:
        actor = identify(self._bot)
        return actor._replace(name=NAMELESS, person=False, guessed=True) if actor.person else actor
