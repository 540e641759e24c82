"""Converts the formatting of a person's message to Markdown: its entities, or its rich blocks."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

Json = dict[str, Any]

# Telegram's apps take these marks out of what is typed or pasted, as in `__init__` or `a || b || c`.
_MARKS = {"bold": "**", "italic": "__", "strikethrough": "~~", "spoiler": "||", "code": "`"}
# The keys under which a rich block or text keeps its words, in reading order.
_WORDS = ("summary", "text", "alternative_text", "expression", "blocks", "caption", "credit")


def with_entities(text: str, entities: Sequence[Json]) -> str:
    """Return a text with its styles and hidden links written out. Offsets count UTF-16 units."""
    units = text.encode("utf-16-le", "replace")

    def between(start: int, end: int | None) -> str:
        return units[start * 2 : end and end * 2].decode("utf-16-le", "replace")

    marks: dict[int, list[str]] = defaultdict(list)
    for entity in sorted(entities, key=lambda one: (one["offset"], -one["length"])):
        start, end = entity["offset"], entity["offset"] + entity["length"]
        before, after = _around(entity)
        if entity["type"] == "pre":  # a fence needs a line of its own
            before = before if between(max(start - 1, 0), start) in "\n" else f"\n{before}"
            after = after if between(end, end + 1) in "\n" else f"{after}\n"
        elif entity["type"].endswith("blockquote"):
            before = "> "
            for at in range(start + 1, end):
                if between(at - 1, at) == "\n":
                    marks[at].append("> ")
        marks[start].append(before)
        marks[end].insert(0, after)
    cuts = sorted({0, *marks})
    pieces = zip(cuts, [*cuts[1:], None], strict=True)
    return "".join("".join(marks[start]) + between(start, end) for start, end in pieces)


def rich(node: Any) -> str:
    """Return a rich message, or any part of one. A type that is new still gives up its words."""
    match node:
        case str():
            return node
        case list():
            return "".join(map(rich, node))
        case {"type": "list", "items": items}:
            return "\n".join(map(_item, items))
        case {"type": "table", "cells": rows}:
            return "\n\n".join(filter(None, (_table(rows), rich(node.get("caption")))))
        case {"type": "heading"}:
            return f"{'#' * node.get('size', 1)} {_words(node)}"
        case {"type": "blockquote" | "expandable_blockquote" | "pullquote"}:
            return "> " + _words(node).replace("\n", "\n> ")
        case {"type": "divider"}:
            return "---"
        case {"type": "map", "location": location}:
            return f"{place(location)} {_words(node)}".strip()
        case {"type": "italic"}:
            return f"*{_words(node)}*"  # underscores would become part of a mention
        case dict():
            return _words(node).join(_around(node))
    return ""


def place(location: Json) -> str:
    kind = "Live location, when sent" if location.get("live_period") else "Location"
    return f"[{kind}: {location['latitude']}, {location['longitude']}]"


def checkbox(is_checked: object) -> str:
    return "[x]" if is_checked else "[ ]"


def name(who: Json) -> str:
    """Return the name of a user, a contact or a chat."""
    full = " ".join(filter(None, (who.get("first_name"), who.get("last_name"))))
    return str(who.get("title") or full)


def _around(style: Json) -> tuple[str, str]:
    """Return what goes before and after the text of an entity, or of a rich text."""
    match style:
        case {"type": "pre"}:
            return f"```{style.get('language', '')}\n", "\n```"
        case {"url": url}:
            return "[", f"]({url})"
        case {"email_address": address} | {"phone_number": address} if style["text"] != address:
            return "", f" ({address})"
        case {"user": user}:
            return "[", f"](tg://user?id={user['id']})"
        case {"unix_time": at}:
            return "", f" ({datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M} UTC)"
    mark = _MARKS.get(style.get("type", ""), "")
    return mark, mark


def _words(node: Json, gap: str = "\n\n") -> str:
    found = (node.get(key, []) if key == "blocks" else [node.get(key)] for key in _WORDS)
    return gap.join(filter(None, (rich(part) for parts in found for part in parts)))


def _item(item: Json) -> str:
    label = item["label"] if any(map(str.isalnum, item.get("label", ""))) else "-"
    box = f"{checkbox(item.get('is_checked'))} " if item.get("has_checkbox") else ""
    return f"{label} {box}" + _words(item, "\n").replace("\n", "\n" + " " * (len(label) + 1))


def _table(rows: list[list[Json]]) -> str:
    lines = [
        "| " + " | ".join(rich(cell).replace("|", r"\|").replace("\n", " ") for cell in row) + " |"
        for row in rows
    ]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])
