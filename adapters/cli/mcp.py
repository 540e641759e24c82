"""`bus mcp`: serve the bus's tools to an agent over stdio."""

import click

from adapters.cli.options import Duration, bot_option
from adapters.mcp.relay import DEFAULT_PATIENCE, Relay


@click.command()
@bot_option
@click.option(
    "--patience",
    type=Duration(),
    default=f"{DEFAULT_PATIENCE}s",
    show_default=True,
    help="The longest that one call waits. Keep it under the client's timeout.",
)
def mcp(bot: str | None, patience: float) -> None:
    """Serve the bus's tools over MCP, on stdin and stdout."""
    Relay(bot, patience).run()
