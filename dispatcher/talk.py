"""Carry one turn's talk between an agent's process and its driver.

The run's folder has both sides, in `input` and `stdout`. `calls` has whatever else the driver was
given, each with its place in `stdout`. Replaying those brings a new driver to the same state, so a
turn is started and adopted in the same way.
"""

import json
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bus.base import transcript
from bus.base.permissions import PermissionRequest, Verdict
from bus.base.transcript import Entry, EntryKind
from dispatcher.agents.contract import Driver
from dispatcher.agents.events import (
    Denied,
    Ended,
    Event,
    Opened,
    Said,
    Send,
    ToolCall,
    ToolResult,
    Used,
    Write,
)
from dispatcher.journal import Journal
from dispatcher.process import INPUT

CALLS = "calls"
LONGEST_ENTRY = 4000  # characters of a tool's call or result that the transcript keeps


class Talk(ExitStack):
    def __init__(self, driver: Driver, folder: Path) -> None:
        super().__init__()
        self.driver = driver
        self.session = driver.turn.session
        self.used = Used(0, 0)
        self.requests: dict[str, PermissionRequest] = {}  # those that have no answer yet
        self.dropped: dict[str, PermissionRequest] = {}  # the program has given up on these
        self.referred: set[str] = set()  # those that a person has been asked about
        self.denied: list[PermissionRequest] = []
        self.told: set[int] = set()
        self.ended: Ended | None = None
        self.offset = 0  # in stdout, after the last whole line
        self._partial = bytearray()
        self._folder = folder

    def replay(self) -> None:
        """Open the turn's files, and go as far as whoever had the turn before. Begin it if new."""
        self._stdout = self.enter_context((self._folder / "stdout").open("rb"))
        self._calls, self._input, self._transcript = (
            self.enter_context(closing(Journal(self._folder / name)))
            for name in (CALLS, INPUT, transcript.FILE)
        )
        self._handle(self.driver.begin())
        with (self._folder / CALLS).open("rb") as calls:
            for offset, name, *arguments in map(json.loads, calls):
                while self.offset < offset and self._read_line():
                    pass
                getattr(self, name)(*arguments)
        while (self._input.ahead or self._transcript.ahead) and self._read_line():
            pass

    def read(self) -> None:
        """Give the driver what the program has written, up to the end of the turn."""
        while self._read_line():
            pass

    @property
    def bytes_read(self) -> int:
        return self.offset + len(self._partial)

    def refer(self, request_id: str) -> None:
        """Note that a request waits for a person."""
        self._record("refer", request_id)
        self.referred.add(request_id)
        request = self.requests.get(request_id) or self.dropped[request_id]
        self._note("permission", f"Waiting for a person: {_describe(request)}")

    def answer(self, request_id: str, allowed: bool, reason: str) -> None:
        self._record("answer", request_id, allowed, reason)
        request = self.requests.pop(request_id)
        if not allowed:
            self.denied.append(request)
            self._note("permission", f"Denied: {_describe(request)}\n{reason}".strip())
        elif request_id in self.referred:
            self._note("permission", f"Allowed: {_describe(request)}")
        self._handle(self.driver.answer(request_id, Verdict(allowed, reason)))

    def steer(self, message_id: int, text: str) -> None:
        self._record("steer", message_id, text)
        self.told.add(message_id)
        self._note("told", text)
        self._handle(self.driver.steer(text))

    def mark(self) -> None:
        """Record how far the talk has been read, so that a replay gives no news before there."""
        self._record("mark")

    def exited(self, status: int, stderr: str) -> Ended:
        self._handle([ended := self.driver.exited(status, stderr)])
        return ended

    def _record(self, *call: Any) -> None:
        self._calls.append([self.offset, *call])

    def _read_line(self) -> bool:
        if self.ended:
            return False
        self._partial += self._stdout.readline()
        if not self._partial.endswith(b"\n"):
            return False
        line, self._partial = self._partial, bytearray()
        self.offset += len(line)
        try:
            message = json.loads(line.decode(errors="replace"))
        except (ValueError, RecursionError):  # a warning, or a banner
            return True
        if isinstance(message, dict):
            self._handle(self.driver.receive(message))
        return True

    def _handle(self, events: Iterable[Event]) -> None:
        for event in events:
            match event:
                case Send():
                    self._input.append(event.message)
                case Write() if not self._input.ahead:
                    event.path.write_text(event.text)
                case Opened():
                    self.session = event.session
                case Said():
                    self._note("text", event.text)
                case ToolCall():
                    self._note("tool", _shorten(event.title))
                case ToolResult():
                    self._note("error" if event.failed else "result", _shorten(event.text))
                case PermissionRequest():
                    self.requests[event.id] = event
                case Denied() if event.request.id in self.requests:
                    self.dropped[event.request.id] = self.requests.pop(event.request.id)
                case Denied():
                    self.denied.append(event.request)
                case Used():
                    self.used = event
                case Ended():
                    self.ended = event
                    if event.outcome != "answered":
                        self._note("error", _shorten(event.text))

    def _note(self, kind: EntryKind, text: str) -> None:
        self._transcript.append(asdict(Entry(time.time(), kind, text)))


def _describe(request: PermissionRequest) -> str:
    return _shorten(": ".join(filter(None, (request.tool, ", ".join(request.targets)))))


def _shorten(text: str) -> str:
    return text if len(text) <= LONGEST_ENTRY else f"{text[:LONGEST_ENTRY]} […]"
