"""A task file's front matter: YAML, or the flat `key: value` lines of Kanban Pilot.

Each key is read and replaced on its own, so one that is not valid YAML does not affect the others,
and their lines stay as they were.
"""

import json
import re
from contextlib import suppress

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from bus.errors import Invalid

# In Kanban Pilot's order, and then the bus's own.
KEYS = ("id", "title", "type", "state", "status", "position", "created", "updated", "run",
        "pending_outcome", "chat", "copilot_session_id", "scope_hash", "chat_reset_required",
        "checkpoint", "origin_task", "unmerged")  # fmt: skip
_TIMES = ("created", "updated")
_KEY = re.compile(r"""(["']?)(\w[\w -]*?)\1[ \t]*:""")
_QUOTED = re.compile(r"""("(?:[^"\\]|\\.)*"|'(?:[^']|'')*')(\s+#.*)?""")
_OPENING = re.compile(r"""|[|>][-+0-9]{0,2}(\s+#.*)?|["'].*""")  # starts a multi-line value
_NOT_YAML = (YAMLError, ValueError, OverflowError, RecursionError)


class FrontMatter:
    def __init__(self, text: str) -> None:
        self._lines = text.split("\n")[:-1]
        self._spans = _spans(self._lines)

    def __str__(self) -> str:
        return "".join(f"{line}\n" for line in self._lines)

    def __getitem__(self, key: str) -> str:
        """Return the value as text, or "" if the key is missing."""
        values = {_value(key, self._value_lines(span)) for span in self._spans.get(key, ())}
        if len(values) > 1 and key in ("title", "state"):
            raise Invalid(f"it has more than one `{key}:`")
        return min(values, default="")

    def __setitem__(self, key: str, value: str) -> None:
        """Set a key, or remove it if the value is empty. New keys follow Kanban Pilot's order."""
        spans = self._spans.get(key, [])
        earlier = [span for name in KEYS[: KEYS.index(key)] for span in self._spans.get(name, ())]
        place = spans[0].start if spans else max((span.stop for span in earlier), default=0)
        # Comments get their own lines, as Kanban Pilot may read one after quotes as text.
        comments = [_split_comment(key, self._value_lines(span)[0])[1] for span in spans]
        for span in reversed(spans):
            del self._lines[span]
        entry = [f"{key}: {_scalar(key, value)}"] if value else []
        self._lines[place:place] = [*filter(None, comments), *entry]
        self._spans = _spans(self._lines)

    def first_line(self, key: str) -> str:
        """Return the raw text after the key's colon."""
        return next((self._value_lines(span)[0] for span in self._spans.get(key, ())), "")

    def _value_lines(self, span: slice) -> list[str]:
        first, *rest = self._lines[span]
        return [first.partition(":")[2].strip(), *rest]


def _spans(lines: list[str]) -> dict[str, list[slice]]:
    """Return each key's line ranges: its own line, and the indented lines or items under it."""
    spans: dict[str, list[slice]] = {}
    current: list[slice] = []
    multiline = False  # inside such a value, an indented `#` is text
    for at, line in enumerate(lines):
        if key := _KEY.match(line):
            current = spans.setdefault(key[2].lower(), [])
            current.append(slice(at, at + 1))
            first = line[key.end() :].strip()
            multiline = bool(_OPENING.fullmatch(first)) and not _QUOTED.fullmatch(first)
        elif line.lstrip().startswith("#") and not (multiline and line[0] == " "):
            continue
        elif current and line.strip() and line[0] in " \t-":
            current[-1] = slice(current[-1].start, at + 1)
        elif line.strip():
            current = []
    return spans


def _value(key: str, lines: list[str]) -> str:
    """Parse a value. One unquoted line is literal, as YAML would misread `a: b` and `[WIP] c`."""
    first = _split_comment(key, lines[0])[0]
    if len(lines) == 1 and first.startswith('"'):
        with suppress(ValueError):  # JSON is YAML, and is far quicker to read
            return _encodable(json.loads(first))
    if len(lines) > 1 or _QUOTED.fullmatch(first):
        with suppress(*_NOT_YAML):
            value = YAML(typ="base", pure=True).load("\n".join([f"key: {lines[0]}", *lines[1:]]))
            if isinstance(value["key"], str):
                return _encodable(value["key"]).removesuffix("\n")
    return " ".join(filter(None, [first, *map(str.strip, lines[1:])]))


def _split_comment(key: str, line: str) -> tuple[str, str]:
    if quoted := _QUOTED.fullmatch(line):
        return quoted[1], (quoted[2] or "").strip()
    # In a title, "#12" is more likely text than a comment.
    comment = re.search(r"\s#(?!\S)" if key == "title" else r"(?:^|\s)#", line)
    at = comment.start() if comment else len(line)
    return line[:at].rstrip(), line[at:].strip()


def _scalar(key: str, value: str) -> str:
    """Format a value: plain if every reader gives it back unchanged, and otherwise as JSON."""
    if re.fullmatch(r"[^\W\d_][\w-]{5,}", value) or _is_plain(key, value):
        return value
    return "".join(
        letter if letter.isprintable() or letter > "\uffff" else f"\\u{ord(letter):04x}"
        for letter in json.dumps(value, ensure_ascii=False)
    )


def _is_plain(key: str, value: str) -> bool:
    if not value.isprintable() or not value[0].isalnum() or value[-1] in "\"'":
        return False
    kinds = (":str", ":timestamp") if key in _TIMES else (":str",)
    with suppress(*_NOT_YAML):
        nodes = [
            YAML(typ="safe", pure=True).compose(f"%YAML {version}\n---\nkey: {value}").value[0][1]
            for version in ("1.1", "1.2")
        ]
        return all(node.value == value and node.tag.endswith(kinds) for node in nodes)
    return False


def _encodable(text: str) -> str:
    """Join the surrogate pairs that escapes can spell, and replace lone surrogates."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
