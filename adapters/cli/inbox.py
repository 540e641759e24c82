"""Commands for a bot that reads its own inbox, and the message history."""

import json
import time
from collections.abc import Iterator

import click

from adapters.cli import console
from adapters.cli.console import Json, paint, paint_state
from adapters.cli.options import Duration, bot_option, complete_bots, file_option, json_option
from bus.base.status_text import table
from bus.base.text import one_line
from bus.base.times import ago
from bus.errors import Refused, WaitTimeout


@click.command()
@bot_option
@click.option("--limit", default=100, show_default=True, type=click.IntRange(0))
@json_option
def inbox(bot: str | None, limit: int, as_json: bool) -> None:
    """List a bot's pending messages, the oldest first."""
    messages = console.client(bot).read("inbox", limit=limit)
    console.show(messages, as_json, map(_format_message, messages), "The inbox is empty.")


@click.command()
@bot_option
@click.option(
    "--timeout", type=Duration(), default=0, help="Wait this long for one. Then exit with 3."
)
@click.option(
    "--lease", type=Duration(), help="How long it stays yours. Default: the bot's `lease`."
)
@json_option
def claim(bot: str | None, timeout: float, lease: float | None, as_json: bool) -> None:
    """Take a bot's next message, under a lease.

    The first line is the message's id and the token for `bus reply --run`. The body follows.
    """
    job = console.client(bot).wait("claim", bool, timeout, lease=lease)
    if not job:
        raise WaitTimeout("There is nothing to claim.")
    if as_json:
        console.show(job, as_json)
    else:
        console.print_raw(f"{job['id']} {job['run']}\n{job['body']}")
        for file in job["files"]:
            console.say(f"Attached: {file['name']}. To save: `bus files {file['id']} --save DIR`.")
        if job["schema"] is not None:
            console.say(_shape(job))
        if job["rejected"]:
            console.say(f"[The last attempt was not accepted]\n{job['rejected']}")


@click.command()
@click.argument("id")
@click.argument("text", required=False)
@bot_option
@click.option("--run", help="The token from `bus claim`, so that an expired claim is refused.")
@file_option
@json_option
def reply(
    id: str,
    text: str | None,
    bot: str | None,
    run: str | None,
    files: tuple[str, ...],
    as_json: bool,
) -> None:
    """Answer a message.

    With no TEXT, or "-", it is read from stdin.
    """
    bus = console.client(bot)
    answer = text if text not in (None, "-") else console.text_or_stdin(None).removesuffix("\n")
    message = bus.write("reply", id=id, text=answer, run=run, **console.attach(bus, files))
    console.show(message, as_json)
    if message["error"]:
        raise Refused(message["error"])


@click.command()
@click.argument("run")
@click.argument("error")
@click.option("--final", is_flag=True, help="Fail the message, and not just this attempt.")
def fail(run: str, error: str, final: bool) -> None:
    """Give up on a claim, by its token."""
    console.client().write("fail", run=run, error=error, retry=not final)


@click.command()
@click.option("--bot", help="Only what it sent and received.", shell_complete=complete_bots)
@click.option("--since", help='Only those sent since then, such as "2h" or "monday".')
@click.option("--status", help="Only those that are pending, done, failed, cancelled or abandoned.")
@click.option("--limit", default=20, show_default=True, type=click.IntRange(0))
@json_option
def history(limit: int, as_json: bool, **filters: str | None) -> None:
    """List messages, the newest first."""
    messages = console.client().read("history", limit=limit, excerpts=not as_json, **filters)
    empty = "No message matches." if any(filters.values()) else "There are no messages yet."
    console.show(messages, as_json, _history_lines(messages), empty)


def _history_lines(messages: list[Json]) -> Iterator[str]:
    rows = table([*map(_history_row, messages)], right=[0])
    for row, message in zip(rows, messages, strict=True):
        # Colour is added afterwards, as its escape codes would count towards the column's width.
        yield row.replace(f" {message['status']} ", f" {paint_state(message['status'])} ", 1)


def _format_message(message: Json) -> str:
    subject = f" · {one_line(message['subject'])}" if message["subject"] else ""
    age = ago(time.time() - message["created_at"])
    heading = f"{paint(str(message['id']), 'bold')} from {message['from_bot']} · {age}{subject}"
    shape = "" if message["schema"] is None else f"\n{_shape(message)}"
    return console.indented(heading, message["body"] + shape + console.attached(message["files"]))


def _shape(message: Json) -> str:
    return f"[Answer with JSON that fits this JSON Schema] {json.dumps(message['schema'])}"


def _history_row(message: Json) -> list[str]:
    outcome = message["response"] or message["error"]
    return [
        str(message["id"]),
        message["task"],
        ago(time.time() - message["created_at"]),
        message["status"],
        f"{message['from_bot']} → {message['to_bot']}",
        one_line(message["subject"] or message["body"], 30),
        f"↩ {one_line(outcome, 40)}" if outcome else "",
    ]
