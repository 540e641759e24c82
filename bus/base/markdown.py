"""Split Markdown into its `##` sections, keeping every character."""

import re
from collections.abc import Callable, Iterator
from functools import reduce
from typing import NamedTuple

_FENCE = re.compile(r" {0,3}(`{3,}+(?!.*`)|~{3,})")


class Part(NamedTuple):
    title: str
    heading: str  # the whole line
    body: str


def split(
    text: str, heading: re.Pattern[str], ends_code: Callable[[str], bool] = lambda title: False
) -> Iterator[Part]:
    """Yield the text before the first heading, as a part with no heading, then each section.

    `heading` matches a heading's line, and its first group is the title. A line in a code block is
    not a heading, unless `ends_code` accepts its title.
    """
    title = opening = fence = ""
    body: list[str] = []
    for line in re.findall(r"[^\n]*\n|[^\n]+", text):
        if (match := heading.match(line)) and (not fence or ends_code(match[1])):
            yield Part(title, opening, "".join(body))
            title, opening, body, fence = match[1], line, [], ""
        else:
            body.append(line)
            fence = _fence_after(fence, line)
    yield Part(title, opening, "".join(body))


def open_fence(text: str) -> str:
    """Return the fence of the code block that the text leaves open, or ""."""
    return reduce(_fence_after, text.split("\n"), "")


def _fence_after(fence: str, line: str) -> str:
    if not (mark := _FENCE.match(line)):
        return fence
    if not fence:
        return mark[1]
    return "" if mark[1].startswith(fence) else fence
