"""Find the commands in a line of shell, without running or expanding it."""

import re
from collections.abc import Iterator

# A piece of a command that holds no expansion, redirection, escape, grouping or comment.
_PIECE = re.compile(r"""2>&1(?!\S)|'[^']*'|"[^"$`\\]*"|[^'"$`\\<>(){}#;&|\n2]+|2|([;&|\n])""")
_WRAPPERS = re.compile(
    r"(\w+=\S* |(sudo|env|time|nohup|nice|exec|eval|xargs|command|then|do|else|if|!) "
    r"|timeout \S+ |\S*sh -\w*c )*+(\S*/)?"
)


def plain_commands(line: str) -> list[str]:
    """Split a line at `&&`, `|` and the like. Return nothing unless all of it is plain words."""
    parts, start, end = [], 0, 0
    while piece := _PIECE.match(line, end):
        end = piece.end()
        if piece[1]:
            parts.append(line[start : piece.start()])
            start = end
    commands = (part.strip(" \t") for part in (*parts, line[start:]))
    return list(filter(None, commands)) if end == len(line) else []


def possible_commands(line: str) -> Iterator[str]:
    """Yield whatever in a line might be run, also from inside quotes or after a wrapper."""
    yield line.strip()
    for part in re.split(r"[;&|\n(){}`]", re.sub(r"""\\\n|['"\\]""", "", line)):
        yield (words := " ".join(part.split()))
        yield _WRAPPERS.sub("", words, count=1)
