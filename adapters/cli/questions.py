"""Commands that ask a person for a decision, and that list and answer decisions."""

import sys
import time
from typing import IO

import click

from adapters.cli import console
from adapters.cli.console import Json
from adapters.cli.options import bot_option, json_option, timeout_option
from adapters.client import Client
from bus.base import permissions
from bus.base.permissions import Answer
from bus.base.text import one_line, printable
from bus.base.times import ago
from bus.errors import Unanswered, WaitTimeout


@click.command()
@click.argument("text")
@click.option("--choice", "choices", multiple=True, help="An answer to offer. Repeat it for each.")
@click.option(
    "--to",
    type=click.Choice(["person", "sender"], case_sensitive=False),
    default="person",
    help="With sender, an agent that sent the message over A2A is asked instead.",
)
@bot_option
@timeout_option
@json_option
def question(
    text: str, choices: tuple[str], to: str, bot: str | None, timeout: float | None, as_json: bool
) -> None:
    """Ask a person, wait, and print their answer.

    Repeating a question before its answer has been received does not ask it twice.
    """
    bus = console.client(bot)
    asked = bus.write("question", text=console.text_or_stdin(text), choices=choices, to=to)
    _await_decision(bus, asked, timeout, as_json)


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option("--title", default="", help="Default: the plan's first line.")
@bot_option
@timeout_option
@json_option
def review(
    file: IO[bytes], title: str, bot: str | None, timeout: float | None, as_json: bool
) -> None:
    """Have a person review a plan, and print what they say.

    The first line is Approve, Request changes or Cancel, and any feedback follows it.
    """
    bus, plan = console.client(bot), console.read_text(file, "The plan").replace("\r\n", "\n")
    _await_decision(bus, bus.write("review", plan=plan, title=title), timeout, as_json)


@click.command()
@click.argument("id", required=False)
@click.option("--all", "everything", is_flag=True, help="Include those already decided.")
@click.option("--wait", is_flag=True, help="Wait for ID to be decided, and print the answer.")
@click.option("--limit", default=100, show_default=True, type=click.IntRange(0))
@bot_option
@timeout_option
@json_option
def decisions(
    id: str | None,
    everything: bool,
    wait: bool,
    limit: int,
    bot: str | None,
    timeout: float | None,
    as_json: bool,
) -> None:
    """List the decisions that wait for a person, or show one."""
    if (wait and not id) or (timeout is not None and not wait):
        raise click.UsageError("--wait needs an ID, and --timeout needs --wait.")
    bus = console.client(bot)
    if not id:
        found = bus.read("decisions", all=everything, limit=limit)
        console.show(found, as_json, map(describe, found), "Nothing waits for you.")
    elif wait:
        _await_decision(bus, bus.read("decision", id=id), timeout, as_json)
    else:
        one = bus.read("decision", id=id)
        plan = [f"\n{printable(one['document'])}"] if one["kind"] == "review" else []
        console.show(one, as_json, [describe(one), *plan])


@click.command()
@click.argument("id")
@click.argument("answer")
@click.argument("words", metavar="[FEEDBACK]", default="")
@click.option("--feedback", default="", help="Words for the agent. The same as FEEDBACK.")
@json_option
def decide(id: str, answer: str, words: str, feedback: str, as_json: bool) -> None:
    """Answer a question, a permission, a plan's review or a gate.

    ID is the decision's number, or the task that waits for it. A review takes "approve", "cancel",
    or a sentence that says what to change. A permission takes "allow" (once), "task", "always" or
    "deny".
    """
    feedback = "\n".join(filter(None, (words, feedback)))
    decided = console.client().write(
        "decide", id=id, answer=console.text_or_stdin(answer), feedback=feedback
    )
    lines = [f"Decision {decided['id']}: {one_line(decided['answer'])}"]
    if decided["kind"] == "permission" and decided["answer"] == Answer.ALWAYS:
        lines.append(f"Added {', '.join(decided['rules'])} to {decided['setting']}.")
    console.show(decided, as_json, lines)


def _await_decision(bus: Client, asked: Json, timeout: float | None, as_json: bool) -> None:
    id = asked["id"]
    hint = f"`bus decisions {id} --wait` picks it up."
    if asked["status"] == "pending":
        who = asked["put_to"] or "a person"
        console.say(f"Waiting for {who}: `bus decide {id} ANSWER`, or on the board.")
    try:
        asked = bus.wait("await_decision", console.has_ended, timeout, id=id)
    except KeyboardInterrupt:
        console.say(f"\nIt stays open. {hint}")
        sys.exit(130)
    if as_json:
        console.show(asked, as_json)
    elif asked["answer"]:
        console.print_raw("\n".join(filter(None, (asked["answer"], asked["feedback"]))))
    if asked["status"] == "pending":
        raise WaitTimeout(f"Not yet decided. {hint}")
    if not asked["answer"]:
        raise Unanswered(f"Decision {id} was withdrawn, as its work has ended.")


def describe(asked: Json) -> str:
    """Describe a decision without colour, which `console.say` would spell out."""
    number, age = asked["id"], ago(time.time() - asked["created_at"])
    lines = [asked["text"]]
    if asked["status"] != "pending":
        lines += [f"{asked['decided_by']}: {asked['answer'] or '(withdrawn)'}", asked["feedback"]]
    elif asked["kind"] == "permission":
        terms = permissions.terms(
            asked["rules"], asked["setting"], asked["expires_at"] - time.time()
        )
        lines += [asked["document"], " | ".join(asked["choices"]), terms]
    else:
        lines.append(" | ".join(asked["choices"]))
    who = " to ".join(filter(None, (asked["asker"], asked["put_to"])))
    heading = f"{number} {asked['kind']} on {asked['task']} · {who} · {age}"
    return console.indented(heading, "\n".join(filter(None, lines)))
