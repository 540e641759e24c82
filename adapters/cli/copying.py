"""Commands that copy a bus to PostgreSQL and restore a backup."""

from pathlib import Path

import click

from adapters.cli import console
from adapters.cli.options import json_option
from bus.base.actor import identify
from bus.base.home import Home
from bus.base.text import pluralize
from bus.errors import Forbidden


@click.command()
@click.argument("database_url")
@click.option("--rehearse", is_flag=True, help="Copy and check, but do not switch to the copy.")
@click.option(
    "--from",
    "backup",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Copy this file from `bus backup` instead.",
)
@json_option
def copy(database_url: str, rehearse: bool, backup: Path | None, as_json: bool) -> None:
    """Copy the bus into an empty PostgreSQL database.

    The copy is read back and checked. Then database_url is set in bus.toml, and the bus goes on
    there. The SQLite file stays as it was.
    """
    from bus.admin import copying

    _require_person("copy")
    home = Home()
    rows = copying.move(home, database_url, backup=backup, rehearse=rehearse)
    text = f"Copied and checked {pluralize(sum(rows.values()), 'row')}: {_contents(rows)}."
    console.show({"rows": rows, "moved": not rehearse}, as_json, [text])
    console.say(
        "The bus has not moved. To move it, copy into a new database without --rehearse."
        if rehearse
        else f"The bus is now in {home.store_record.read_text()}. Start its daemon and bots again."
    )


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@json_option
def restore(file: Path, as_json: bool) -> None:
    """Replace the database with a file from `bus backup`.

    Stop the daemon first. Workers that still run are killed, and what was pending in the backup
    runs again. No id is reused, revoked tokens stay revoked, and the replaced database is kept.
    """
    from bus.admin import restoring
    from bus.app import open_store
    from dispatcher.process import kill_all

    _require_person("restore")
    done = restoring.restore(Home(), file, open_store, kill_all)
    lines = [f"Restored {_contents(done.rows)}.", f"The replaced database is {done.replaced}."]
    console.show({"rows": done.rows, "replaced": str(done.replaced)}, as_json, lines)
    console.say("Start the daemon again, and what was pending runs.")


def _require_person(action: str) -> None:
    if (actor := identify()).is_agent:
        raise Forbidden(f"Only a person may {action} the bus, and {actor.name} is an agent.")


def _contents(rows: dict[str, int]) -> str:
    return f"{pluralize(rows['outbox'], 'message')} on {pluralize(rows['task'], 'task')}"
