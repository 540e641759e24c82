"""Commands for dead letters, backups, maintenance, tokens and shell completion."""

import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import click

from adapters.cli import console
from adapters.cli.console import Json
from adapters.cli.options import complete_bots, json_option
from adapters.client import Client
from adapters.web.token import address_of, link
from bus.base.status_text import table
from bus.base.text import one_line, pluralize
from bus.base.times import ago
from bus.base.wire import WRITE_TIMEOUT
from bus.errors import BusError, Refused


@click.command()
@click.argument("id", type=int, required=False)
@click.option("--replay", is_flag=True, help="Try dead letter ID again, or all of them.")
@click.option("--drop", is_flag=True, help="Give up on dead letter ID, or on all of them.")
@click.option("--all", "everything", is_flag=True, help="Include those that were delivered.")
@click.option("--limit", default=100, show_default=True, type=click.IntRange(0))
@json_option
def deliveries(
    id: int | None, replay: bool, drop: bool, everything: bool, limit: int, as_json: bool
) -> None:
    """List dead letters and pending deliveries, or replay them."""
    if replay == drop and (replay or id):
        raise click.UsageError("Give either --replay or --drop.")
    if replay or drop:
        found = console.client().write("replay", id=id, drop=drop)
    else:
        found = console.client().read("deliveries", all=everything, limit=limit)
    if replay and found and not as_json:
        _say_how_it_went([one["id"] for one in found])
        return
    console.show(found, as_json, table([*map(_delivery_row, found)], right=[0]), "Nothing is owed.")
    if not as_json and any(one["status"] == "dead" for one in found):
        console.say(
            "`bus deliveries --replay` tries the dead ones again, and `--drop` gives them up."
        )


def _say_how_it_went(ids: list[int]) -> None:
    bus = console.client()
    patience = 10 if bus.read("status")["dispatchers"] else 0
    result = bus.wait("await_replay", lambda found: not found["untried"], patience, ids=ids)
    if result["failed"]:
        raise Refused(result["summary"])
    console.show(result, False, [result["summary"]])


def _delivery_row(one: Json) -> list[str]:
    attempts = pluralize(one["attempts"], "attempt")
    return [
        str(one["id"]),
        one["status"],
        f"{one['channel']} {one_line(one['lane'], 40)}",
        f"{one['kind']} {one['task'] or ''}",
        ago(time.time() - one["created_at"]),
        f"{attempts}, possibly doubled" if one["maybe_doubled"] else attempts,
        one_line(one["error"] or "", 200),
    ]


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path), required=False)
def backup(file: Path | None) -> None:
    """Copy the database, without stopping the bus.

    Without FILE, it goes in `backups.folder` as a scheduled one does, and counts toward
    `backups.keep`.
    """
    from bus.admin import backups, maintenance
    from bus.core.caller import Caller

    bus = console.client()
    bus.home.require()
    store = bus.store()
    if file:
        maintenance.backup(store, file)
    else:
        made = backups.back_up(Caller(store, bus.actor), partial(backups.copy, store.backend))
        file = Path(made.file)
    console.say(f"Backed up to {file}.")


@click.command()
@json_option
def clean(as_json: bool) -> None:
    """Run maintenance now."""
    bus = console.client()
    bus.home.require()
    done = bus.local("clean", {})  # it may take longer than a call to the daemon is allowed
    text = (
        f"Deleted {pluralize(done['deleted'], 'finished request')} and {pluralize(done['logs'], 'log')}. "
        f"Abandoned {pluralize(done['abandoned'], 'message')}."
    )
    console.show(done, as_json, [text])


@click.group()
def token() -> None:
    """Issue, list and revoke tokens for teammates and remote bots."""


@token.command()
@click.argument("bot", required=False, shell_complete=complete_bots)
@click.option("--person", metavar="NAME", help="Issue it to this teammate, with a sign-in link.")
@click.option("--read-only", is_flag=True, help="Let that person look, but change nothing.")
@json_option
def issue(bot: str | None, person: str | None, read_only: bool, as_json: bool) -> None:
    """Print a new token for a bot or a teammate. It is shown only this once."""
    if (bot is None) == (person is None):
        raise click.UsageError("Name a bot, or a teammate with --person NAME.")
    bus = console.client()
    issued = bus.write("issue_token", bot=bot, person=person, read_only=read_only)
    if person:
        issued["link"] = link(_board_address(bus), issued["token"])
    console.show(issued, as_json, [issued["token"]])
    if person and not as_json:
        console.say(f"{issued['person']} signs in to the board at {issued['link']}")


def _board_address(bus: Client) -> str:
    """Return the board's address or, if it is not being served, the one that it will have."""
    if bus.url:
        return f"{bus.url.rstrip('/')}/"
    with suppress(BusError):
        return str(bus.remote("web_address", {}, WRITE_TIMEOUT))
    web = bus.store().settings.web
    return f"{(web.public_url or address_of(web.host, web.port)).rstrip('/')}/"


@token.command("list")
@json_option
def list_tokens(as_json: bool) -> None:
    """List the active tokens."""
    found = console.client().read("tokens")
    console.show(
        found, as_json, table([*map(_token_row, found)], right=[0]), "There are no tokens."
    )


def _token_row(one: Json) -> list[str]:
    kind = "bot" if one["bot"] else "person, read-only" if one["read_only"] else "person"
    return [str(one["id"]), one["bot"] or one["person"], ago(time.time() - one["created_at"]), kind]


@token.command()
@click.argument("id")
def revoke(id: str) -> None:
    """Revoke a token by its number, or all of a bot's or a person's by their name."""
    console.say(
        f"Revoked {pluralize(len(console.client().write('revoke_token', id=id)), 'token')}."
    )


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script for shell completion.

    For example, in ~/.bashrc: eval "$(bus completion bash)"
    """
    from click.shell_completion import shell_complete

    shell_complete(ctx.find_root().command, {}, "bus", "_BUS_COMPLETE", f"{shell}_source")
