"""`bus search`."""

import time
from collections.abc import Iterator

import click

from adapters.cli import console
from adapters.cli.console import Json, paint
from adapters.cli.options import json_option
from bus.base.text import one_line
from bus.base.times import ago


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("words", nargs=-1, required=True)
@click.option(
    "--limit",
    default=20,
    show_default=True,
    type=click.IntRange(0, 1000),
    help="How many of the newest matches to list.",
)
@json_option
def search(words: tuple[str, ...], limit: int, as_json: bool) -> None:
    """Find messages, answers and cards that have all of the words.

    \b
    For a phrase, keep its quotes from the shell:
    bus search '"rate limit"' retry
    """
    hits = console.client().read("search", query=" ".join(words), limit=limit)
    console.show(hits, as_json, _lines(hits), "Nothing matches.")
    if hits and len(hits) == limit and not as_json:
        console.say("There may be more: --limit shows them.")


def _lines(hits: list[Json]) -> Iterator[str]:
    for hit in hits:
        what = f"message {hit['message']} · {hit['from_bot']} → {hit['to_bot']}"
        facts = f"{what if hit['message'] else 'card'} · {ago(time.time() - hit['at'])}"
        yield f"{paint(hit['task'], 'bold')}  {one_line(hit['title'], 50)}  {paint(facts, 'dim')}"
        text = hit["excerpt"]
        for start, end in reversed(hit["marks"]):
            text = text[:start] + paint(text[start:end], "warn") + text[end:]
        yield f"    {text}"
