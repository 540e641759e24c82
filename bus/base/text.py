"""Make users' text safe to display."""

import json
import re

# Terminal controls, and the marks that reorder text on screen.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# What opens or closes a section of a context block.
_HEADING = re.compile(r"\[(?=\s*(end|recent|pending|answers)\b)", re.IGNORECASE)
_UNUSUAL = re.compile("[^\t\n -~]")
# Python calls these printable, but they draw nothing.
_BLANK = re.compile("[\u034f\u115f\u1160\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
MAX_CELLS = 20_000


def printable(text: str) -> str:
    """Escape control characters, so the text cannot move a terminal's cursor or recolour it."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text.replace("\r\n", "\n"))


def uncoloured(text: str) -> str:
    """Drop a terminal's colour codes."""
    return re.sub(r"\x1b\[[0-9;:]*m", "", text)


def visible(text: str) -> str:
    """Spell out every character that does not show as itself, for text that a person approves."""
    return _UNUSUAL.sub(lambda match: _spelt_out(match[0]), text)


def visible_line(text: str) -> str:
    """Like `visible`, for a name that must stay on its line."""
    return visible(text).replace("\n", _spelt_out("\n"))


def _spelt_out(character: str) -> str:
    shows = character.isprintable() and not _BLANK.match(character)
    return character if shows else f"<U+{ord(character):04X}>"


def one_line(text: str, width: int = 80) -> str:
    line = printable(" ".join(text.lstrip()[: width * 4].split()))
    return line if len(line) <= width else line[: width - 1].rstrip() + "…"


def quoted(text: str, width: int) -> str:
    """Quote text on one line, so it cannot be mistaken for a context block's heading or a tag."""
    line = json.dumps(one_line(text, width), ensure_ascii=False)
    return _HEADING.sub(r"\\u005b", line).replace("</", r"<\/")


def has_huge_tables(markdown: str) -> bool:
    """Whether the tables have too many cells to render, once short rows are padded."""
    blocks = (block.splitlines() for block in markdown.split("\n\n") if "|" in block)
    return sum(len(rows) * max(row.count("|") for row in rows) for rows in blocks) > MAX_CELLS


def pluralize(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
