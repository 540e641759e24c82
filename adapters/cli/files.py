"""The command that lists and saves a message's files."""

from pathlib import Path

import click

from adapters.cli import console
from adapters.cli.console import Json
from adapters.cli.options import bot_option, json_option, overwrite_option, save_option
from adapters.cli.saving import Saving
from bus.base import file_names
from bus.base.status_text import table


@click.command()
@click.argument("id")
@save_option
@overwrite_option
@click.option("--sent", is_flag=True, help="With --save: the message's files, not the answer's.")
@bot_option
@json_option
def files(
    id: str, save: Path | None, overwrite: bool, sent: bool, bot: str | None, as_json: bool
) -> None:
    """List a message's files and its answer's, or save them.

    ID may also be one file's.
    """
    bus = console.client(bot)
    if file_names.is_id(id := id.strip().lower()):
        found = bus.read("file", id=id)
        wanted, rows = [found], [_row("file", found)]
    else:
        found = bus.read("files", id=id)
        wanted = found["files" if sent else "response_files"]
        rows = [_row("message", file) for file in found["files"]]
        rows += [_row("answer", file) for file in found["response_files"]]
    if not save:
        console.show(found, as_json, table(rows, right=[2]), "It has no files.")
        return
    paths = Saving(save, overwrite).write(bus, wanted, id)
    hint = " --sent saves the message's own." if rows and not sent else ""
    console.show(found, as_json, map(str, paths), f"There are no files to save.{hint}")


def _row(side: str, file: Json) -> list[str]:
    return [side, file["id"], f"{file['size']:,}", file["name"]]
