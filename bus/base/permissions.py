"""A request to use a tool, and its answer, in the same form for every agent program."""

from collections.abc import Sequence
from enum import StrEnum, auto
from typing import Literal, NamedTuple

from bus.base.times import format_duration


class PermissionRequest(NamedTuple):
    id: str  # unique within its run
    tool: str  # as `allowed_tools` names it
    kind: Literal["command", "edit", "read", "fetch", "other"]
    targets: tuple[str, ...] = ()  # the exact command or URL, or each file's absolute path
    detail: str = ""  # an edit's diff, or else the call's other arguments
    routine: bool = False  # the program would do it unasked, so only a denying rule stops it


class Verdict(NamedTuple):
    allowed: bool
    reason: str = ""  # for the agent to read


class Answer(StrEnum):
    """What a person may answer."""

    ALLOW = auto()
    TASK = auto()
    ALWAYS = auto()
    DENY = auto()


LABELS: dict[str, str] = {
    Answer.ALLOW: "Allow once",
    Answer.TASK: "Allow for this task",
    Answer.ALWAYS: "Always allow",
    Answer.DENY: "Deny",
}


def terms(rules: Sequence[str], setting: str | None, seconds_left: float) -> str:
    """Say what the lasting answers would allow, and what no answer leads to."""
    lapse = f"Unanswered, it is denied in {format_duration(max(seconds_left, 0))}."
    if not rules:
        return f"For the task, this very request is allowed. {lapse}"
    covers = f"Allowing it for the task, or always, covers: {', '.join(rules)}"
    return f"{covers}\nAlways saves that in {setting}. {lapse}"
