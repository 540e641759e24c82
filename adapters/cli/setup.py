"""Commands that set up, configure and check a bus."""

import json
import sys
from importlib import import_module

import click

from adapters.cli import console
from adapters.cli.console import paint
from adapters.cli.options import json_option
from bus.base.actor import identify
from bus.base.agents import HOOKS, PROGRAMS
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
def init() -> None:
    """Write a commented bus.toml, with two bots to try."""
    from bus.settings import editing

    home = Home()
    if editing.write_example(home):
        console.say("Wrote the settings. Start `bus serve`, then try `bus ask echo hello`.")
    else:
        console.say("The settings are there already, and were left as they are.")
    click.echo(home.config)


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
