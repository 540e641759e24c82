"""The commands' client, input and output. It does not import click, so `plain` can use it."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import IO, Any

from adapters.client import Client
from bus.base.actor import identify
from bus.base.text import printable
from bus.errors import Invalid

Json = Any
DEFAULT_MAX_BYTES = 8 * 2**20
_STYLES = {"good": "32", "bad": "31;1", "warn": "33", "dim": "2", "bold": "1"}  # ANSI codes
_STATE_STYLES = {
    **dict.fromkeys(("done", "answered", "running"), "good"),
    **dict.fromkeys(("waiting", "pending"), "warn"),
    **dict.fromkeys(("failed", "abandoned", "timeout", "dead", "alert", "refused"), "bad"),
}


def client(name: str | None = None) -> Client:
    return Client(identify(name))


def has_ended(message_or_decision: Json) -> bool:
    return bool(message_or_decision["status"] != "pending")


def paint(text: str, style: str) -> str:
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if sys.stdout.isatty() else text


def paint_state(state: str, text: str | None = None) -> str:
    """Colour `text` by a state or an outcome. The text defaults to the state itself."""
    return paint(text or state, _STATE_STYLES.get(state, "dim"))


def indented(heading: str, text: str, indent: str = "    ") -> str:
    return "\n".join([heading, *(indent + line for line in printable(text).splitlines())])


def say(text: str) -> None:
    """Print to stderr, which keeps stdout for results."""
    print(printable(text), file=sys.stderr, flush=True)


def show(data: Json, as_json: bool, lines: Iterable[str] = (), empty: str = "") -> None:
    """Print a result as JSON or as `lines`. If there are no lines, say `empty`."""
    if as_json:
        print(json.dumps(data, indent=2), flush=True)
    elif text := "\n".join(lines):
        print(text, flush=True)
    elif empty:
        say(empty)


def print_raw(text: str, end: str = "\n") -> None:
    """Print text byte for byte, except that control characters are escaped on a terminal."""
    write_bytes(((printable(text) if sys.stdout.isatty() else text) + end).encode())


def write_bytes(data: bytes) -> None:
    target, left = sys.stdout, memoryview(data)
    while left:  # under PYTHONUNBUFFERED, one write may take only a part
        left = left[target.buffer.write(left) :]
    target.buffer.flush()


def print_answer(message: Json) -> None:
    print_raw(message["response"])
    if message.get("notice"):
        say(message["notice"])
    if (changes := message.get("changes")) and changes["files"]:
        from bus.base import status_text

        say(f"{(task := message['task'])} is on {status_text.changes(changes)}")
        if changes["state"] == "unmerged" and sys.stderr.isatty():
            say(f"`bus diff {task}` shows it, and `bus merge {task}` merges it.")


def attach(bus: Client, files: Sequence[str]) -> dict[str, list[str]]:
    """Upload files, and return the argument that attaches them."""
    if not files:
        return {}
    from adapters import file_client

    return {"files": file_client.attach(bus, files)}


def attached(files: Json) -> str:
    return "".join(f"\n[Attached file: {file['name']}]" for file in files)


def text_or_stdin(given: str | None) -> str:
    if given is not None and given != "-":
        return given
    if sys.stdin.isatty():
        say("Type the text, then press Ctrl-D.")
    return read_text(sys.stdin.buffer, "The input")


def read_text(source: IO[bytes], what: str) -> str:
    data = source.read(DEFAULT_MAX_BYTES + 1)
    if len(data) > DEFAULT_MAX_BYTES:
        from bus import settings  # slow to import, so only for large input
        from bus.base.home import Home

        limit = settings.load(Home()).limits.max_message_bytes
        data += source.read(max(limit - DEFAULT_MAX_BYTES, 0))
        if len(data) > limit:
            raise Invalid(f"{what} is over {limit:,} bytes (limits.max_message_bytes).")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Invalid(f"{what} is not UTF-8 text (at byte {error.start}).") from None


def progress_line(card: Json) -> str:
    """Describe a card by its id and state, or by what delays it and how to fix that."""
    remedy = f" → {card['remedy']}" if card["remedy"] else ""
    why = f": {card['reason']}{remedy}" if card["reason"] else f", which is {card['state']}"
    return f"{card['id']}{why}"
