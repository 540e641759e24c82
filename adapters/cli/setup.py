"""Commands that set up, configure and check a bus."""

import json
import shutil
import sys
from importlib import import_module

import click

from adapters.cli import console
from adapters.cli.console import paint
from adapters.cli.options import json_option
from bus.base.actor import identify
from bus.base.agent_program import AgentProgram
from bus.base.agents import ACP, HOOKS, PROGRAMS
from bus.base.home import Home
from bus.base.locks import is_held
from bus.base.text import one_line, printable
from bus.errors import BusError, ConfigError

# Each module has `install` and `remove`, which return the lines to print.
TARGETS = {
    "systemd": "adapters.systemd",
    **{name: f"adapters.{name}.installing" for name, one in PROGRAMS.items() if one.has_plugin},
    **{name: f"adapters.hooks.{name}" for name in HOOKS},
}


@click.command()
@click.option(
    "--agents/--no-agents",
    default=None,
    help="Add a bot for each agent program that has none, or add none, without asking.",
)
def init(agents: bool | None) -> None:
    """Write a commented bus.toml, and offer your agents as bots.

    It has two bots to try. Agent programs are looked for on PATH, and are not run. Away from a
    terminal, they are added only with --agents.
    """
    from bus.settings import editing

    home = Home()
    if is_new := editing.write_example(home):
        console.say("Wrote the settings, with two bots to try:")
    else:
        console.say("The settings are there already, and were kept:")
    click.echo(home.config)
    if agents is None and sys.stdin.isatty() and sys.stderr.isatty() and not identify().is_agent:
        _add_bots(home, {bot: one for bot, one in _unused_agents(home).items() if _ask(bot, one)})
    elif agents:
        if not (found := _unused_agents(home)):
            console.say("There is no agent program on PATH that lacks a bot.")
        _add_bots(home, found)
    elif agents is None and is_new and (found := _unused_agents(home)):
        titles = ", ".join(one.title for one in found.values())
        console.say(f"Found {titles}. `bus init --agents` adds a bot for each.")
    if is_new:
        console.say("Next, run `bus serve`. Then, in another terminal, `bus ask echo hello`.")


def _unused_agents(home: Home) -> dict[str, AgentProgram]:
    """Return the programs on PATH that no bot runs, each under a name for its bot."""
    from bus import settings

    bots = settings.load(home).bots
    used = {ACP.name, *(bot.agent for bot in bots.values())}
    # Not the program's own name, which its interactive sessions go by.
    offers = {f"{name}-bot": one for name, one in sorted(PROGRAMS.items()) if name not in used}
    return {bot: one for bot, one in offers.items() if bot not in bots and shutil.which(one.name)}


def _ask(bot: str, program: AgentProgram) -> bool:
    return click.confirm(f"Found {program.title}. Add it as the bot {bot}?", True, err=True)


def _add_bots(home: Home, programs: dict[str, AgentProgram]) -> None:
    from bus.settings import editing

    for bot, program in programs.items():
        editing.set_from_text(home, f"bots.{bot}.agent", program.name)
        console.say(f"Added {bot}. Once {program.title} is logged in, try `bus ask {bot} hello`.")
    if programs and is_held(home.daemon_lock):
        console.say("`bus reload` applies that.")


@click.command(context_settings={"ignore_unknown_options": True})  # a chat's id starts with "-"
@click.argument("key", required=False)
@click.argument("value", required=False)
@click.option("--unset", is_flag=True, help="Remove KEY, so that its default applies.")
@json_option
def config(key: str | None, value: str | None, unset: bool, as_json: bool) -> None:
    """Get or set one key, keeping the file's comments.

    For example: bus config bots.count.command "wc -w"
    """
    from bus.settings import editing

    home = Home()
    if not key or (value is None and not unset):
        home.require()
        found = editing.get(home, key)
        plain = isinstance(found, str) and not as_json
        click.echo(printable(found) if plain else json.dumps(found, indent=2))
        return
    if value is None:
        editing.unset(home, key)
    else:
        editing.set_from_text(home, key, value)
    if is_held(home.daemon_lock):
        console.say("Saved. `bus reload` applies it.")


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Check the set-up."""
    from dataclasses import asdict

    from adapters import services
    from bus.admin import checks
    from bus.app import open_store
    from bus.core.caller import Caller
    from bus.core.hosts import Check
    from dispatcher.agents import gemini_guards, hermes_python

    home = Home()
    home.require()
    found = [Check("home", True, str(home.path))]
    try:
        with open_store(home) as store:
            caller = Caller(store, identify())
            found += hermes_python.diagnose(store.settings, caller(checks.doctor))
            found = gemini_guards.diagnose(store.settings, home.path, found)
            found.append(caller(checks.writable))
            found += services.diagnose(store)
    except BusError as error:
        name = "settings" if isinstance(error, ConfigError) else "database"
        found.append(Check(name, False, str(error)))
    width, healthy = max(len(check.name) for check in found), all(check.ok for check in found)
    marks = {True: paint("✓", "good"), False: paint("✗", "bad")}
    lines = [
        f"{marks[check.ok]} {check.name:<{width}}  {one_line(check.detail, 600)}" for check in found
    ]
    console.show({"healthy": healthy, "checks": [*map(asdict, found)]}, as_json, lines)
    sys.exit(not healthy)


@click.command()
@click.argument("target", type=click.Choice(list(TARGETS), case_sensitive=False))
@click.option("--remove", is_flag=True, help="Undo it.")
def install(target: str, remove: bool) -> None:
    """Set up systemd, or connect an agent program."""
    module = import_module(TARGETS[target])
    for line in (module.remove if remove else module.install)(Home().path):
        console.say(line)
