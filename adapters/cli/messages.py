"""Commands that send messages and wait for their answers."""

import json
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from adapters.cli import common
from adapters.cli.attending import attend
from adapters.cli.common import Json, board_option, json_option, timeout_option
from adapters.client import Client
from bus.base.times import parse_time
from bus.errors import BusError, Invalid, Unanswered, WaitTimeout

_SEND_PARAMETERS = (
    click.argument("to", shell_complete=common.complete_bots),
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
    json_option,
)


def _send_parameters(command: Callable[..., None]) -> Callable[..., None]:
    for add in reversed(_SEND_PARAMETERS):
        command = add(command)
    return command


def _send(bus: Client, body: str | None, at: str | None, **fields: Any) -> Json:
    # Parsed here, as the sender may be in a different time zone from the daemon.
    due = None if at is None else max(parse_time(at, now := time.time()), now)
    return bus.send(body=common.text_or_stdin(body), at=due, **fields)


@click.command()
@_send_parameters
def send(sender: str | None, as_json: bool, **fields: Any) -> None:
    """Queue a message, and print its id.

    With no BODY, or "-", it is read from stdin.
    """
    message = _send(common.client(sender), **fields)
    common.show(message, as_json, [str(message["id"])])


@click.command()
@_send_parameters
@timeout_option
def ask(sender: str | None, as_json: bool, timeout: float | None, **fields: Any) -> None:
    """Send a message, wait, and print the answer."""
    bus = common.client(sender)
    message = _send(bus, awaited=timeout != 0, **fields)
    _await_answer(bus, message["id"], timeout, as_json, f"Waiting for {message['to_bot']}")


@click.command()
@click.argument("id")
@common.bot_option
@timeout_option
@json_option
def wait(id: str, bot: str | None, timeout: float | None, as_json: bool) -> None:
    """Wait for a message's answer, and print it."""
    _await_answer(common.client(bot), id, timeout, as_json, "Waiting")


@click.command("send-many")
@click.option("--from", "sender", help="Send as this bot.")
@json_option
def send_many(sender: str | None, as_json: bool) -> None:
    """Queue all the messages on stdin, or none.

    Each line is a JSON object with "to", "body" and any of the options of `bus send`.
    """
    drafts = []
    for number, line in enumerate(common.text_or_stdin(None).split("\n"), 1):
        try:
            if line.strip():
                drafts.append({**json.loads(line)})  # a TypeError unless it is an object
        except (ValueError, TypeError, RecursionError):
            raise Invalid(f"Line {number} is not a JSON object, so nothing was sent.") from None
    sent = common.client(sender).write("send_many", messages=drafts)
    common.show(sent, as_json, [str(message["id"]) for message in sent])


def _await_answer(
    bus: Client, id: int | str, timeout: float | None, as_json: bool, label: str
) -> None:
    try:
        with attend(bus, str(id), label):
            message = bus.wait("wait", common.has_ended, timeout, id=id)
    except KeyboardInterrupt:
        common.say(
            f"\nThe work goes on. `bus wait {id}` picks it up, and `bus cancel {id}` stops it."
        )
        sys.exit(130)
    id, status = message["id"], message["status"]
    if as_json:
        common.show(message, as_json)
    elif status == "done":
        common.print_raw(message["response"])
    if status == "pending":
        with suppress(BusError):
            common.say(f"{label} on {common.progress_line(bus.read('show', id=id))}")
        raise WaitTimeout(f"No answer yet, and the work goes on. `bus wait {id}` picks it up.")
    if status != "done":
        raise Unanswered(f"Message {id} to {message['to_bot']}: {status}. {message['error']}")
