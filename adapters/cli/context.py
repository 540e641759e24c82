"""Commands that tell an agent what is going on and whom it can message."""

import click

from adapters.cli import console
from adapters.cli.options import board_option, bot_option, json_option
from bus.base.status_text import table
from bus.base.text import one_line


@click.command()
@bot_option
@board_option
@json_option
def context(bot: str | None, board: str | None, as_json: bool) -> None:
    """Print the context block: activity, messages and answers."""
    block = console.client().read("context", bot=bot, board=board)
    console.show({"context": block}, as_json, [block])


@click.command()
@json_option
def peers(as_json: bool) -> None:
    """List the bots that can be messaged, and what each does."""
    found = console.client().read("peers")
    rows = [[peer["name"], peer["kind"], one_line(peer["description"], 200)] for peer in found]
    console.show(found, as_json, table(rows), "There are no bots yet.")
