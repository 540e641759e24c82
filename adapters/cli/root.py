"""The group of all commands, which imports only the module of the one that was typed."""

from importlib import import_module

import click

from adapters.cli import MODULES, SECTIONS, plain
from bus import __version__
from bus.errors import suggest

MOST_USED = "init serve doctor ask send status open show logs decide diff merge"
ALL_ARE_IN = "`bus help` lists them all."


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in MODULES:
            if not ctx.resilient_parsing:
                ctx.fail(f"There is no command {name!r}. {suggest(name, MODULES, ALL_ARE_IN)}")
            return None
        members = vars(import_module(f"adapters.cli.{MODULES[name]}")).values()
        return next(one for one in members if isinstance(one, click.Command) and one.name == name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, words = super().resolve_command(ctx, args)
        return name, command, _options_first(command, words) if command else words

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.describe(ctx, formatter, "Most used", MOST_USED.split())
        with formatter.section("The rest, which `bus help` describes"):
            formatter.write_dl(
                [
                    (title, " ".join(one for one in names if one not in MOST_USED.split()))
                    for title, names in _sections().items()
                ]
            )

    def describe(
        self, ctx: click.Context, formatter: click.HelpFormatter, title: str, names: list[str]
    ) -> None:
        commands = filter(None, (self.get_command(ctx, name) for name in names))
        with formatter.section(title):
            formatter.write_dl(
                [(f"{one.name:<10}", one.get_short_help_str(64)) for one in commands]
            )


def _sections() -> dict[str, list[str]]:
    return {title: " ".join(modules.values()).split() for title, modules in SECTIONS.items()}


def _options_first(command: click.Command, words: list[str]) -> list[str]:
    """Put the arguments behind "--" if one starts with a dash, or click takes it for an option."""
    options = (one for one in command.params if isinstance(one, click.Option))
    takes_a_value = {name for one in options if not one.is_flag for name in one.opts}
    first: list[str] = []
    arguments: list[str] = []
    for word in (rest := iter(words)):
        if word == "--":
            arguments += rest
        elif word in takes_a_value:
            if (value := next(rest, None)) is None:
                return [*first, word]  # for click to complain of
            first += (word, value)
        elif plain.is_option(word):
            first.append(word)
        elif isinstance(command, click.Group) and word in command.commands:
            return [*first, word, *_options_first(command.commands[word], [*rest])]
        else:
            arguments.append(word)
    return [*first, "--", *arguments] if any(one[:1] == "-" for one in arguments) else words


@click.group("bus", cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="Crossbus", message="%(prog)s %(version)s")
def cli() -> None:
    """Crossbus, a message bus for AI agents.

    To begin, run `bus init`. Or watch `bus demo`, which needs no setting up.

    A message's id is a number (7) and a task's is like t12. Commands accept either.
    """


@click.command("help")
@click.argument("command", nargs=-1)
@click.pass_context
def help_command(ctx: click.Context, command: tuple[str, ...]) -> None:
    """Describe every command in a line, or one in full."""
    if command:
        cli([*command, "--help"], prog_name="bus")
    formatter = ctx.make_formatter()
    for title, names in _sections().items():
        cli.describe(ctx, formatter, title, names)
    click.echo(formatter.getvalue(), nl=False)
