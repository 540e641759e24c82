"""The board, in a terminal."""

import re
import shlex
import time
from collections.abc import Iterator
from typing import Any

import click

from adapters.cli import common
from adapters.cli.common import Json, board_option, json_option, mood, paint
from adapters.client import Client
from bus.base.text import one_line
from bus.base.times import countdown, format_duration
from bus.errors import NeedsConfirmation, Refused, WaitTimeout

EVENTS = ("created", "started", "waiting", "idle", "failed", "archived", "deleted")
AGREEMENT_PATIENCE = 15


@click.command()
@board_option
@click.option("--all", "everywhere", is_flag=True, help="All projects together.")
@click.option("--search", default="", help="Only cards with this text.")
@click.option("--bot", help="Only this bot's cards.")
@click.option(
    "--limit", type=click.IntRange(0), help="Cards a column. Default: 20, and in JSON 10000."
)
@json_option
def board(
    board: str | None, everywhere: bool, limit: int | None, as_json: bool, **filters: Any
) -> None:
    """Show the board."""
    limit = (10_000 if as_json else 20) if limit is None else limit
    view = common.client().read("board", board="*" if everywhere else board, limit=limit, **filters)
    common.show(view, as_json, lambda: [*_board_lines(view)])


def _board_lines(view: Json) -> Iterator[str]:
    yield paint(view["name"] or one_line(view["path"] or "All projects", 200), "bold")
    for column in view["columns"]:
        count = f"{column['count']:,}{'' if column['count_is_exact'] else '+'}"
        yield f"\n{paint(column['name'], 'bold')} {paint(count, 'dim')}"
        for card in column["tasks"]:
            yield _card_line(card, project=not view["name"])
            if words := card["trouble"] or card["note"]:
                yield paint(f"         {one_line(words, 90)}", "warn" if card["trouble"] else "dim")
            for child in card["children"]:
                if child["state"] in ("running", "waiting", "queued"):
                    yield f"       └{_card_line(child, project=False)[1:]}"
        if (hidden := column["count"] - len(column["tasks"])) > 0:
            yield paint(f"  and {hidden:,} more (--limit shows them)", "dim")


def _card_line(card: Json, *, project: bool) -> str:
    facts = (
        card["board"] * project,
        card["assignee"],
        card["branch"],
        f"{card['child_count']} under it" * bool(card["child_count"]),
        format_duration(max(time.time() - card["moved_at"], 1)),
    )
    state = f"[{card['gate']['choices'][0]}?]" if card["gate"] else card["state"]
    details = paint(" · ".join(filter(None, facts)), "dim")
    return (
        f"  {card['id']:<6} {one_line(card['title'], 60)}  {mood(card['state'], state)}  {details}"
    )


@click.command()
@click.argument("title")
@click.option("--body", default="", help='What is wanted. "-" reads stdin.')
@click.option("--column", help="Default: Backlog.")
@click.option("--bot", help="Have this bot start on it.", shell_complete=common.complete_bots)
@board_option
@json_option
def add(body: str, as_json: bool, **args: Any) -> None:
    """Put a card on the board, and print its id."""
    card = _heeded(common.client().write("add", body=common.text_or_stdin(body), **args))
    common.show(card, as_json, lambda: [card["id"]])


@click.command()
@click.argument("column")
@click.argument("id", required=False)
@click.option("--note", help="Leave a one-line note too.")
@click.option("--below", metavar="ID", help="Put it under this card. Default: at the top.")
@click.option(
    "--yes", "confirm", is_flag=True, help="Archive even though bb may destroy or stop work."
)
@click.option("--board", hidden=True, expose_value=False)  # a card knows its own
@json_option
def move(as_json: bool, **args: Any) -> None:
    """Move a card, by default your own.

    COLUMN is a name, an id or a role: todo, doing, review or done.
    """
    _refuse_id_first(args["column"], args["id"])
    bus = common.client()
    try:
        card = bus.write("move", **args)
    except NeedsConfirmation as question:
        raise Refused(f"{question} To go ahead, add --yes.") from None
    asked = card["moving_to"] and not bus.actor.is_agent
    show_place(_once_agreed(bus, card) if asked else _heeded(card), as_json)


def _refuse_id_first(first: str, id: str | None) -> None:
    """It is an easy slip, as most other commands take the id first."""
    if id and re.fullmatch(r"[tT]\d+", first) and not re.fullmatch(r"[tT]?\d+", id):
        command = click.get_current_context().info_name
        raise click.UsageError(f"The id comes last: bus {command} {shlex.quote(id)} {first}")


def _heeded(card: Json) -> Json:
    """The card, having said how the outcome differs from what was asked."""
    if card["notice"]:
        common.say(card["notice"])
    return card


def _once_agreed(bus: Client, card: Json) -> Json:
    """The card, after its thread's host has archived or unarchived the thread."""
    serving = bus.read("status")["dispatchers"]
    left = countdown(AGREEMENT_PATIENCE if serving else 0)
    while True:
        cursor = bus.read("events", limit=0)["cursor"]
        if not (card := bus.read("show", id=card["id"]))["moving_to"]:
            break
        if left() <= 0:
            until = f"{card['source']} has agreed" if serving else "`bus serve` is running"
            raise WaitTimeout(f"{card['id']} moves to {card['moving_to']} once {until}.")
        bus.wait("events", lambda feed: feed["events"], left(), after=cursor, limit=1)
    if card["trouble"]:
        raise Refused(f"{card['id']} stays in {card['column']}. {card['trouble']}")
    return card


def show_place(card: Json, as_json: bool) -> None:
    common.show(card, as_json, lambda: [f"{card['id']} is in {card['column']}."])


@click.command()
@click.argument("text")
@click.argument("id", required=False)
@click.option("--board", hidden=True, expose_value=False)
@json_option
def note(text: str, id: str | None, as_json: bool) -> None:
    """Leave one line on a card, by default your own."""
    _refuse_id_first(text, id)
    common.show(_heeded(common.client().write("note", text=text, id=id)), as_json, list)


@click.command()
@click.argument("title")
@click.argument("id", required=False)
@json_option
def rename(title: str, id: str | None, as_json: bool) -> None:
    """Retitle a card, by default your own."""
    _refuse_id_first(title, id)
    common.show(_heeded(common.client().write("rename", title=title, id=id)), as_json, list)


@click.command()
@click.argument("id")
def remove(id: str) -> None:
    """Take a card off the board. `bus move` brings it back."""
    common.say(f"{common.client().write('remove', id=id)['id']} is off the board.")


@click.command()
@click.argument("event", type=click.Choice(EVENTS, case_sensitive=False), metavar="EVENT")
@click.argument("id", metavar="THREAD_ID")
@click.option("--title")
@click.option("--parent", help="The id of the thread that started it.")
@click.option("--message", help="Its last message.")
@click.option("--branch")
@board_option
@json_option
def thread(as_json: bool, **args: Any) -> None:
    """Report what an outside thread did.

    EVENT is created, started, waiting, idle, failed, archived or deleted.
    """
    card = _heeded(common.client().write("thread", **args))
    common.show(card, as_json, lambda: [card["id"]])
