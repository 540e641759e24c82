"""Turn one file's patch into numbered lines, and fold the unchanged stretches."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from itertools import groupby

from bus.base.text import visible

CONTEXT = 3  # unchanged lines that show around a change
LONGEST_LINE = 2000  # characters; the rest is cut
_HEADER = re.compile(r"@@ -(\d+)\S* \+(\d+)\S* @@ ?(.*)")
_KINDS = {b"+": "added", b"-": "removed", b" ": "same"}


@dataclass(slots=True)
class Line:
    kind: str  # added, removed or same; or hunk or ending, which are not of the file
    text: str
    old: int | None = None
    new: int | None = None
    ending: str = ""  # what to say of how it ends
    html: str = ""  # `text`, if it was highlighted


def parse(patch: bytes) -> Iterator[Line]:
    old = new = 0
    in_hunk = False
    for raw in BytesIO(patch):
        body = raw[1:].removesuffix(b"\n")
        if raw.startswith(b"@@") and (header := _HEADER.match(_decode(raw[:200]))):
            old, new, in_hunk = int(header[1]), int(header[2]), True
            if max(old, new) > 1:
                yield Line("hunk", visible(header[3].strip()))
        elif raw.startswith(b"diff "):  # a file that became a link has two patches
            in_hunk = False
        elif in_hunk and (kind := _KINDS.get(raw[:1])):
            text = _decode(body.removesuffix(b"\r")[: LONGEST_LINE * 4])
            line = Line(kind, visible(text[:LONGEST_LINE]))
            if len(text) > LONGEST_LINE:
                line.ending = f"… {len(body):,} bytes in all"
            elif body.endswith(b"\r") and kind != "same":
                line.ending = "CR"
            if kind != "added":
                line.old, old = old, old + 1
            if kind != "removed":
                line.new, new = new, new + 1
            yield line
        elif in_hunk:
            yield Line("ending", "No line break at the end")


def fold(lines: list[Line]) -> Iterator[tuple[bool, list[Line]]]:
    """Yield stretches of lines, each with whether it is far from any change."""
    changed = [index for index, line in enumerate(lines) if line.kind != "same"]
    near = {index + step for index in changed for step in range(-CONTEXT, CONTEXT + 1)}
    for far, stretch in groupby(range(len(lines)), lambda index: index not in near):
        found = [lines[index] for index in stretch]
        yield far and len(found) > CONTEXT, found


def _decode(data: bytes) -> str:
    return data.decode(errors="backslashreplace")
