"""Commands for staged work: a person passes its gates, and its agents report on it."""

from typing import Any

import click

from adapters.cli import console
from adapters.cli.console import Json
from adapters.cli.options import json_option
from bus.errors import Refused


@click.command()
@click.argument("id")
@click.option("--feedback", default="", help="Instructions for the stage that starts.")
@click.option("--back", metavar="FEEDBACK", help="Send the card back instead, saying why.")
@json_option
def advance(id: str, feedback: str, back: str | None, as_json: bool) -> None:
    """Pass the gate that a card waits at."""
    if feedback and back is not None:
        raise click.UsageError("Give --feedback or --back, not both.")
    card = console.client().write(
        "advance", id=id, feedback=back or feedback, back=back is not None
    )
    _show(card, as_json)


@click.command()
@click.argument("id")
@json_option
def reopen(id: str, as_json: bool) -> None:
    """Bring a finished card back to Approved."""
    _show(console.client().write("reopen", id=id), as_json)


@click.command()
@click.argument("id")
@click.argument("guidance", default="")
@json_option
def split(id: str, guidance: str, as_json: bool) -> None:
    """Have the refine bot split a large card."""
    _show(console.client().write("split", id=id, guidance=guidance), as_json)


@click.command()
@click.argument("id")
@click.option("--request", help='The new request. "-" reads stdin.')
@click.option("--refined", help="The new refinement.")
@click.option("--scope", help="The new scope. It has to be approved again.")
@click.option("--base", help="The text that you began from. If it has changed, both are kept.")
@json_option
def edit(id: str, base: str | None, as_json: bool, **given: Any) -> None:
    """Change a card's request, refinement or scope."""
    texts = {name: console.text_or_stdin(text) for name, text in given.items() if text is not None}
    if not texts:
        raise click.UsageError("Give --request, --refined or --scope.")
    card = console.client().write("edit", id=id, base=base, **texts)
    if card["notice"]:
        raise Refused(card["notice"])
    _show(card, as_json)


@click.command()
@click.argument("title")
@click.option("--body", default="", help='The request. "-" reads stdin.')
@json_option
def propose(title: str, body: str, as_json: bool) -> None:
    """From a develop or validate run: propose further work."""
    card = console.client().write("propose", title=title, body=console.text_or_stdin(body))
    console.show(card, as_json, [card["id"]])


@click.command()
@click.argument("result", type=click.Choice(["pass", "fail"], case_sensitive=False))
@click.argument("findings", default="")
@json_option
def verdict(result: str, findings: str, as_json: bool) -> None:
    """From a validate run: say whether the work is right."""
    card = console.client().write(
        "verdict", result=result, findings=console.text_or_stdin(findings)
    )
    console.show(card, as_json)


def _show(card: Json, as_json: bool) -> None:
    """Print the card's column and what happens next."""
    line = f"{card['id']} is in {card['column']}."
    if card["stage"]:
        line += f" {card['assignee']} will {card['stage']} it."
    elif card["gate"]:
        line += f" Next: {card['gate']['choices'][0]}."
    elif card["merge"] and not card["merge"]["ended"]:
        line += f" It {card['merge']['summary'].rstrip('.')}."
    console.show(card, as_json, [line])
