"""The command that shows what a worker said and did."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

import click

from adapters.cli import console
from adapters.cli.console import Json, paint
from adapters.cli.options import json_option
from adapters.client import Client
from bus.base.text import pluralize

POLL_INTERVAL = 0.2  # seconds; a worker writes straight to its log, so there is no event
RESULT_LINES = 8
_MARKS = {
    "tool": ("▸", "bold"),
    "result": (" ", "dim"),
    "error": ("✗", "bad"),
    "permission": ("?", "warn"),
    "told": ("»", "good"),
}


@click.command()
@click.argument("id")
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the work has ended.")
@click.option("--run", type=int, help="An earlier run, by its number in `bus show`.")
@click.option("--raw", is_flag=True, help="An agent program's own output.")
@json_option
def logs(id: str, follow: bool, run: int | None, raw: bool, as_json: bool) -> None:
    """Print what an agent said and did, or a command's output."""
    bus = console.client()
    with suppress(KeyboardInterrupt):
        for number in _follow_runs(bus, id) if follow and not run else [run]:
            chunks = _chunks(bus, id, number, follow=follow, raw=raw)
            if as_json:
                console.show(_whole(list(chunks)), as_json)
            else:
                _print(chunks)


def _follow_runs(bus: Client, id: str) -> Iterator[int]:
    """Yield the id of the last run, then of each new one until the task or the message has ended."""
    last, said = 0, ""
    while True:
        task = bus.read("show", id=id)
        named = [one for one in task["messages"] if str(one["id"]) == id.strip()]
        messages = named or task["messages"]
        ids = {one["joined"] or one["id"] for one in messages}
        logged = (run for run in task["runs"] if run["host"] or run["outcome"] == "failed")
        runs = [run for run in logged if run["message"] in ids]
        new = [run for run in runs if run["id"] > last] if last or said else runs[-1:]
        for run in new:
            if last:
                console.say(f"\n── run {run['id']} of {run['bot']}, attempt {run['attempt']}")
            yield (last := run["id"])
        if all(one["status"] != "pending" for one in messages):
            return
        if not new and (line := console.progress_line(task)) != said:
            if task["state"] == "waiting":
                console.say(f"\n── {line}")
            said = line
        time.sleep(POLL_INTERVAL)


def _chunks(bus: Client, id: str, run: int | None, *, follow: bool, raw: bool) -> Iterator[Json]:
    offsets = {"stdout_at": 0, "stderr_at": 0} | ({} if raw else {"transcript_at": 0})
    while True:
        yield (log := bus.read("logs", id=id, run=run, **offsets))
        streams = [name for name in ("stdout", "stderr", "transcript") if log.get(name)]
        before, run = offsets, log["run"]
        offsets = offsets | {f"{name}_at": log[name]["next"] for name in streams}
        if offsets == before:
            if not (follow and log["live"]):
                return
            time.sleep(POLL_INTERVAL)


def _whole(chunks: list[Json]) -> Json:
    texts = {name: "".join(log[name]["text"] for log in chunks) for name in ("stdout", "stderr")}
    return {
        "run": chunks[0]["run"],
        **texts,
        "transcript": [one for log in chunks for one in _entries(log)],
    }


def _entries(log: Json) -> list[Json]:
    return log["transcript"]["entries"] if log.get("transcript") else []


def _print(chunks: Iterable[Json]) -> None:
    in_a_line = False  # the agent's words come in pieces
    for log in chunks:
        console.print_raw(log["stdout"]["text"] + log["stderr"]["text"], end="")
        texts = []
        for entry in _entries(log):
            if text := entry["text"] if entry["kind"] == "text" else _block(entry):
                texts.append(f"\n{text}" if in_a_line and entry["kind"] != "text" else text)
                in_a_line = not text.endswith("\n")
        click.echo("".join(texts), nl=False)  # the bus has escaped any control characters
    if in_a_line:
        click.echo()


def _block(entry: Json) -> str:
    (mark, style), lines = _MARKS[entry["kind"]], entry["text"].strip("\n").splitlines()
    if entry["kind"] == "result" and len(lines) > RESULT_LINES + 1:
        lines[RESULT_LINES:] = [f"[{pluralize(len(lines) - RESULT_LINES, 'more line')}]"]
    return paint(f"{mark} " + "\n  ".join(lines), style) + "\n" if lines else ""
