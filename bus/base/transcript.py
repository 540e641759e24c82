"""A run's transcript: what its agent said and did, in the same form for every program.

It is a file of JSON lines in the run's folder, which the dispatcher appends to.
"""

from typing import Literal, NamedTuple

FILE = "transcript"

EntryKind = Literal[
    "text",  # the agent's words, perhaps only a piece of them
    "tool",  # it called a tool
    "result",  # what the tool returned
    "error",  # or why the tool, or the turn, failed
    "permission",  # it asked to use a tool, or got the answer
    "told",  # a message joined the turn
]


class Entry(NamedTuple):
    at: float
    kind: EntryKind
    text: str
