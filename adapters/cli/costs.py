"""Commands that say where time, tokens and dollars went."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime

import click

from adapters.cli import console
from adapters.cli.console import Json, paint, paint_state
from adapters.cli.options import json_option
from bus.base import cost_text
from bus.base.periods import local_time, parse_range
from bus.base.status_text import table
from bus.base.text import one_line, pluralize
from bus.base.times import format_duration

_SUMMED = ("runs", "tokens", "unpriced_runs", "unpriced_tokens")


@click.command()
@click.option("--since", metavar="TIME", help="Where the range starts. Default: 7d.")
@click.option("--until", metavar="TIME", help="A day or a month is included whole. Default: now.")
@click.option(
    "--by",
    type=click.Choice(["bot", "board", "sender", "day"], case_sensitive=False),
    default="bot",
    show_default=True,
    help="What each row adds up.",
)
@json_option
def costs(since: str | None, until: str | None, by: str, as_json: bool) -> None:
    """Add up the tokens and dollars that agents have used.

    A TIME is an age (2h, "3 months"), a day (today, monday, "1 Mar"), a longer period
    ("this week", march, 2027, all) or a moment (09:30, "yesterday 3pm", 2027-03-01T09:30Z).
    Days split at the daemon's midnight. Delegated work's sender is the bot that delegated it.
    Commands and pulling bots report no usage, so they are not listed.
    """
    # Parsed here, so that "today" is in this shell's time zone and not in the daemon's.
    start, end = parse_range(since, until, time.time())
    bounds = {"since": _exactly(start), "until": _exactly(end) if until else None}
    found = console.client().read("costs", **bounds, by=by)
    period = (
        f"from {local_time(start)} to {local_time(end)}" if start else f"until {local_time(end)}"
    )
    lines = _cost_lines(found, by, period) if found else ()
    console.show(found, as_json, lines, f"No agent's run ended {period}.")


def _exactly(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat()


def _cost_lines(found: list[Json], by: str, period: str) -> Iterator[str]:
    total: Json = {name: sum(one[name] for one in found) for name in _SUMMED}
    priced = [one["cost_usd"] for one in found if one["cost_usd"] is not None]
    total |= {"name": "Total", "cost_usd": sum(priced) if priced else None}
    rows = [[one_line(one["name"]), f"{one['runs']:,}", *_usage(one)] for one in (*found, total)]
    heading, *lines, last = table([[by.upper(), "RUNS", "TOKENS", "COST", ""], *rows], (1, 2, 3))
    yield from (paint(f"Runs that ended {period}", "dim"), paint(heading, "dim"), *lines)
    yield paint(last, "bold")


def _usage(spent: Json) -> list[str]:
    return [cost_text.tokens(spent), cost_text.price(spent), cost_text.unpriced(spent)]


@click.command()
@click.argument("id")
@json_option
def trace(id: str, as_json: bool) -> None:
    """Show all that a message caused, with time and cost.

    With a card, such as t12, it covers all of its messages.
    """
    root = console.client().read("trace", id=id)
    console.show(root, as_json, _trace_lines(root))


def _trace_lines(root: Json) -> Iterator[str]:
    steps = [*_branches(root, "", "")]
    headings = ["MESSAGE", "TASK", "STATUS", "QUEUED", "RUNNING", "TOKENS", "COST", ""]
    heading, *lines = table([headings, *(_step_row(*one) for one in steps)], (3, 4, 5, 6))
    yield paint(heading, "dim")
    for (_, step), line in zip(steps, lines, strict=True):
        yield line if step["status"] == "done" else paint_state(step["status"], line)
    total = root["total"]
    parts = (
        f"{pluralize(total['messages'], 'message')} in {format_duration(total['end'] - total['start'])}",
        f"{format_duration(total['queued_seconds'])} queued",
        f"{format_duration(total['seconds'])} running",
        cost_text.summary(total),
    )
    yield paint(f"Total: {' · '.join(filter(None, parts))}", "bold")


def _branches(step: Json, lead: str, indent: str) -> Iterator[tuple[str, Json]]:
    """Yield each step with the lines that draw the tree to its left."""
    yield lead, step
    for child in step["children"]:
        fork, stem = ("└ ", "  ") if child is step["children"][-1] else ("├ ", "│ ")
        yield from _branches(child, indent + fork, indent + stem)


def _step_row(lead: str, step: Json) -> list[str]:
    tokens, price, unpriced = _usage(step["spent"])
    attempts = sum(span["activity"] == "running" for span in step["spans"])
    return [
        f"{lead}{step['id']} {step['to_bot'] or ''}",
        step["task"],
        step["status"] + (f" ({attempts} runs)" if attempts > 1 else ""),
        *(
            format_duration(step[name]) if step[name] else ""
            for name in ("queued_seconds", "seconds")
        ),
        tokens,
        price,
        " · ".join(
            filter(None, (unpriced, one_line(step["title"], 40), one_line(step["error"] or "", 60)))
        ),
    ]
