"""`Actor`, the identity of a caller, and how to work it out from the environment."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from bus.base.agents import GATEWAYS, PROGRAMS
from bus.base.git import project_root
from bus.base.home import Home
from bus.errors import Invalid

OPERATOR = "operator"
_NAME = re.compile(r"\w[\w.-]{0,63}")

# The variables that agent hosts set for the commands they run, each with its host.
_THREAD_VARIABLES = {"BB_THREAD_ID": "bb"} | {
    variable: one.name for one in PROGRAMS.values() for variable in one.session_variables
}
_MARKERS = {one.marker_variable: one.name for one in PROGRAMS.values() if one.marker_variable}
_CHAT_VARIABLES = [variable for gateway in GATEWAYS.values() for variable in gateway.variables]
HOST_VARIABLES = frozenset({"CROSSBOT_BOT_NAME", *_THREAD_VARIABLES, *_MARKERS, *_CHAT_VARIABLES})


class Actor(NamedTuple):
    name: str
    person: bool = False
    run: str | None = None  # the token of the run that it is working in
    thread: str | None = None  # the external thread that it calls from
    project: str | None = None  # the root of the project that it is working in
    guessed: bool = False  # the name is only its host's, so prefer its thread's name
    confined: bool = False  # it used a bot's token, and may access only that bot's data
    folder: str | None = None  # its working directory
    token: int | None = None  # the id of the token that it used
    in_chat: bool = False  # what it reads may be repeated in a chat
    private_to: str | None = None  # that chat's conversation, if it is a private one
    teammate: bool = False  # it used a person's token, and so lacks the operator's powers
    read_only: bool = False

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> "Actor":
        """Make one from what a client sent, ignoring any fields that a newer release has added."""
        return cls(**{name: value for name, value in fields.items() if name in cls._fields})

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
    """Name a person's private chat with a bot. With no bot, return the prefix of all theirs."""
    return f"{platform}/{chat}/{bot}/" if bot else f"{platform}/{chat}/"


def with_chat(actor: Actor, variable: Callable[[str, str], str]) -> Actor:
    """Add to the actor the chat that a gateway's session variables name, if any."""
    for gateway in GATEWAYS.values():
        platform, chat, key = (variable(name, "") for name in gateway.variables)
        if chat and not actor.run:
            private = gateway.is_private(platform, chat, key)
            name = conversation_name(platform, chat, actor.name) if private else None
            return actor._replace(in_chat=True, private_to=name)
    return actor


def identify(name: str | None = None, *, thread: str | None = None) -> Actor:
    """Identify this process: as the bot it names or runs as, an agent session, or the person.

    `thread` is for a program that names its session in each MCP call instead of in a variable.
    """
    actor = _from_environment(name, thread)
    return actor if actor.person else with_chat(actor, os.getenv)


def _from_environment(name: str | None, thread: str | None) -> Actor:
    env = os.environ
    run, folder = env.get("BUS_RUN"), _current_folder()
    default = PERSON._replace(project=folder and project_root(folder), folder=folder)
    host, thread = (None, None) if run and env.get("BUS_BOT") else _session(thread)
    name = name and bot_name(name)
    if name == SYSTEM.name:
        raise Invalid(f"{SYSTEM.name!r} is the bus's own name.")
    if name == OPERATOR:
        name = None
    if name := name or env.get("BUS_BOT") or env.get("CROSSBOT_BOT_NAME"):
        return default._replace(name=bot_name(name), person=False, run=run, thread=thread)
    if host in PROGRAMS and (program := PROGRAMS[host]).profiles_folder:
        host = program.locate(program.folder())[1].lower()
    if host:
        return default._replace(name=host, person=False, thread=thread, guessed=True)
    return default


def _current_folder() -> str | None:
    try:
        return str(Path.cwd())
    except OSError:  # it has been deleted
        return None


def _session(given_id: str | None) -> tuple[str | None, str | None]:
    """Return the agent host that this process runs under, and its thread's id."""
    named = [(host, id) for name, host in _THREAD_VARIABLES.items() if (id := os.environ.get(name))]
    if given_id:
        named[:0] = [(one.name, given_id) for one in PROGRAMS.values() if one.session_in_mcp_calls]
    hosts = [*named, *((host, None) for name, host in _MARKERS.items() if os.environ.get(name))]
    if not hosts:
        return None, None
    if bb := os.environ.get("BB_THREAD_ID"):  # its agents' sessions share the thread's card
        return "bb", bb
    # Variables are not enough: some programs set none, an MCP server's go stale when its session
    # is cleared, and one agent hands its own down to another that it starts.
    from bus.base import session_files

    enclosing = session_files.of_ancestors(Home())
    for session in enclosing:
        if (session.host, session.id) in named:
            return session.host, session.id
    shared = [one.name for one in PROGRAMS.values() if one.shares_process]
    if enclosing and enclosing[0].host not in shared:  # else it may be another person's
        return enclosing[0].host, enclosing[0].id
    return hosts[0]
