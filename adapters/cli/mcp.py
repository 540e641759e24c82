"""`bus mcp`: serve the bus's tools to an agent over stdio."""

import click

from adapters.cli.common import Duration, bot_option


@click.command()
@bot_option
@click.option(
    "--patience",
    type=Duration(),
    default="50s",
    show_default=True,
    help="The longest that one call waits. Keep it under the client's timeout.",
)
def mcp(bot: str | None, patience: float) -> None:
    """Serve the bus's tools over MCP, on stdin and stdout."""
    import anyio

    from adapters.mcp import stdio

    anyio.run(stdio.serve, stdio.server(bot, patience))
