"""Commands that list and recover earlier versions of a card's texts."""

import time

import click

from adapters.cli import console
from adapters.cli.console import Json
from adapters.cli.options import json_option
from bus.base.status_text import table
from bus.base.text import one_line
from bus.base.times import ago
from bus.errors import NotFound


@click.command()
@click.argument("id")
@click.argument("version", type=int, required=False)
@click.option("--dismiss", is_flag=True, help="Stop showing VERSION as a clash.")
@json_option
def versions(id: str, version: int | None, dismiss: bool, as_json: bool) -> None:
    """List a card's earlier texts, or print one in full."""
    bus = console.client()
    if dismiss:
        if version is None:
            raise click.UsageError("--dismiss needs a VERSION.")
        return console.show(bus.write("dismiss", id=id, version=version), as_json)
    found = bus.read("versions", id=id)
    if version is None:
        lines = table([*map(_row, found)])
        return console.show(found, as_json, lines, "Its texts have never changed.")
    if not (chosen := next((one for one in found if one["id"] == version), None)):
        raise NotFound(f"{id} has no version {version}. `bus versions {id}` lists them.")
    return console.show(chosen, as_json) if as_json else console.print_raw(chosen["text"])


def _row(version: Json) -> list[str]:
    return [
        str(version["id"]),
        version["field"],
        version["author"],
        ago(time.time() - version["at"]),
        "current" if version["current"] else "clashed" if version["clashed"] else "",
        one_line(version["text"], 60) or "(empty)",
    ]


@click.command()
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@click.option("--version", type=int, help="Put back this one, by its number in `bus versions`.")
@json_option
def recover(ids: tuple[str, ...], version: int | None, as_json: bool) -> None:
    """Get back a card that lost its file, or a text.

    Each card returns to the board, with the texts that an older file replaced.
    """
    if version is not None and len(ids) > 1:
        raise click.UsageError("--version is for one card.")
    bus = console.client()
    cards = [bus.write("recover", id=id, version=version) for id in ids]
    lines = [card["notice"] or f"{card['id']} is recovered, in {card['column']}." for card in cards]
    console.show(cards, as_json, lines)
