"""Moving a bus to PostgreSQL."""

from pathlib import Path

import click

from adapters.cli import common
from bus.home import Home
from bus.text import counted


@click.command()
@click.argument("database_url")
@click.option("--rehearse", is_flag=True, help="Copy and check, but stay where the bus is now.")
@click.option(
    "--from",
    "backup",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Copy this file from `bus backup` instead.",
)
@common.json_option
def copy(database_url: str, rehearse: bool, backup: Path | None, as_json: bool) -> None:
    """Copy the bus into an empty PostgreSQL database.

    The copy is read back and checked. Then database_url is set in bus.toml, and the bus goes on
    there. The SQLite file stays as it was.
    """
    from bus import copying

    home = Home()
    rows = copying.move(home, database_url, backup=backup, rehearse=rehearse)
    text = (
        f"Copied and checked {counted(sum(rows.values()), 'row')}: "
        f"{counted(rows['outbox'], 'message')} on {counted(rows['task'], 'task')}."
    )
    common.show({"rows": rows, "moved": not rehearse}, as_json, lambda: [text])
    common.say(
        "The bus has not moved. To move it, copy into a new database without --rehearse."
        if rehearse
        else f"The bus is now in {home.store_record.read_text()}. Start its daemon and bots again."
    )
