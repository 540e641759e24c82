"""The interface between the dispatcher and an agent program's driver."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from bus.base.agent_program import Failure

TurnOutcome = Literal["answered", "failed"] | Failure


@dataclass(frozen=True, kw_only=True)
class Turn:
    """One headless turn of an agent."""

    prompt: str
    folder: Path  # the run's own, for any file that the program needs or writes
    env: Mapping[str, str]  # the worker's whole environment
    identity: Mapping[str, str]  # the BUS_* variables, which the tool server must receive
    tool_server: Sequence[str]  # the command that runs `bus mcp`
    session: str | None = None  # to resume; None starts a private one
    model: str | None = None
    persona: str | None = None
    profile: str | None = None
    allowed_tools: Sequence[str] = ()
    denied_tools: Sequence[str] = ()
    read_only: bool = False  # honoured where the program can
    memory: bool = True  # False denies cross-session memory, where the program can
    args: Sequence[str] = ()


@dataclass(frozen=True)
class Launch:
    argv: Sequence[str]
    stdin: str = ""
    env: Mapping[str, str | None] = field(default_factory=dict)  # None unsets a variable


@dataclass(frozen=True, kw_only=True)
class TurnResult:
    """The outcome, text and usage of a turn."""

    outcome: TurnOutcome
    text: str  # the answer, or why there is none
    session: str | None = None  # the one to resume next, unless the outcome is session_lost
    # Each figure is this turn's, unless `running_totals` names it: then it is the session's.
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0.0
    running_totals: frozenset[str] = frozenset()
    denied_tools: Sequence[str] = ()


class Agent(Protocol):
    """The functions that each driver module has."""

    def launch(self, turn: Turn) -> Launch:
        """Return the command for a turn, and write any files it needs to the turn's folder.

        Raises ValueError, with the reason, for a turn that the program could never take.
        """

    def report(self, folder: Path, status: int | None, stdout: str, stderr: str) -> TurnResult:
        """Read a turn's results, perhaps in a later daemon than the one that launched it.

        `status` is None when the turn was cut short; then only the session matters.
        """

    def chat(self, turn: Turn) -> Launch:
        """Return the command that opens the turn's session for a person."""
