"""The five functions of the kanban-context plugin. Slow imports wait until one is called."""

import logging
import os
from collections.abc import Callable
from typing import Any

from bus.base.status_text import render
from bus.errors import NotFound, Refused

Json = dict[str, Any]
Variables = Callable[[str, str], str]  # like os.getenv(name, default)
ABANDONED = "[stale - abandoned]"

log = logging.getLogger("crossbus")


class KanbanContext:
    """The functions, given `call` to run an operation and `session` to read Hermes's variables."""

    def __init__(self, call: Callable[..., Any], session: Variables = os.getenv) -> None:
        self._call = call
        self._session = session

    def crossbot_send(self, to_bot: str, subject: str, body: str, kanban_task_id: str = "") -> int:
        """Queue a message, and return its id."""
        message = self._call(
            "crossbot_send",
            to=to_bot,
            subject=subject or "",
            body=body or "",
            kanban_task_id=str(kanban_task_id or ""),
            origin=origin(self._session),
        )
        return int(message["id"])

    def crossbot_respond(self, outbox_id: int, response_text: str) -> bool:
        """Answer a message, which completes its task. False if the answer was not taken."""
        try:
            self._call("reply", id=outbox_id, text=response_text)
        except NotFound:
            return False
        except Refused as refusal:
            # Repeating the answer that the message already has counts as success.
            if self._call("wait", id=outbox_id, timeout=0)["response"] != response_text:
                log.warning("The answer was not taken. %s", refusal)
                return False
        return True

    def crossbot_get_history(self, for_bot: str | None = None, limit: int = 20) -> list[Json]:
        """List the messages that a bot sent and received, newest first."""
        try:
            return [*map(_old_row, self._call("history", bot=for_bot or None, limit=limit))]
        except NotFound:
            return []

    def run_maintenance(self, force: bool = False) -> None:
        """Run the bus's maintenance, if it is due or `force` is set."""
        self._call("clean", if_due=not force)

    def kanban_status(self) -> str:
        """Return the bus's status report as text."""
        return render(self._call("status"))


def origin(session: Variables) -> Json | None:
    """Return the Telegram chat and topic that a Hermes session is in."""
    chat, topic = session("HERMES_SESSION_CHAT_ID", ""), session("HERMES_SESSION_THREAD_ID", "")
    if session("HERMES_SESSION_PLATFORM", "") != "telegram" or not chat.lstrip("-").isdecimal():
        return None
    # Hermes calls a forum's General topic 1, a number that Telegram refuses.
    return {"chat": int(chat), "topic": int(topic) if topic.isdecimal() and topic != "1" else None}


def _old_row(message: Json) -> Json:
    """Convert a message to the old plugin's row. A failure becomes an answer in square brackets."""
    status = message["status"]
    responses = {"pending": None, "done": message["response"], "abandoned": ABANDONED}
    return {key: message[key] for key in ("id", "from_bot", "to_bot", "subject", "body")} | {
        "status": "pending" if status == "pending" else "done",
        "response_text": responses.get(status, f"[{status}: {message['error']}]"),
        "ts": message["created_at"],
        "completed_at": None if status == "abandoned" else message["finished_at"],
    }


def _call_locally(name: str, /, **args: Any) -> Any:
    from bus.app import open_store, operation_named
    from bus.base.actor import identify
    from bus.base.home import Home
    from bus.core.caller import Caller
    from bus.core.invoke import invoke

    home = Home()
    if name != "crossbot_send":
        home.require()
    with open_store(home) as store:
        return invoke(Caller(store, identify()), operation_named(name), args)


_local = KanbanContext(_call_locally)
crossbot_send = _local.crossbot_send
crossbot_respond = _local.crossbot_respond
crossbot_get_history = _local.crossbot_get_history
run_maintenance = _local.run_maintenance
kanban_status = _local.kanban_status
