"""Commands that show the board and change its cards."""

import re
import shlex
import sys
import time
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

import click

from adapters.cli import console, merging
from adapters.cli.console import Json, paint, paint_state
from adapters.cli.options import board_option, complete_bots, json_option
from adapters.client import Client
from bus.base import status_text
from bus.base.text import one_line, printable
from bus.base.times import countdown, format_duration
from bus.errors import HasUnmergedWork, NeedsConfirmation, Refused, WaitTimeout

THREAD_EVENTS = ("created", "started", "waiting", "idle", "failed", "archived", "deleted")
ARCHIVE_TIMEOUT = 15  # seconds to wait for a thread's host
_ACTIVE = ("running", "waiting", "queued", "failed")


@click.command()
@board_option
@click.option("--all", "everywhere", is_flag=True, help="All projects together.")
@click.option("--search", default="", help="Only cards with all of these words.")
@click.option("--bot", help="Only this bot's cards.")
@click.option(
    "--limit", type=click.IntRange(0), help="Cards per column. Default: 20, and in JSON 10000."
)
@json_option
def board(
    board: str | None, everywhere: bool, limit: int | None, as_json: bool, **filters: Any
) -> None:
    """Show the board."""
    limit = (10_000 if as_json else 20) if limit is None else limit
    view = console.client().read(
        "board", board="*" if everywhere else board, limit=limit, **filters
    )
    console.show(view, as_json, _board_lines(view))


def _board_lines(view: Json) -> Iterator[str]:
    yield paint(view["name"] or one_line(view["path"] or "All projects", 200), "bold")
    for column in view["columns"]:
        count = f"{column['count']:,}{'' if column['count_is_exact'] else '+'}"
        yield f"\n{paint(column['name'], 'bold')} {paint(count, 'dim')}"
        for card in column["tasks"]:
            yield _card_line(card, with_board=not view["name"])
            if text := card["trouble"] or card["note"]:
                yield paint(f"         {one_line(text, 90)}", "warn" if card["trouble"] else "dim")
            if card.get("excerpt"):
                yield paint(f"         {card['excerpt']}", "dim")
            if card.get("step"):
                yield paint(f"         ▸ {one_line(card['step'], 88)}", "dim")
            yield from _work_lines(card, 9)
            for child in card["children"]:
                if child["state"] in _ACTIVE or _work_state(child) == "unmerged":
                    yield f"       └{_card_line(child, with_board=False)[1:]}"
                    yield from _work_lines(child, 16)
        if (hidden := column["count"] - len(column["tasks"])) > 0:
            yield paint(f"  and {hidden:,} more (--limit shows them)", "dim")
    if hidden := view.get("unmerged"):
        yield f"\n{paint('Unmerged, though done or removed', 'warn')}"
        yield from (f"  {work['task']} {work['summary']}" for work in hidden)


def _work_state(card: Json) -> str | None:
    return (card.get("changes") or {}).get("state")


def _work_lines(card: Json, indent: int) -> Iterator[str]:
    if _work_state(card) not in (None, "empty"):
        style = "warn" if _work_state(card) == "unmerged" else "dim"
        yield from (paint(" " * indent + line, style) for line in status_text.card_work(card))


def _card_line(card: Json, *, with_board: bool) -> str:
    facts = (
        card["board"] if with_board else "",
        card["assignee"],
        "" if _work_state(card) else card["branch"],
        f"{card['child_count']} under it" if card["child_count"] else "",
        f"{card['failed_children']} failed" if card["failed_children"] else "",
        f"{card['unmerged_children']} unmerged" if card.get("unmerged_children") else "",
        format_duration(max(time.time() - card["moved_at"], 1)),
    )
    state = f"[{card['gate']['choices'][0]}?]" if card["gate"] else status_text.card_state(card)
    if card["waiting_on"]:
        state += f" for {', '.join(card['waiting_on'])}"
    details = paint(" · ".join(filter(None, facts)), "dim")
    title = one_line(card["title"], 60)
    return f"  {card['id']:<6} {title}  {paint_state(card['state'], state)}  {details}"


@click.command()
@click.argument("title")
@click.option("--body", default="", help='The request. "-" reads stdin.')
@click.option("--column", help="Default: Backlog.")
@click.option("--bot", help="Have this bot start on it.", shell_complete=complete_bots)
@board_option
@json_option
def add(body: str, as_json: bool, **args: Any) -> None:
    """Put a card on the board, and print its id."""
    card = _print_notice(console.client().write("add", body=console.text_or_stdin(body), **args))
    console.show(card, as_json, [card["id"]])


