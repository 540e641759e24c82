"""Gets each answer to the Telegram chat that delegated, once, and the session's questions too.

The daemon posts an answer, unless the model is waiting for it, and so will pass it on.
"""

from collections.abc import Callable, Sequence
from typing import Any

from adapters import fan_out
from adapters.client import Client
from adapters.hermes.link import Link, PluginClient
from bus.base.actor import Actor
from bus.errors import BusError, Unanswered

Json = dict[str, Any]
TOOLS = ("send", "ask", "tell", "wait", "question", "review_plan")
WILL_BE_POSTED = (
    "The answer will be posted in this chat. End your turn, unless you need it to go on."
)
WAS_POSTED = "The person has been sent this answer already. Do not repeat it."


class ChatClient(PluginClient):
    """A client for one tool call of a session that is in the chat `origin`."""

    def __init__(self, actor: Actor, link: Link, origin: Json) -> None:
        super().__init__(actor, link)
        self._origin = origin
        self._awaited: Sequence[int] = ()

    def send(self, **args: Any) -> Any:
        if not args.get("awaited"):
            return super().send(**args, origin=self._origin)
        sent = super().send(**args, origin=self._origin | {"awaited": True})
        self._awaited = (sent["id"],)
        return sent

    def write(self, name: str, /, **args: Any) -> Any:
        if name in ("question", "review"):
            args["origin"] = self._origin
        result = super().write(name, **args)
        if name in ("send_many", "tell"):
            sent = result if name == "send_many" else [result]
            self._answer_here([one["id"] for one in sent], awaited=bool(args.get("awaited")))
        return result

    def run(self, name: str, args: Json, tool: Callable[[Client], Json]) -> Json:
        """Run a tool, and leave to the daemon each answer that the model did not get from it."""
        posted = []
        if name == "wait" and not args["id"].strip().lower().startswith("d"):
            ids = self.read("own_messages", ids=fan_out.split(args["id"]))
            posted = self._answer_here(ids, awaited=True)
        try:
            result = tool(self)
        except BusError as error:
            if self._awaited and not isinstance(error, Unanswered):  # which tells how it ended
                self._answer_here(self._awaited, awaited=False)
            raise
        shown = result.get("messages", [result])
        ended = {one["id"] for one in shown if one.get("status", "pending") != "pending"}
        if missed := [id for id in self._awaited if id not in ended]:
            self._answer_here(missed, awaited=False)
        if "next" in result and (missed or name == "send"):
            return result | {"next": WILL_BE_POSTED}
        return result | {"next": WAS_POSTED} if posted else result

    def _answer_here(self, ids: Sequence[int], *, awaited: bool) -> Any:
        """Return the ids of those that were posted before now."""
        self._awaited = ids if awaited else ()
        return self.write("plugin_answer_to", ids=ids, origin=self._origin | {"awaited": awaited})
