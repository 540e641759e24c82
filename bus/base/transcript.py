"""A run's transcript: what its agent said and did, in the same form for every program.

It is a file of JSON lines in the run's folder, which the dispatcher appends to.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from bus.base.text import one_line, printable, uncoloured

FILE = "transcript"

EntryKind = Literal[
    "text",  # the agent's words, perhaps only a piece of them
    "tool",  # it called a tool
    "result",  # what the tool returned
    "error",  # or why the tool, or the turn, failed
    "permission",  # it asked to use a tool, or got the answer
    "told",  # a message joined the turn
]


@dataclass(frozen=True, slots=True)
class Entry:
    at: float
    kind: EntryKind
    text: str


def parse(data: bytes) -> list[Entry]:
    """Return the entries in a part of a transcript, safe to display, with pieces of text joined."""
    entries = []
    for kind, group in groupby(_records(data), lambda record: record.kind):
        found = list(group)
        if kind == "text":
            found = [Entry(found[0].at, kind, "".join(one.text for one in found))]
        entries += [Entry(one.at, kind, _displayable(one.text)) for one in found]
    return entries


def step(entries: list[Entry]) -> str | None:
    """Describe in one line what the agent last did or said."""
    for entry in reversed(entries):
        if entry.kind in ("text", "tool", "permission") and (text := entry.text.strip()):
            return one_line(text.rpartition("\n")[2] if entry.kind == "text" else text, 120)
    return None


def _records(data: bytes) -> Iterator[Entry]:
    for line in data.decode(errors="replace").split("\n"):
        try:
            yield Entry(**json.loads(line))
        except (ValueError, TypeError):  # the data may begin or end inside a line
            continue


def _displayable(text: str) -> str:
    # JSON allows lone surrogates.
    return printable(uncoloured(text).encode(errors="replace").decode())