@click.command()
@click.argument("column")
@click.argument("id", required=False)
@click.option("--note", help="Leave a one-line note too.")
@click.option("--below", metavar="ID", help="Put it under this card. Default: at the top.")
@click.option(
    "--yes", "confirm", is_flag=True, help="Archive even though bb may destroy or stop work."
)
@click.option("--board", hidden=True, expose_value=False)  # ignored: the card implies it
@json_option
def move(as_json: bool, **args: Any) -> None:
    """Move a card, by default your own.

    COLUMN is a name, an id or a role: todo, doing, review or done. On a terminal, moving unmerged
    work to Done asks whether to merge, keep or discard it. A script keeps it.
    """
    _refuse_id_first(args["column"], args["id"])
    bus = console.client()
    try:
        card = bus.write(
            "move", ask=not as_json and sys.stdin.isatty() and sys.stderr.isatty(), **args
        )
    except HasUnmergedWork:
        card = _finish(bus, args["id"], args["note"])
    except NeedsConfirmation as question:
        raise Refused(f"{question} To go ahead, add --yes.") from None
    should_wait = card["moving_to"] and not bus.actor.is_agent
    card = _wait_for_host(bus, card) if should_wait else _print_notice(card)
    console.show(card, as_json, [f"{card['id']} is in {card['column']}."])


def _finish(bus: Client, id: str, note: str | None) -> Json:
    """Ask what to do with a card's unmerged work, do it, and return the card."""
    asked = bus.read("unmerged_work", id=id)
    choices = click.Choice(["merge", "keep", "discard"], case_sensitive=False)
    work = click.prompt(printable(asked["question"]), type=choices, err=True)
    if work == "discard":
        click.confirm(f"{printable(asked['warning'])}\nDiscard it?", abort=True, err=True)
    if note is not None:
        _print_notice(bus.write("note", text=note, id=id))
    card = bus.write("finish", id=id, work=work, stamp=asked["stamp"])
    if work == "merge":
        merging.watch(bus, bus.read("await_merges", ids=asked["merges"], timeout=0), None, False)
    return card


def _refuse_id_first(first: str, id: str | None) -> None:
    """Catch swapped arguments, an easy mistake as most other commands take the id first."""
    if id and re.fullmatch(r"[tT]\d+", first) and not re.fullmatch(r"[tT]?\d+", id):
        command = click.get_current_context().info_name
        raise click.UsageError(f"The id comes last: bus {command} {shlex.quote(id)} {first}")


def _print_notice(card: Json) -> Json:
    """Print any notice of how the result differs from the request, and return the card."""
    if card["notice"]:
        console.say(card["notice"])
    return card


def _wait_for_host(bus: Client, card: Json) -> Json:
    """Wait for the thread's host to archive or unarchive it, and return the updated card."""
    has_daemon = bus.read("status")["dispatchers"]
    left = countdown(ARCHIVE_TIMEOUT if has_daemon else 0)
    while True:
        cursor = bus.read("events", limit=0)["cursor"]
        if not (card := bus.read("show", id=card["id"]))["moving_to"]:
            break
        if left() <= 0:
            until = f"{card['source']} has agreed" if has_daemon else "`bus serve` is running"
            raise WaitTimeout(f"{card['id']} moves to {card['moving_to']} once {until}.")
        bus.wait("events", itemgetter("events"), left(), after=cursor, limit=1)
    if card["trouble"]:
        raise Refused(f"{card['id']} stays in {card['column']}. {card['trouble']}")
    return card


@click.command()
@click.argument("text")
@click.argument("id", required=False)
@click.option("--board", hidden=True, expose_value=False)
@json_option
def note(text: str, id: str | None, as_json: bool) -> None:
    """Leave one line on a card, by default your own."""
    _refuse_id_first(text, id)
    console.show(_print_notice(console.client().write("note", text=text, id=id)), as_json)


@click.command()
@click.argument("title")
@click.argument("id", required=False)
@json_option
def rename(title: str, id: str | None, as_json: bool) -> None:
    """Retitle a card, by default your own."""
    _refuse_id_first(title, id)
    console.show(_print_notice(console.client().write("rename", title=title, id=id)), as_json)


@click.command()
@click.argument("id")
def remove(id: str) -> None:
    """Take a card off the board. `bus move` brings it back."""
    card = _print_notice(console.client().write("remove", id=id))
    console.say(f"{card['id']} is off the board.")


@click.command()
@click.argument("event", type=click.Choice(THREAD_EVENTS, case_sensitive=False), metavar="EVENT")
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
    card = _print_notice(console.client().write("thread", **args))
    console.show(card, as_json, [card["id"]])
