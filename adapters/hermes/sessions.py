"""Turns Hermes's hooks into the session events that every agent program reports."""

import os
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from adapters.client import Client
from adapters.hermes import kanban
from adapters.hermes.call_queue import CallQueue
from adapters.hermes.gateway import Gateway
from adapters.hermes.link import Link, hermes_home, old_variables, session_variable
from adapters.hermes.waker import Waker
from bus.base import processes, session_files
from bus.base.agents import HERMES
from bus.base.git import current_branch
from bus.base.text import one_line


@dataclass
class Turn:
    id: str
    session: str
    client: Client
    in_a_chat: bool
    last_message: str | None = None

    def record(self, event: str) -> None:
        """Write the session's file, so that the bus moves the card if this process is killed."""
        if self.client.home.exists() and (me := processes.find(os.getpid())):
            session_files.record(self.client.home, self.session, HERMES.name, me, event)

    def report(self, event: str) -> None:
        fields = {"id": self.session, "host": HERMES.name, "at": time.time()}
        self.record(event)  # later than `at`, or a kill would seem to precede this event
        self.client.write("session_event", event=event, text=self.last_message or "", **fields)

    def finish(self, event: str) -> None:
        """Report the end and delete the session's file, or a gateway would pile them up."""
        self.report(event)
        if file := session_files.load(self.client.home, self.session):
            session_files.delete(self.client.home, file)


class Sessions:
    """Each public method is registered as the Hermes hook of the same name."""

    def __init__(self, link: Link, waker: Waker, gateway: Gateway) -> None:
        self._link = link
        self._waker = waker
        self._gateway = gateway
        self._calls = CallQueue(link.home)
        self._turns: dict[str, Turn] = {}  # running turns, by session, if it has a card
        self._late_context: dict[str, list[Future[str | None]]] = {}

    def pre_llm_call(
        self,
        session_id: str,
        turn_id: str = "",
        user_message: Any = "",
        platform: str = "",
        **_: Any,
    ) -> dict[str, str] | None:
        # Skip Hermes's background turns, which would use up the session's new context.
        if platform == "subagent" or threading.current_thread().name == "bg-review":
            return None
        client, card = self._link.client(session_id), None
        if not (self._link.run or platform == "cron" or os.environ.get("HERMES_KANBAN_TASK")):
            in_a_chat = bool(session_variable("HERMES_SESSION_CHAT_ID"))
            turn = self._turns[session_id] = Turn(turn_id, session_id, client, in_a_chat)
            # Other chats see the board, so a chat's text is kept off its card.
            chat_title = f"{client.actor.name} on {platform}"
            card = {"title": chat_title} if in_a_chat else _card_fields(user_message)
            self._calls.submit(partial(turn.record, "prompted"))
        context = self._calls.submit(partial(_begin_turn, client, card, hermes_home()))
        self._calls.wait_briefly(context)
        # The bus gives context only once, so any that comes late is kept for the next turn.
        waiting, blocks = [*self._late_context.pop(session_id, ()), context], []
        while waiting and waiting[0].done():
            blocks.append(waiting.pop(0).result())
        if waiting:
            self._late_context[session_id] = waiting
        text = "\n\n".join(filter(None, blocks))
        return {"context": text} if text else None

    def post_llm_call(self, turn_id: str = "", assistant_response: Any = "", **_: Any) -> None:
        if (turn := self._turn(turn_id)) and not turn.in_a_chat:
            turn.last_message = one_line(str(assistant_response), 2000)

    def pre_approval_request(self, turn_id: str = "", surface: str = "", **_: Any) -> None:
        if surface != "smart":  # a model is asked, not a person
            self._report(self._turn(turn_id), "waiting")

    def post_approval_response(self, turn_id: str = "", **_: Any) -> None:
        self._report(self._turn(turn_id), "resumed")

    def api_request_error(
        self,
        turn_id: str = "",
        retryable: bool | None = None,
        retry_count: int | None = None,
        max_retries: int | None = None,
        **_: Any,
    ) -> None:
        """Report the last failed attempt, as no other hook fires when an API error ends a turn."""
        if not retryable or (retry_count or 0) + 1 >= (max_retries or 0):
            self._report(self._turn(turn_id), "failed")

    def on_session_end(
        self, session_id: str = "", turn_id: str = "", completed: bool = True, **more: Any
    ) -> None:
        """End the turn. Despite its name, Hermes calls this after every turn."""
        if turn := self._turn(turn_id) if turn_id else self._turns.get(session_id):
            self._end(turn, "idle" if completed or more.get("interrupted") else "failed")

    def on_session_finalize(self, session_id: str = "", **_: Any) -> None:
        self._late_context.pop(session_id, None)
        if turn := self._turns.get(session_id):
            self._end(turn, "failed")
        self._waker.stop()
        self._calls.wait_briefly(self._calls.submit(lambda: None))  # Hermes may be about to exit

    def _turn(self, turn_id: str) -> Turn | None:
        """Find a turn by its own id, as compressing a session changes that one's id mid-turn."""
        return next((turn for turn in list(self._turns.values()) if turn.id == turn_id), None)

    def _end(self, turn: Turn, event: str) -> None:
        self._turns.pop(turn.session, None)
        if not turn.in_a_chat:
            self._waker.turn_ended(turn.client, turn.session)
        self._calls.submit(partial(turn.finish, event))
        if key := session_variable("HERMES_SESSION_KEY"):
            self._calls.submit(partial(self._gateway.turn_ended, turn.client, key))

    def _report(self, turn: Turn | None, event: str) -> None:
        if turn:
            self._calls.submit(partial(turn.report, event))


def _card_fields(prompt: Any) -> dict[str, str]:
    title = one_line(prompt, 80) if isinstance(prompt, str) else ""
    return {"title": title or "Hermes session", "branch": current_branch(".") or ""}


def _begin_turn(client: Client, card: dict[str, str] | None, home: Path) -> str:
    """Tell the bus that a turn has begun. Return the context to add to its prompt."""
    events = kanban.latest(home)
    reply = client.write(
        "plugin_turn",
        session=client.actor.thread,
        variables=old_variables(),
        marks=kanban.marks(events),
        card=card,
    )
    activity = kanban.section(
        events, after=reply["marks"], since=reply["since"], limit=reply["events"]
    )
    return "\n\n".join(filter(None, (activity, reply["text"])))
