"""Who is acting."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from bus.base.agents import GATEWAYS, PROGRAMS
from bus.base.git import project_root
from bus.base.home import Home
from bus.errors import Invalid

OPERATOR = "operator"
_NAME = re.compile(r"\w[\w.-]{0,63}")

# What agent hosts set for the commands that they run, and the host that sets each.
_THREAD_VARIABLES = {"BB_THREAD_ID": "bb"} | {
    variable: one.name for one in PROGRAMS.values() for variable in one.session_variables
}
_MARKS = {one.marker_variable: one.name for one in PROGRAMS.values() if one.marker_variable}
_CHAT_VARIABLES = [variable for gateway in GATEWAYS.values() for variable in gateway.variables]
HOST_VARIABLES = frozenset({"CROSSBOT_BOT_NAME", *_THREAD_VARIABLES, *_MARKS, *_CHAT_VARIABLES})


class Actor(NamedTuple):
    name: str
    person: bool = False
    run: str | None = None  # the token of the run that it is working in
    thread: str | None = None  # the outside thread that it speaks from
    project: str | None = None  # the root of the project that it stands in
    guessed: bool = False  # the name is only its host's, so its thread's own name is better
    confined: bool = False  # it came in by a bot's token, and reaches only what is that bot's
    folder: str | None = None  # where exactly it stands
    token: int | None = None  # the number of the bot's token that it came in by
    in_chat: bool = False  # what it reads may be repeated in a chat
    private_to: str | None = None  # that chat's conversation, if it is a private one

    @property
    def is_agent(self) -> bool:
        return not self.person and self is not SYSTEM


PERSON = Actor(OPERATOR, person=True)
SYSTEM = Actor("bus")


def bot_name(text: str) -> str:
    name = text.strip().removeprefix("@").lower()
    if not _NAME.fullmatch(name):
        raise Invalid(
            f"{text[:80]!r} is not a name: use up to 64 letters, digits, '_', '-' or '.'."
        )
    return name


def conversation_name(platform: str, chat: int | str, bot: str | None = None) -> str:
    """A person's private chat with a bot. With no bot, the prefix of all of that person's."""
    return f"{platform}/{chat}/{bot}/" if bot else f"{platform}/{chat}/"


def with_chat(actor: Actor, variable: Callable[[str, str], str]) -> Actor:
    """The actor, placed in the chat that a gateway's session variables name, if any."""
    for gateway in GATEWAYS.values():
        platform, chat, key = (variable(name, "") for name in gateway.variables)
        if chat and not actor.run:
            private = gateway.is_private(platform, chat, key)
            name = conversation_name(platform, chat, actor.name) if private else None
            return actor._replace(in_chat=True, private_to=name)
    return actor


def identify(name: str | None = None, *, thread: str | None = None) -> Actor:
    """This process as a caller: the bot that it names or runs as, its session, or the person.

    `thread` is for a program that names its session in each MCP call instead of in a variable.
    """
    actor = _from_environment(name, thread)
    return actor if actor.person else with_chat(actor, os.getenv)


def _from_environment(name: str | None, thread: str | None) -> Actor:
    env = os.environ
    run, folder = env.get("BUS_RUN"), _current_folder()
    anyone = PERSON._replace(project=folder and project_root(folder), folder=folder)
    host, thread = (None, None) if run and env.get("BUS_BOT") else _session(thread)
    if name and bot_name(name) == SYSTEM.name:
        raise Invalid(f"{SYSTEM.name!r} is the bus's own name.")
    if name and bot_name(name) == OPERATOR:
        name = None
    if name := name or env.get("BUS_BOT") or env.get("CROSSBOT_BOT_NAME"):
        return anyone._replace(name=bot_name(name), person=False, run=run, thread=thread)
    if host in PROGRAMS and (program := PROGRAMS[host]).profiles_folder:
        host = program.locate(program.folder())[1].lower()
    if host:
        return anyone._replace(name=host, person=False, thread=thread, guessed=True)
    return anyone


def _current_folder() -> str | None:
    try:
        return str(Path.cwd())
    except OSError:  # it has been deleted
        return None


def _session(told: str | None) -> tuple[str | None, str | None]:
    """The host that this process runs under, and its thread's id."""
    named = [(host, id) for name, host in _THREAD_VARIABLES.items() if (id := os.environ.get(name))]
    if told:
        named[:0] = [(one.name, told) for one in PROGRAMS.values() if one.session_in_mcp_calls]
    hosts = [*named, *((host, None) for name, host in _MARKS.items() if os.environ.get(name))]
    if not hosts:
        return None, None
    if bb := os.environ.get("BB_THREAD_ID"):  # its agents' sessions share the thread's card
        return "bb", bb
    # Variables are not enough: some programs set none, an MCP server's go stale when its session
    # is cleared, and one agent hands its own down to another that it starts.
    from bus.base import session_files

    around = session_files.of_ancestors(Home())
    for session in around:
        if (session.host, session.id) in named:
            return session.host, session.id
    shared = [one.name for one in PROGRAMS.values() if one.shares_process]
    if around and around[0].host not in shared:  # or it might be another person's session
        return around[0].host, around[0].id
    return hosts[0]
