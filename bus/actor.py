"""Who is acting."""

import os
import re
from typing import NamedTuple

from bus.errors import Invalid
from bus.projects import project_root

OPERATOR = "operator"
_NAME = re.compile(r"\w[\w.-]{0,63}")

# Variables that an agent host sets for the commands it runs, and whether each holds the thread's id.
_HOSTS = (
    ("bb", "BB_THREAD_ID", True),
    ("claude", "CLAUDE_CODE_SESSION_ID", True),
    ("codex", "CODEX_THREAD_ID", True),
    ("hermes", "HERMES_SESSION_ID", True),
    ("claude", "CLAUDECODE", False),
    ("codex", "CODEX_SANDBOX", False),
    ("copilot", "COPILOT_CLI", False),
    ("gemini", "GEMINI_CLI", False),
)
HOST_VARIABLES = frozenset({"CROSSBOT_BOT_NAME", *(variable for _, variable, _ in _HOSTS)})


class Actor(NamedTuple):
    name: str
    person: bool = False
    run: str | None = None  # the token of the run that it is working in
    thread: str | None = None  # the outside thread that it speaks from
    project: str | None = None  # the root of the project that it stands in
    guessed: bool = False  # the name is only its host's, so its thread's own name is better
    confined: bool = False  # it came in by a bot's token, and reaches only what is that bot's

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


def identify(name: str | None = None) -> Actor:
    """This process as a caller: the bot that it names or runs as, or else the person."""
    env = os.environ
    hosts = [host for host in _HOSTS if env.get(host[1])]
    thread = next((env[variable] for _, variable, is_id in hosts if is_id), None)
    project = project_root(".")
    if name and bot_name(name) == OPERATOR:
        name = None
    if name := name or env.get("BUS_BOT") or env.get("CROSSBOT_BOT_NAME"):
        return Actor(bot_name(name), run=env.get("BUS_RUN"), thread=thread, project=project)
    if hosts:
        return Actor(hosts[0][0], thread=thread, project=project, guessed=True)
    return PERSON._replace(project=project)
