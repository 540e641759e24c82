"""The interface between the dispatcher and an agent program's driver."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from bus.base.permissions import Verdict
from bus.work.run_files import Folders
from dispatcher.agents.events import Ended, Event, Json


@dataclass(frozen=True, kw_only=True)
class Turn:
    """One headless turn of an agent."""

    prompt: str
    folder: Path  # for any file that the program needs; the same for all of a process's turns
    cwd: Path
    env: Mapping[str, str]  # the worker's whole environment
    identity: Mapping[str, str]  # the BUS_* variables, which the tool server must receive
    tool_server: Sequence[str]  # the command that runs `bus mcp`
    session: str | None = None  # to resume; None starts a private one
    model: str | None = None
    persona: str | None = None
    profile: str | None = None
    allowed_tools: Sequence[str] = ()
    denied_tools: Sequence[str] = ()
    denied_reads: Sequence[str] = ()  # its `Read` rules as globs, for a program that reads unasked
    read_only: bool = False  # honoured where the program can
    memory: bool = True  # False denies cross-session memory, where the program can
    command: Sequence[str] = ()  # the bot's `acp`
    args: Sequence[str] = ()
    folders: Folders | None = None  # it may read both and write to `out`, even when `read_only`


@dataclass(frozen=True)
class Launch:
    argv: Sequence[str]
    env: Mapping[str, str | None] = field(default_factory=dict)  # None unsets a variable


class Driver(ABC):
    """The bus's side of one turn's talk with a program, which is in lines of JSON.

    A driver reads no clock, file or random number: the same calls must give the same events.
    That is how a new daemon picks up a turn, by replaying it. After `Ended` it is called no more.
    """

    def __init__(self, turn: Turn, memo: Json) -> None:
        self.turn = turn
        self.memo = memo  # what it keeps for the process's next turn; empty for a new process

    @abstractmethod
    def begin(self) -> Iterator[Event]:
        """Give the program the turn's prompt, after a handshake if the process is new."""

    @abstractmethod
    def receive(self, message: Json) -> Iterator[Event]:
        """Handle a message from the program."""

    @abstractmethod
    def answer(self, request_id: str, verdict: Verdict) -> Iterator[Event]:
        """Answer a permission request. The turn goes on, and the agent gets any reason."""

    @property
    def can_steer(self) -> bool:
        return True

    @abstractmethod
    def steer(self, text: str) -> Iterator[Event]:
        """Add a message to the turn, which must not end until the agent has had it.

        This may come during the handshake, or when the program has just ended its own turn.
        """

    @abstractmethod
    def exited(self, status: int, stderr: str) -> Ended:
        """Explain why the process exited before the turn had ended."""


class Agent(Protocol):
    """What each driver module has."""

    def drive(self, turn: Turn, memo: Json) -> Driver:
        """Return the driver for a turn."""

    def launch(self, turn: Turn) -> Launch:
        """Return the command for a new process, and write any files it needs to the turn's folder.

        Raises ValueError, with the reason, for a turn that the program could never take.
        """

    def chat(self, turn: Turn) -> Launch:
        """Return the command that opens the turn's session for a person."""
