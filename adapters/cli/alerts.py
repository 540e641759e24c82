"""Commands that list the alerts, and test their channels."""

import sys
import time

import click

from adapters.cli import console
from adapters.cli.console import Json
from adapters.cli.options import json_option
from bus.base.status_text import table
from bus.base.text import one_line
from bus.base.times import ago

PATIENCE = 40  # seconds; longer than one attempt on any channel


@click.group(invoke_without_command=True, subcommand_metavar="[test]")
@click.option("--limit", default=50, show_default=True, type=click.IntRange(0))
@json_option
@click.pass_context
def alerts(context: click.Context, limit: int, as_json: bool) -> None:
    """List the alerts, or send a test."""
    if not context.invoked_subcommand:
        found = console.client().read("alerts", limit=limit)
        console.show(found, as_json, table([*map(_row, found)]), "There are no alerts.")


@alerts.command()
@json_option
@click.pass_context
def test(context: click.Context, as_json: bool) -> None:
    """Send a test alert by each channel. Exits with 1 unless all arrive."""
    as_json = as_json or bool(context.parent and context.parent.params["as_json"])
    bus = console.client()
    ids = [one["id"] for one in bus.write("send_test_alert")["deliveries"]]
    has_daemon = bool(bus.read("status")["dispatchers"])
    bus.wait("await_replay", lambda found: not found["untried"], PATIENCE * has_daemon, ids=ids)
    sent = [one for one in bus.read("deliveries", all=True, limit=1000) if one["id"] in ids]
    untried = "not tried yet" if has_daemon else "waits for a daemon: run `bus serve`"
    outcomes = [
        f"failed: {one_line(one['error'], 300)}"
        if one["error"]
        else ("delivered" if one["status"] == "done" else untried)
        for one in sent
    ]
    rows = [[one["channel"], outcome] for one, outcome in zip(sent, outcomes, strict=True)]
    console.show(sent, as_json, table(rows))
    sys.exit(set(outcomes) != {"delivered"})


def _row(one: Json) -> list[str]:
    when = ago(time.time() - one["at"])
    return [f"{when}, firing" if one["firing"] else when, one_line(one["text"], 500)]
