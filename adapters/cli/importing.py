"""`bus import`: import the outbox of the kanban-context plugin."""

import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from adapters.cli import console
from adapters.cli.options import json_option
from bus.base.agents import HERMES
from bus.base.text import one_line, pluralize

if TYPE_CHECKING:
    from bus.compat.import_outbox import Imported

MAX_LISTED = 10


@click.command("import")
@click.argument("file", required=False, type=click.Path(path_type=Path))
@click.option("--start", is_flag=True, help="Also queue the messages that were pending.")
@json_option
def import_outbox(file: Path | None, start: bool, as_json: bool) -> None:
    """Import a kanban-context outbox.

    FILE is only read. Default: $MULTI_AGENT_TG_DB_PATH, or else where the plugin kept it.
    """
    from bus.compat.import_outbox import import_file
    from bus.core.caller import Caller

    source = file or _default_file()
    bus = console.client()
    report = import_file(Caller(bus.store(), bus.actor), source, start=start)
    console.show(asdict(report), as_json, _describe(report, source))
    for fault in report.faults[:MAX_LISTED]:
        console.say(fault)
    if len(report.faults) > MAX_LISTED:
        console.say(f"And {len(report.faults) - MAX_LISTED:,} more, which --json lists.")
    sys.exit(bool(report.faults))


def _default_file() -> Path:
    from adapters.hermes import profiles

    return profiles.Profile("", HERMES.folder()).old_outbox()


def _describe(report: "Imported", source: Path) -> Iterator[str]:
    pending = len(report.held) + len(report.started)
    total = pluralize(report.answered + report.abandoned + pending, "message")
    yield (
        f"Took {total} from {one_line(str(source), 500)}: "
        f"{report.answered:,} answered, {report.abandoned:,} abandoned, {pending:,} pending."
    )
    if report.already:
        yield f"{report.already:,} had been taken before."
    if report.started:
        yield f"Started: {_format_ids(report.started)}."
    if report.held:
        yield f"Not started: {_format_ids(report.held)}. `bus retry ID` starts one, and --start all."
    if report.unknown_bots:
        yield f"Not in bus.toml: {', '.join(report.unknown_bots[:MAX_LISTED])}."
    if report.expiring:
        yield (
            f"The next maintenance will delete {report.expiring:,} of them as too old. "
            "Raise maintenance.keep_finished to keep them."
        )


def _format_ids(ids: list[int]) -> str:
    return ", ".join(map(str, ids[:MAX_LISTED])) + (" and more" if len(ids) > MAX_LISTED else "")
