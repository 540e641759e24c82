"""The command that shows what a task has changed."""

import sys
from base64 import b64decode
from collections.abc import Iterator
from functools import partial
from typing import Any

import click

from adapters.cli import console
from adapters.cli.console import Json, paint
from adapters.cli.options import json_option
from bus.base.text import pluralize, visible, visible_line
from bus.errors import Refused

PIECE = 2**26  # the most that the operation gives at once
_LINE_STYLES = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.argument("id")
@click.argument("path", default="")
@click.option("--stat", is_flag=True, help="List the files, with their counts of lines.")
@click.option(
    "--since",
    type=click.Choice(["review", "merge"], case_sensitive=False),
    help="Only what is new since the last review, or since a merge was sent back to its bot.",
)
@click.option("--reviewed", is_flag=True, help="Then mark the changes as reviewed.")
@json_option
def diff(id: str, path: str, stat: bool, since: str | None, reviewed: bool, as_json: bool) -> None:
    """Print a task's changes against its base, as a patch. PATH picks a file or a folder."""
    bus = console.client()
    path = path.encode(errors="surrogateescape").decode(errors="backslashreplace")
    limit, binary = 0 if stat else PIECE, not (as_json or sys.stdout.isatty())
    read = partial(bus.read, "diff", id=id, path=path, since=since, limit=limit, binary=binary)
    found = read(files=stat or as_json)
    if stat or as_json:
        console.show(found, as_json, _stat(found["files"]))
    else:
        _print(_pieces(found, read))
    if not (as_json or found["files"] or found["patch"]):
        console.say(f"{found['task']} has no {'new ' if since else ''}changes.")
    if found["notice"] and not as_json:
        console.say(found["notice"])
    if reviewed:
        bus.write("mark_reviewed", id=id, head=found["head"])


def _pieces(first: Json, read: partial[Any]) -> Iterator[bytes]:
    found = first
    while True:
        yield found["patch"].encode() if found["encoding"] == "utf-8" else b64decode(found["patch"])
        if found["next"] is None:
            return
        found = read(files=False, offset=found["next"])
        if (found["start"], found["head"]) != (first["start"], first["head"]):
            raise Refused("The branch moved while its patch was printed. Run this again.")


def _print(pieces: Iterator[bytes]) -> None:
    for piece in pieces:
        if sys.stdout.isatty():
            click.echo("\n".join(_coloured(piece.decode(errors="backslashreplace"))))
        else:
            console.write_bytes(piece)


def _coloured(patch: str) -> Iterator[str]:
    in_header = False
    for line in visible(patch).removesuffix("\n").split("\n"):
        in_header = line.startswith("diff ") or (in_header and not line.startswith("@"))
        if in_header:
            if not line.startswith("index "):
                yield paint(line, "bold")
        else:
            yield click.style(line, colour) if (colour := _LINE_STYLES.get(line[:1])) else line


def _stat(files: list[Json]) -> Iterator[str]:
    for file in files:
        name = file["path"]
        if file["status"] == "renamed":
            name = f"{file['old_path']} → {name}"
        if file["status"] in ("modified", "renamed") and file["mode"] != file["old_mode"]:
            name += f" (mode {file['old_mode']} → {file['mode']})"
        counts = "binary" if file["binary"] else f"+{file['added']} -{file['removed']}"
        new = paint("  (new since the review)", "warn") if file["unreviewed"] else ""
        yield f"{file['status']:<8} {counts:>13}  {visible_line(name)}{new}"
    if files:
        added, removed = (sum(file[name] for file in files) for name in ("added", "removed"))
        yield f"{pluralize(len(files), 'file')}, +{added:,} -{removed:,}"
