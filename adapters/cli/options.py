"""The options and parameter types that several commands share."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from adapters.cli.console import client
from bus.base.times import parse_duration
from bus.errors import BusError, Invalid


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
file_option = click.option(
    "--file",
    "files",
    multiple=True,
    type=click.Path(readable=False),
    help="Attach a file, by its path or its id. Repeatable.",
)
save_option = click.option(
    "--save",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write the answer's files into this folder.",
)
overwrite_option = click.option("--overwrite", is_flag=True, help="With --save: replace files.")
timeout_option = click.option(
    "--timeout", type=Duration(), help="Exit with status 3 after this long."
)
