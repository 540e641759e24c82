"""The types that describe an agent program. The descriptors themselves are in `agents`."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

Failure = Literal["session_lost", "context_full", "rate_limited", "logged_out"]


class Trace(NamedTuple):
    """A JSON Lines file in which a program records the end of a turn that fires no hook."""

    end: Mapping[str, Any]  # the fields that mark such a record
    file: str = "{transcript}"  # may also use {folder}, {session} and {pid}
    error: tuple[str, ...] = ()  # the path to the record's error message, if it marks a failure
    time: str = "timestamp"  # the field with its time, in ISO 8601 or milliseconds


class Wake(NamedTuple):
    """How the hook at a turn's end wakes a session. A program may also run `bus hook --wait`."""

    headless: str  # a pattern for the command line of a run that must not be woken
    command: tuple[str, ...] = ()  # starts a turn in {session} with {prompt}, at any later time
    decision: str | None = None  # the hook's output that continues the turn, if news has come


class Hooks(NamedTuple):
    """A program's hooks: their events, and the format of their input and output."""

    # The hooks to install, and the session event that each means. None: see `prompts`.
    events: Mapping[str, str | None]
    prompts: tuple[str, ...] = ("permission_prompt", "elicitation_dialog")  # notification types
    answer: str = "last_assistant_message"  # the field with the turn's final message
    # For a program that does not name its events: the first of these fields present gives it.
    event_by_field: Mapping[str, str] = {}
    wraps_output: bool = True  # in `hookSpecificOutput`
    trace: Trace | None = None
    wake: Wake | None = None


class Gateway(NamedTuple):
    """A program's own chat integration. It polls Telegram, so the bus must not."""

    variables: tuple[str, str, str]  # they hold a session's platform, chat and key
    is_private: Callable[[str, str, str], bool]  # given those three


class AgentProgram(NamedTuple):
    name: str  # of its command, its driver and its installer
    title: str
    settings: tuple[str, ...]  # a bot's other agent settings are refused, as it would ignore them
    failure_signs: Mapping[Failure, str]  # patterns for its errors; the first match wins
    folder_variable: str  # overrides ~/.NAME
    folder_variable_is_home: bool = False  # it overrides only the ~
    profiles_folder: str | None = None  # holds a folder for each profile, and each is a bot
    media_folders: tuple[str, ...] = ()  # in its folder, for the pictures and sounds that it makes
    reports_cost: bool = False  # well enough to keep a budget in dollars
    writing_tools: tuple[str, ...] = ()
    session_variables: tuple[str, ...] = ()  # give its session's id to the commands that it runs
    marker_variable: str | None = None  # says only that a command runs under it
    session_in_mcp_calls: bool = False  # its MCP servers learn the session from each call
    shares_process: bool = False  # one process serves many people's sessions
    hooks: Hooks | None = None
    has_plugin: bool = False  # which reports its sessions, in place of hooks
    gateway: Gateway | None = None
    plannotator_origin: str | None = None  # Plannotator's name for it

    def folder(self, env: Mapping[str, str] = os.environ) -> Path:
        """Return its settings folder when run with `env`. This may be one profile's folder."""
        chosen = env.get(self.folder_variable)
        if chosen and not self.folder_variable_is_home:
            return Path(chosen).expanduser()
        return Path(chosen or env.get("HOME") or Path.home()) / f".{self.name}"

    def media(self, env: Mapping[str, str], profile: str | None) -> list[Path]:
        """Return the folders where its tools put what they make."""
        folder = self.folder(env)
        if profile and self.profiles_folder:
            root = self.locate(folder)[0]
            folder = root if profile == "default" else root / self.profiles_folder / profile
        return [folder / name for name in self.media_folders]

    def locate(self, folder: Path) -> tuple[Path, str]:
        """Split a profile's folder into the program's root folder and the profile's name."""
        if folder.parent.name == self.profiles_folder:
            return folder.parent.parent, folder.name
        return folder, "default"
