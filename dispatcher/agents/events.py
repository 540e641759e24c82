"""The events that a driver makes of its program's talk. Nothing else reads that talk."""

from pathlib import Path
from typing import Any, Literal, NamedTuple

from bus.base.agent_program import Failure
from bus.base.permissions import PermissionRequest

Json = dict[str, Any]
TurnOutcome = Literal["answered", "failed"] | Failure


class Send(NamedTuple):
    """A message to write to the program."""

    message: Json


class Write(NamedTuple):
    """New content for a file that one of the program's hooks reads."""

    path: Path
    text: str


class Opened(NamedTuple):
    """The program has a session that a later turn can resume, or after all has none."""

    session: str | None


class Said(NamedTuple):
    """The agent's words. Pieces that follow each other are joined with nothing between."""

    text: str


class ToolCall(NamedTuple):
    title: str  # the tool and its main argument, such as "Bash: make test"


class ToolResult(NamedTuple):
    text: str
    failed: bool = False


class Denied(NamedTuple):
    """The program refused a tool by its own rules, without asking."""

    request: PermissionRequest


class Used(NamedTuple):
    """What the turn has used so far. Each of these replaces the one before."""

    input_tokens: int
    output_tokens: int
    cost_usd: float = 0.0
    running_totals: frozenset[str] = frozenset()  # the figures that count the whole session


class Ended(NamedTuple):
    outcome: TurnOutcome
    text: str  # the answer, or why there is none
    reusable: bool = True  # the process can take another turn, and does nothing until then


Event = (
    Send | Write | Opened | Said | ToolCall | ToolResult | PermissionRequest | Denied | Used | Ended
)
