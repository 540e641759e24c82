"""Commands that send messages and wait for their answers."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import click

from adapters.cli import console, frequent, several
from adapters.cli.options import (
    board_option,
    bot_option,
    complete_bots,
    file_option,
    json_option,
    overwrite_option,
    save_option,
    timeout_option,
)
from adapters.cli.saving import Saving
from bus.base import json_text
from bus.errors import Invalid, NotFound


def _read_schema(_: click.Context, __: click.Parameter, file: IO[bytes] | None) -> object:
    return file and json_text.parse_schema(console.read_text(file, "The schema"))


_SEND_PARAMETERS = (
    click.argument("to", shell_complete=complete_bots),
    click.argument("body", required=False),
    click.option("--from", "sender", help="Send as this bot."),
    click.option("--subject", default="", help="The card's title. Default: the body's first line."),
    click.option("--key", help="Sending again with the same key returns the first message."),
    click.option("--task", help="Follow up on this task."),
    board_option,
    click.option("--priority", type=int, default=0, help="Higher runs sooner."),
    click.option("--at", help='Not before: "20m", "09:30" or "2027-03-01 09:30".'),
    click.option(
        "--after", multiple=True, metavar="TASK", help="Run once it is done, with its answer."
    ),
    click.option("--base", metavar="REF", help="The branch that its worktree starts from."),
    click.option("--fresh", is_flag=True, help="With --task: start a new agent session."),
    click.option(
        "--schema",
        type=click.File("rb"),
        metavar="FILE",
        callback=_read_schema,
        help="A JSON Schema that the answer must fit.",
    ),
    file_option,
    json_option,
)
_any_option = click.option("--any", "first", is_flag=True, help="End at the first answer.")
_cancel_rest_option = click.option(
    "--cancel-rest", is_flag=True, help="With --any: then cancel the others."
)


def _send_parameters(command: Callable[..., None]) -> Callable[..., None]:
    for add in reversed(_SEND_PARAMETERS):
        command = add(command)
    return command


@click.command()
@_send_parameters
@click.option(
    "--no-reply",
    "reply",
    flag_value=False,
    default=True,
    help="From an agent: do not hold my task for the answer.",
)
def send(**fields: Any) -> None:
    """Queue a message, and print its id.

    With no BODY, or "-", it is read from stdin. TO may be several bots, such as a,b,c.
    """
    frequent.send(**fields)


@click.command()
@_send_parameters
@timeout_option
@_any_option
@_cancel_rest_option
@save_option
@overwrite_option
def ask(**fields: Any) -> None:
    """Send a message, wait, and print the answer.

    TO may be several bots, such as a,b,c.
    """
    _require_any(fields["first"], fields["cancel_rest"])
    frequent.ask(**fields)


@click.command()
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@bot_option
@timeout_option
@_any_option
@_cancel_rest_option
@save_option
@overwrite_option
@json_option
def wait(
    ids: tuple[str, ...],
    bot: str | None,
    timeout: float | None,
    first: bool,
    cancel_rest: bool,
    save: Path | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Wait for the answers to messages, and print them."""
    _require_any(first, cancel_rest)
    bus, saving = console.client(bot), Saving(save, overwrite)
    if len(ids) == 1 and not first:
        with suppress(NotFound):  # it may be the card of several, which has no message itself
            return frequent.await_answer(bus, ids[0], timeout, as_json, "Waiting", saving)
    return several.await_answers(
        bus, ids, timeout, as_json, saving, first=first, cancel_rest=cancel_rest
    )


def _require_any(first: bool, cancel_rest: bool) -> None:
    if cancel_rest and not first:
        raise click.UsageError("--cancel-rest needs --any.")


@click.command("send-many")
@click.option("--from", "sender", help="Send as this bot.")
@json_option
def send_many(sender: str | None, as_json: bool) -> None:
    """Queue all the messages on stdin, or none.

    Each line is a JSON object with "to", "body" and any of the options of `bus send`. Its
    "schema" is the schema itself, and its "files" are ids.
    """
    drafts = []
    for number, line in enumerate(console.text_or_stdin(None).split("\n"), 1):
        try:
            if line.strip():
                drafts.append({**json.loads(line)})  # a TypeError unless it is an object
        except (ValueError, TypeError, RecursionError):
            raise Invalid(f"Line {number} is not a JSON object, so nothing was sent.") from None
    sent = console.client(sender).write("send_many", messages=drafts)
    console.show(sent, as_json, [str(message["id"]) for message in sent])
