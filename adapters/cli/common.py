"""Helpers for the commands: the client, common options, input and output."""

import json
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import IO, Any

import click

from adapters.client import Client
from bus.base.actor import identify
from bus.base.text import printable
from bus.base.times import parse_duration
from bus.errors import BusError, Invalid

Json = Any
DEFAULT_MAX_BYTES = 8 * 2**20
_STYLES: dict[str, dict[str, Any]] = {
    "good": {"fg": "green"},
    "bad": {"fg": "red", "bold": True},
    "warn": {"fg": "yellow"},
    "dim": {"dim": True},
    "bold": {"bold": True},
}
_STATE_STYLES = {
    **dict.fromkeys(("done", "answered", "running"), "good"),
    **dict.fromkeys(("waiting", "pending"), "warn"),
    **dict.fromkeys(("failed", "abandoned", "timeout", "dead", "alert", "refused"), "bad"),
}


class Duration(click.ParamType[float]):
    name = "duration"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        try:
            return parse_duration(value)
        except Invalid as error:
            self.fail(str(error), param, ctx)


def complete_bots(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
    with suppress(BusError):
        return [peer["name"] for peer in client().read("peers") if peer["name"].startswith(typed)]
    return []


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
board_option = click.option(
    "--board", help="A board's name. Default: the current directory's project."
)
bot_option = click.option("--bot", help="Act as this bot.", shell_complete=complete_bots)
timeout_option = click.option(
    "--timeout", type=Duration(), help="Exit with status 3 after this long."
)


def client(name: str | None = None) -> Client:
    return Client(identify(name))


def has_ended(message_or_decision: Json) -> bool:
    return bool(message_or_decision["status"] != "pending")


def paint(text: str, style: str) -> str:
    return click.style(text, **_STYLES[style]) if sys.stdout.isatty() else text


def paint_state(state: str, text: str | None = None) -> str:
    """Colour `text` by a state or an outcome. The text defaults to the state itself."""
    return paint(text or state, _STATE_STYLES.get(state, "dim"))


def indented(heading: str, text: str, indent: str = "    ") -> str:
    return "\n".join([heading, *(indent + line for line in printable(text).splitlines())])


def say(text: str) -> None:
    """Print to stderr, which keeps stdout for results."""
    click.echo(printable(text), err=True)


def show(data: Json, as_json: bool, lines: Iterable[str] = (), empty: str = "") -> None:
    """Print a result as JSON or as `lines`. If there are no lines, say `empty`."""
    if as_json:
        click.echo(json.dumps(data, indent=2))
    elif text := "\n".join(lines):
        click.echo(text)
    elif empty:
        say(empty)


def print_raw(text: str, end: str = "\n") -> None:
    """Print text byte for byte, except that control characters are escaped on a terminal."""
    target = sys.stdout
    left = memoryview(((printable(text) if target.isatty() else text) + end).encode())
    while left:  # under PYTHONUNBUFFERED, one write may take only a part
        left = left[target.buffer.write(left) :]
    target.buffer.flush()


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
