"""Commands that list the schedules, and fire one."""

import time

import click

from adapters.cli import console
from adapters.cli.console import Json
from adapters.cli.options import json_option
from bus.base.status_text import table
from bus.base.text import one_line

_HEADINGS = ["NAME", "CRON", "TO", "CHAT", "NEXT", "LAST", "OUTCOME"]


@click.group(invoke_without_command=True, subcommand_metavar="[run NAME]")
@json_option
@click.pass_context
def schedules(context: click.Context, as_json: bool) -> None:
    """List the schedules, or fire one now."""
    if not context.invoked_subcommand:
        found = console.client().read("schedules")
        lines = table([_HEADINGS, *map(_row, found)]) if found else []
        console.show(found, as_json, lines, "There are no schedules. Add one to bus.toml.")


@schedules.command()
@click.argument("name")
@json_option
@click.pass_context
def run(context: click.Context, name: str, as_json: bool) -> None:
    """Send a schedule's message now, and print its id."""
    as_json = as_json or bool(context.parent and context.parent.params["as_json"])
    message = console.client().write("run_schedule", name=name)
    console.show(message, as_json, [str(message["id"])])


def _row(one: Json) -> list[str]:
    outcome = f"{one['last_task']} {one['last_status']}" if one["last_task"] else ""
    return [
        one["name"],
        one_line(f"{one['cron']} {one['timezone'] or ''}"),
        one["to"],
        one["chat"] or "-",
        _local_time(one["next_at"]),
        _local_time(one["last_at"]) if one["last_at"] else "never",
        one_line(f"{outcome}: {one['last_error']}") if one["last_error"] else outcome,
    ]


def _local_time(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(at))
