"""`bus columns`: list and change a board's columns."""

from typing import Any

import click

from adapters.cli import console
from adapters.cli.console import Json
from adapters.cli.options import board_option, json_option
from bus.base.status_text import table

ROLES = ("todo", "doing", "review", "done")


@click.group(invoke_without_command=True)
@board_option
@json_option
@click.pass_context
def columns(ctx: click.Context, board: str | None, as_json: bool) -> None:
    """List a board's columns, or change them."""
    if not ctx.invoked_subcommand:
        _show_columns(console.client().read("columns", board=board), as_json)


def _change_columns(operation: str, board: str | None, as_json: bool, **args: Any) -> None:
    group = click.get_current_context().parent
    given = group.params if group else {}  # --board and --json may come before the subcommand
    found = console.client().write(operation, board=board or given.get("board"), **args)
    _show_columns(found, as_json or bool(given.get("as_json")))


def _show_columns(found: Json, as_json: bool) -> None:
    rows = [[str(column["id"] or ""), column["name"], column["role"] or ""] for column in found]
    console.show(found, as_json, table(rows, right=[0]))
    for role in () if as_json else ROLES:
        if role not in (column["role"] for column in found):
            remedy = f"`bus columns add NAME --role {role}` gives it back"
            console.say(f"No column has the role {role}, so automation skips it. {remedy}.")


@columns.command("add")
@click.argument("name")
@click.option("--position", type=int, help="1 is the first. Default: just before Done.")
@click.option(
    "--role",
    type=click.Choice(ROLES, case_sensitive=False),
    help="Take over the role of a deleted column.",
)
@board_option
@json_option
def add_column(**args: Any) -> None:
    """Add a column. Unless it has a role, automation leaves it alone."""
    _change_columns("add_column", **args)


@columns.command("rename")
@click.argument("column")
@click.argument("name")
@board_option
@json_option
def rename_column(**args: Any) -> None:
    """Rename a column, keeping its role."""
    _change_columns("rename_column", **args)


@columns.command("move")
@click.argument("column")
@click.argument("position", type=int)
@board_option
@json_option
def move_column(**args: Any) -> None:
    """Put a column at a position. 1 is the first."""
    _change_columns("move_column", **args)


@columns.command("delete")
@click.argument("column")
@board_option
@json_option
def delete_column(**args: Any) -> None:
    """Delete a column. Its cards go to the first one."""
    _change_columns("delete_column", **args)
