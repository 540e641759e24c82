"""The five functions of the kanban-context plugin. Standard library only until one is called."""

import logging
import os
from collections.abc import Callable
from typing import Any

from bus.base.status_text import render
from bus.errors import NotFound, Refused

Json = dict[str, Any]
Variables = Callable[[str, str], str]  # a name and its default, to its value
ABANDONED = "[stale - abandoned]"

log = logging.getLogger("crossbus")


class KanbanContext:
    """`call(name, **arguments)` runs an operation, and `session` reads Hermes's session variables."""

    def __init__(self, call: Callable[..., Any], session: Variables = os.getenv) -> None:
        self._call = call
        self._session = session

    def crossbot_send(self, to_bot: str, subject: str, body: str, kanban_task_id: str = "") -> int:
        """Queue a message, and give its id."""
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
            # A message ends once, but saying the same again does no harm.
            if self._call("wait", id=outbox_id, timeout=0)["response"] != response_text:
                log.warning("The answer was not taken. %s", refusal)
                return False
        return True

    def crossbot_get_history(self, for_bot: str | None = None, limit: int = 20) -> list[Json]:
        """What a bot sent and received, the newest first."""
        try:
            return [*map(_old_row, self._call("history", bot=for_bot or None, limit=limit))]
        except NotFound:
            return []

    def run_maintenance(self, force: bool = False) -> None:
        """Clean up, if that is due or forced."""
        self._call("clean", if_due=not force)

    def kanban_status(self) -> str:
        """The status report."""
        return render(self._call("status"))


def origin(session: Variables) -> Json | None:
    """The Telegram chat and topic that a Hermes session is in."""
    chat, topic = session("HERMES_SESSION_CHAT_ID", ""), session("HERMES_SESSION_THREAD_ID", "")
    if session("HERMES_SESSION_PLATFORM", "") != "telegram" or not chat.lstrip("-").isdecimal():
        return None
    # Hermes calls a forum's General topic 1, a number that Telegram refuses.
    return {"chat": int(chat), "topic": int(topic) if topic.isdecimal() and topic != "1" else None}


def _old_row(message: Json) -> Json:
    """The old plugin knew no failures, so one reads as an answer in square brackets."""
    status = message["status"]
    responses = {"pending": None, "done": message["response"], "abandoned": ABANDONED}
    return {key: message[key] for key in ("id", "from_bot", "to_bot", "subject", "body")} | {
        "status": "pending" if status == "pending" else "done",
        "response_text": responses.get(status, f"[{status}: {message['error']}]"),
        "ts": message["created_at"],
        "completed_at": None if status == "abandoned" else message["finished_at"],
    }


def _in_this_process(name: str, /, **args: Any) -> Any:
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


_here = KanbanContext(_in_this_process)
crossbot_send = _here.crossbot_send
crossbot_respond = _here.crossbot_respond
crossbot_get_history = _here.crossbot_get_history
run_maintenance = _here.run_maintenance
kanban_status = _here.kanban_status
