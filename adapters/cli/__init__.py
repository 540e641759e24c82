"""The `bus` command. Only the module of the command that was typed is imported."""

import gc
import sys
from importlib import import_module

import click

from bus import __version__
from bus.base.text import printable
from bus.errors import BusError, WaitTimeout, suggest

# For each section of `bus --help`: the modules, and the commands that each defines.
SECTIONS = {
    "Start here": {
        "demo": "demo",
        "setup": "init config doctor install",
        "daemon": "serve reload stop",
    },
    "Messages": {"messages": "send ask wait send-many", "inbox": "inbox claim reply fail history"},
    "Watch": {"monitoring": "status tail show", "logs": "logs"},
    "Steer": {"control": "tell cancel retry pause resume"},
    "The board": {
        "board": "board add move note rename remove thread",
        "columns": "columns",
        "versions": "versions recover",
        "web": "open",
    },
    "People": {"questions": "question review decisions decide"},
    "Staged work": {"stages": "advance reopen split edit propose verdict"},
    "Agents": {"context": "context peers", "chat": "chat", "mcp": "mcp", "hook": "hook"},
    "Upkeep": {
        "admin": "deliveries backup clean token completion",
        "importing": "import",
        "copying": "restore copy",
    },
}
MODULES = {
    name: module
    for modules in SECTIONS.values()
    for module, names in modules.items()
    for name in names.split()
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in MODULES:
            if not ctx.resilient_parsing:
                ctx.fail(f"There is no command {name!r}. {suggest(name, MODULES)}")
            return None
        members = vars(import_module(f"adapters.cli.{MODULES[name]}")).values()
        return next(one for one in members if isinstance(one, click.Command) and one.name == name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, modules in SECTIONS.items():
            names = " ".join(modules.values()).split()
            commands = filter(None, (self.get_command(ctx, name) for name in names))
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{one.name:<10}", one.get_short_help_str(64)) for one in commands]
                )


@click.group("bus", cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="Crossbus", message="%(prog)s %(version)s")
def cli() -> None:
    """Crossbus, a message bus for AI agents.

    A message's id is a number (7) and a task's is like t12. Commands accept either.
    """


def main() -> None:
    try:
        cli(prog_name="bus")
    except (BusError, OSError) as error:
        click.echo(printable(f"bus: {error}"), err=True)
        sys.exit(3 if isinstance(error, WaitTimeout) else 1)
    finally:
        gc.freeze()  # collecting the libraries' objects at exit takes longer than the command
