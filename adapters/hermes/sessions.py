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
from adapters.hermes.lane import Lane
from adapters.hermes.link import Link, hermes_home, old_variables, session_variable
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
    last_words: str | None = None

    def record(self, event: str) -> None:
        """Should this process be killed in mid-turn, the bus finds it gone and moves the card."""
        if self.client.home.exists() and (me := processes.find(os.getpid())):
            session_files.record(self.client.home, self.session, HERMES.name, me, event)

    def report(self, event: str) -> None:
        facts = {"id": self.session, "host": HERMES.name, "at": time.time()}
        self.record(event)  # after that time, or a kill would seem to precede this event
        self.client.write("session_event", event=event, text=self.last_words or "", **facts)

    def finish(self, event: str) -> None:
        """A gateway outlives any number of sessions, so each has a file only during its turns."""
        self.report(event)
        if file := session_files.load(self.client.home, self.session):
            session_files.delete(self.client.home, file)


class Sessions:
    """Each public method is the hook of the same name."""

    HOOKS = (
        "pre_llm_call",
        "post_llm_call",
        "pre_approval_request",
        "post_approval_response",
        "api_request_error",
        "on_session_end",
        "on_session_finalize",
    )

    def __init__(self, link: Link) -> None:
        self._link = link
        self._lane = Lane(link.home)
        self._turns: dict[str, Turn] = {}  # those under way in a session that has a card
        self._unshown: dict[str, list[Future[str | None]]] = {}

    def pre_llm_call(
        self,
        session_id: str,
        turn_id: str = "",
        user_message: Any = "",
        platform: str = "",
        **_: Any,
    ) -> dict[str, str] | None:
        # Hermes's own errands, which must not use up what is new to the session.
        if platform == "subagent" or threading.current_thread().name == "bg-review":
            return None
        client, card = self._link.client(session_id), None
        if not (self._link.run or platform == "cron" or os.environ.get("HERMES_KANBAN_TASK")):
            in_a_chat = bool(session_variable("HERMES_SESSION_CHAT_ID"))
            turn = self._turns[session_id] = Turn(turn_id, session_id, client, in_a_chat)
            # Other chats' sessions are shown the board, so what is said in one stays off it.
            card = (
                {"title": f"{client.actor.name} on {platform}"}
                if in_a_chat
                else _card(user_message)
            )
            self._lane.post(partial(turn.record, "prompted"))
        news = self._lane.post(partial(_begin, client, card, hermes_home()))
        self._lane.linger(news)
        # The bus gives each piece of news once, so one that comes late is kept for the next turn.
        waiting, blocks = [*self._unshown.pop(session_id, ()), news], []
        while waiting and waiting[0].done():
            blocks.append(waiting.pop(0).result())
        if waiting:
            self._unshown[session_id] = waiting
        text = "\n\n".join(filter(None, blocks))
        return {"context": text} if text else None

    def post_llm_call(self, turn_id: str = "", assistant_response: Any = "", **_: Any) -> None:
        if (turn := self._turn(turn_id)) and not turn.in_a_chat:
            turn.last_words = one_line(str(assistant_response), 2000)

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
        """A turn that the model's refusal ends fires no other hook."""
        if not retryable or (retry_count or 0) + 1 >= (max_retries or 0):
            self._report(self._turn(turn_id), "failed")

    def on_session_end(
        self, session_id: str = "", turn_id: str = "", completed: bool = True, **more: Any
    ) -> None:
        """Despite its name, it follows every turn."""
        if turn := self._turn(turn_id) if turn_id else self._turns.get(session_id):
            self._end(turn, "idle" if completed or more.get("interrupted") else "failed")

    def on_session_finalize(self, session_id: str = "", **_: Any) -> None:
        self._unshown.pop(session_id, None)
        if turn := self._turns.get(session_id):
            self._end(turn, "failed")
        self._lane.linger(self._lane.post(lambda: None))  # Hermes may be about to exit

    def _turn(self, turn_id: str) -> Turn | None:
        """Found by its own id, since compressing a long session gives that a new one mid-turn."""
        return next((turn for turn in list(self._turns.values()) if turn.id == turn_id), None)

    def _end(self, turn: Turn, event: str) -> None:
        self._turns.pop(turn.session, None)
        self._lane.post(partial(turn.finish, event))

    def _report(self, turn: Turn | None, event: str) -> None:
        if turn:
            self._lane.post(partial(turn.report, event))


def _card(prompt: Any) -> dict[str, str]:
    title = one_line(prompt, 80) if isinstance(prompt, str) else ""
    return {"title": title or "Hermes session", "branch": current_branch(".") or ""}


def _begin(client: Client, card: dict[str, str] | None, home: Path) -> str:
    events = kanban.latest(home)
    news = client.write(
        "plugin_turn",
        session=client.actor.thread,
        variables=old_variables(),
        marks=kanban.marks(events),
        card=card,
    )
    theirs = kanban.section(events, after=news["marks"], since=news["since"], most=news["events"])
    return "\n\n".join(filter(None, (theirs, news["text"])))
