"""Read and edit JSON with comments, as in agent programs' settings, preserving the layout."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder()


class _Item(NamedTuple):
    """A member of an object or an element of an array, and where its parts begin in the text."""

    key: str | None
    value: Any
    lead: int  # the comments and space before it
    start: int
    value_start: int
    end: int
    comma: int | None


def loads(text: str) -> Any:
    plain = _without_comments(text)
    return json.loads(plain) if plain.strip() else {}


def update(text: str, wanted: Any) -> str:
    """Return the text with the smallest edit that makes it parse as `wanted`."""
    if not _without_comments(text).strip():
        text = f"{text.rstrip()}\n{{}}\n".lstrip()
    editor = _Editor(text)
    start = editor.skip(0)
    value, end = _DECODER.raw_decode(editor.plain, start)
    return text[:start] + editor.rewrite(start, end, value, wanted, "") + text[end:]


def _without_comments(text: str) -> str:
    """Replace comments with spaces, so that offsets stay the same."""
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or re.sub(".", " ", found[0]), text)


class _Editor:
    def __init__(self, text: str) -> None:
        self.text = text
        self.plain = _without_comments(text)
        indented = re.search(r'^([ \t]+)"', text, re.MULTILINE)
        self.step = indented[1] if indented else "  "

    def skip(self, at: int) -> int:
        return _SPACE.match(self.plain, at).end()  # type: ignore[union-attr]

    def rewrite(self, start: int, end: int, old: Any, new: Any, indent: str) -> str:
        text, inner = self.text, indent + self.step
        if old == new:
            return text[start:end]
        if type(old) is not type(new) or not isinstance(new, dict | list):
            return self._dump(new, indent)
        to_place = list(new.items()) if isinstance(new, dict) else [(None, one) for one in new]
        parts, loose, tail = [], "", start + 1  # `loose` holds comments that lost their item
        for item in self._items(start):
            lead, tail = _join(loose, text[item.lead : item.start], more=True), item.end
            if item.key in new if isinstance(new, dict) else to_place[:1] == [(None, item.value)]:
                wanted = new[item.key] if isinstance(new, dict) else item.value
                value = self.rewrite(item.value_start, item.end, item.value, wanted, inner)
                parts.append(lead + text[item.start : item.value_start] + value)
                rest = [pair for pair in to_place if pair[0] != item.key]
                to_place, lead = to_place[1:] if item.key is None else rest, ""
            loose = _join(lead.rstrip(), text[item.end : item.comma or item.end].rstrip())
        closing = text[tail : end - 1]
        loose, space = _join(loose, closing.rstrip()), closing[len(closing.rstrip()) :]
        for key, value in to_place:
            label = "" if key is None else f"{json.dumps(key, ensure_ascii=False)}: "
            parts.append(f"{loose}\n{inner}{label}{self._dump(value, inner)}")
            loose, space = "", space if old else f"\n{indent}"
        ending = _join(loose, space, more=True) if parts or loose else ""
        return text[start] + ",".join(parts) + ending + text[end - 1]

    def _items(self, opening: int) -> Iterator[_Item]:
        lead: int | None = opening + 1
        while lead and self.plain[start := self.skip(lead)] not in "]}":
            key, value_start = None, start
            if self.plain[opening] == "{":
                key, after_key = _DECODER.raw_decode(self.plain, start)
                value_start = self.skip(self.skip(after_key) + 1)
            value, end = _DECODER.raw_decode(self.plain, value_start)
            comma = self.skip(end) if self.plain[self.skip(end)] == "," else None
            yield _Item(key, value, lead, start, value_start, end, comma)
            lead = comma and comma + 1

    def _dump(self, value: Any, indent: str) -> str:
        return json.dumps(value, indent=self.step, ensure_ascii=False).replace("\n", f"\n{indent}")


def _join(comments: str, following: str, *, more: bool = False) -> str:
    """Concatenate, adding a newline if a `//` comment would swallow `following`, or `more` text."""
    swallows = "//" in comments.rpartition("\n")[2] and not following.startswith("\n")
    return comments + ("\n" if swallows and (following or more) else "") + following
