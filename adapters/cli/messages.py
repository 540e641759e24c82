"""Commands that send messages and wait for their answers."""

import json
from collections.abc import Callable
from typing import Any

import click

from adapters.cli import common, frequent
from adapters.cli.common import board_option, json_option, timeout_option
from bus.errors import Invalid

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
    click.option("--fresh", is_flag=True, help="With --task: start a new agent session."),
    json_option,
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

    With no BODY, or "-", it is read from stdin.
    """
    frequent.send(**fields)


@click.command()
@_send_parameters
@timeout_option
def ask(**fields: Any) -> None:
    """Send a message, wait, and print the answer."""
    frequent.ask(**fields)


@click.command()
@click.argument("id")
@common.bot_option
@timeout_option
@json_option
def wait(id: str, bot: str | None, timeout: float | None, as_json: bool) -> None:
    """Wait for a message's answer, and print it."""
    frequent.await_answer(common.client(bot), id, timeout, as_json, "Waiting")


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
