"""What the commands share: the client, common options, input and output."""

import json
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

import click

from adapters.client import Client
from bus.base.actor import identify
from bus.base.text import printable
from bus.base.times import parse_duration
from bus.errors import BusError, Invalid

Json = Any
USUAL_LIMIT = 8 * 2**20
_STYLES: dict[str, dict[str, Any]] = {
    "good": {"fg": "green"},
    "bad": {"fg": "red", "bold": True},
    "warn": {"fg": "yellow"},
    "dim": {"dim": True},
    "bold": {"bold": True},
}
_MOODS = {
    "done": "good",
    "answered": "good",
    "running": "good",
    "waiting": "warn",
    "pending": "warn",
}
_MOODS |= dict.fromkeys(("failed", "abandoned", "timeout", "dead", "alert", "refused"), "bad")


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
    "--board", help="A board's name. Default: the project that you stand in."
)
bot_option = click.option("--bot", help="Act as this bot.", shell_complete=complete_bots)
timeout_option = click.option(
    "--timeout", type=Duration(), help="Exit with status 3 after this long."
)


def client(name: str | None = None) -> Client:
    return Client(identify(name))


def paint(text: str, style: str) -> str:
    return click.style(text, **_STYLES[style]) if sys.stdout.isatty() else text


def mood(word: str, text: str | None = None) -> str:
    """A state or an outcome, in its colour."""
    return paint(text or word, _MOODS.get(word, "dim"))


def say(text: str) -> None:
    """Everything but results goes to stderr."""
    click.echo(printable(text), err=True)


def show(data: Json, as_json: bool, lines: Callable[[], Sequence[str]], empty: str = "") -> None:
    if as_json:
        click.echo(json.dumps(data, indent=2))
    elif text := "\n".join(lines()):
        click.echo(text)
    elif empty:
        say(empty)


def print_whole(text: str, end: str = "\n") -> None:
    """Byte for byte into a pipe, and defused on a terminal."""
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
    data = source.read(USUAL_LIMIT + 1)
    if len(data) > USUAL_LIMIT:
        from bus import settings  # slow to import, so only asked when it could matter
        from bus.base.home import Home

        limit = settings.load(Home()).limits.max_message_bytes
        data += source.read(max(limit - USUAL_LIMIT, 0))
        if len(data) > limit:
            raise Invalid(f"{what} is over {limit:,} bytes (limits.max_message_bytes).")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Invalid(f"{what} is not UTF-8 text (at byte {error.start}).") from None


def standing(card: Json) -> str:
    """A card's id, with what holds it up and what to do about that."""
    remedy = f" → {card['remedy']}" if card["remedy"] else ""
    why = f": {card['reason']}{remedy}" if card["reason"] else f", which is {card['state']}"
    return f"{card['id']}{why}"


@contextmanager
def waiting(bus: Client, task: str, default: str) -> Iterator[None]:
    """On a terminal, a wait that lasts shows what it is waiting for."""
    over = threading.Event()

    def spin() -> None:
        if over.wait(0.4):
            return
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status(Text(default)) as status:
            while True:
                with suppress(BusError):
                    card = bus.read("show", id=task)
                    status.update(Text(printable(f"{default} on {standing(card)}")))
                if over.wait(1):
                    return

    with ExitStack() as stack:
        if sys.stderr.isatty():
            (spinner := threading.Thread(target=spin, daemon=True)).start()
            stack.callback(spinner.join)
            stack.callback(over.set)
        yield
