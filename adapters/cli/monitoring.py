"""Commands that show status, events and tasks."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import chain
from operator import itemgetter

import click

from adapters.cli import console, frequent
from adapters.cli.console import Json, paint, paint_state
from adapters.cli.options import complete_bots, json_option
from adapters.client import Client
from bus.base import cost_text, status_text
from bus.base.text import one_line, printable
from bus.base.times import ago, format_duration
from bus.errors import Forbidden


@click.command()
@click.argument("bot", required=False, shell_complete=complete_bots)
@click.option("--watch", is_flag=True, help="Keep refreshing it.")
@json_option
def status(bot: str | None, watch: bool, as_json: bool) -> None:
    """Show health, bots, queues and what is stuck.

    With BOT, it says why that bot is not answering. Exits with 1 when something needs attention.
    """
    if watch:
        with suppress(KeyboardInterrupt):
            _watch(console.client(), bot, as_json)
    else:
        frequent.status(bot, as_json)


def _watch(bus: Client, bot: str | None, as_json: bool) -> None:
    from rich.live import Live
    from rich.text import Text

    def reports() -> Iterator[Json]:
        while True:
            cursor = bus.read("events", limit=0)["cursor"]
            yield bus.read("status", bot=bot)
            time.sleep(0.2)  # redraw once for a burst of events
            bus.wait("events", itemgetter("events"), 1, after=cursor, limit=1)

    if as_json or not sys.stdout.isatty():
        for found in reports():
            click.echo(json.dumps(found) if as_json else f"{frequent.render_status(found)}\n")
    with Live(auto_refresh=False, screen=True, redirect_stdout=False) as live:
        for found in reports():
            live.update(Text.from_ansi(frequent.render_status(found)), refresh=True)


@click.command()
@click.option(
    "-n", "--lines", default=10, show_default=True, help="Start with this many past events."
)
@click.option("--follow/--no-follow", default=True, help="Keep printing new ones.")
@json_option
def tail(lines: int, follow: bool, as_json: bool) -> None:
    """Print events as they happen."""
    bus = console.client()
    feed = bus.read("events", limit=lines)
    with suppress(KeyboardInterrupt):
        while True:
            for event in feed["events"]:
                click.echo(json.dumps(event) if as_json else event_line(event))
            if not follow:
                return
            feed = bus.wait("events", itemgetter("events"), None, after=feed["cursor"], limit=1000)


def event_line(event: Json) -> str:
    clock = datetime.fromtimestamp(event["at"]).time().isoformat("milliseconds")
    separator = "→ " if event["kind"] in ("created", "sent", "moved") else "· "
    parts = [
        paint(clock, "dim"),
        f"{event['task'] or '':<5}",
        paint_state(event["kind"], f"{event['kind']:<9}"),
        f"{event['actor']:<9}",
        event["title"] and paint(one_line(event["title"], 50), "dim"),
        event["detail"] and f"{separator}{event['detail']}",
    ]
    return " ".join(filter(None, parts)).rstrip()


@click.command()
@click.argument("id", required=False)
@json_option
def show(id: str | None, as_json: bool) -> None:
    """Show a task in full."""
    bus = console.client()
    task = bus.read("show", id=id)
    console.show(task, as_json, chain(_task_lines(task), _history(bus, task["id"])))


def _history(bus: Client, id: str) -> Iterator[str]:
    with suppress(Forbidden):  # to a bot's token
        if events := bus.read("activity", id=id, limit=10):
            yield _block("Activity", "\n".join(map(_activity_line, events)))
        yield from _clashes(bus, id)


def _activity_line(event: Json) -> str:
    what = ": ".join(filter(None, (event["kind"], event["detail"])))
    return f"{event['actor']} {what} ({ago(time.time() - event['at'])})"


def _clashes(bus: Client, id: str) -> Iterator[str]:
    for one in bus.read("versions", id=id, clashed=True) if bus.actor.person else ():
        heading = f"{one['field'].capitalize()} by {one['author']}, which lost a clash"
        yield _block(f"{heading} → bus recover {id} --version {one['id']}", one["text"])


def _task_lines(task: Json) -> Iterator[str]:
    yield paint(f"{task['id']}  {task['title']}", "bold")
    place = f"{task['board']} / {task['column']}" + (" (off the board)" if task["removed"] else "")
    work = status_text.card_work(task)
    branch = None if work else task["branch"]
    summary = paint_state(status_text.card_state(task)), place, task["assignee"], branch
    yield " · ".join(filter(None, summary))
    remedy = f"  → {task['remedy']}" if task["remedy"] else ""
    fields = {
        "Why": task["reason"] and task["reason"] + remedy,
        "Step": task.get("step"),
        "Note": task["note"],
        "Trouble": task["trouble"],
        "Thread": task["thread"],
        "Changes": work and work[0],
        "Merge": "".join(work[1:]),
        "Worktree": task["worktree"],
        "Cost": task.get("spent") and cost_text.summary(task["spent"]),
        "Parent": task["parent"],
        "Children": ", ".join(
            f"{child['id']} ({status_text.card_state(child)})" for child in task["children"]
        ),
    }
    for name, text in fields.items():
        if text:
            yield paint(f"{name:<9}", "dim") + printable(text)
    below = [one for one in task.get("unmerged", ()) if one["task"] != task["id"]]
    if below:
        yield _block("Unmerged", "\n".join(f"{one['task']} {one['summary']}" for one in below))
    if output := (task.get("merge") or {}).get("output"):
        yield _block("Output of its merge", output)
    for section in ("request", "refined", "scope"):
        if task[section]:
            yield _block(section.capitalize(), task[section])
    if task["thread"] and (last_message := task["thread_message"] or task["last_message"]):
        yield _block("Last message", last_message)
    ends = {message["id"]: message["finished_at"] for message in task["messages"]}
    for message in task["messages"]:
        route = f"{message['from_bot']} → {message['to_bot']}, {ago(time.time() - message['created_at'])}"
        if joined := message.get("joined"):
            route += f", joined the turn of message {joined}"
        yield _block(
            f"Message {message['id']}: {route}",
            message["body"] + console.attached(message["files"]),
        )
        if message["schema"] is not None:
            yield _block("The answer's JSON Schema", json.dumps(message["schema"]))
        if joined and ends.get(joined) == message["finished_at"]:
            continue  # that turn's answer is shown once
        if message["status"] == "done":
            files = console.attached(message["response_files"])
            yield _block(f"{message['to_bot']} answered", message["response"] + files)
            if message["notice"]:
                yield _block("Notice", message["notice"])
        elif message["status"] != "pending":
            yield _block(message["status"].capitalize(), message["error"])
    for decision in task["decisions"]:
        if decision["status"] != "cancelled":
            answer = decision["answer"] and f"{decision['decided_by']}: {decision['answer']}"
            plan = decision["document"] if decision["status"] == "pending" else None
            parts = decision["text"], plan, answer or "Not yet decided", decision["feedback"]
            yield _block(f"Decision {decision['id']}", "\n".join(filter(None, parts)))
    if task["runs"]:
        yield _block("Runs", "\n".join(status_text.table([*map(_run_row, task["runs"])])))
    yield from _findings(task)


def _findings(task: Json) -> Iterator[str]:
    """Yield the findings and errors that the table of runs truncates, unless already shown."""
    shown = [one["text"] for one in task["decisions"] if one["status"] != "cancelled"]
    shown += [message["error"] or "" for message in task["messages"]]
    for run in task["runs"]:
        if run["outcome"] == "delegated" and run["receipt"] not in _run_row(run)[-1]:
            yield _block(f"Run {run['id']}, before it waited for answers", run["receipt"])
        for part in ("findings", "error"):
            text = (run[part] or "").strip()
            if not any(text in other for other in (_run_row(run)[-1], *shown)):
                yield _block(f"{part.capitalize()} of run {run['id']}", text)


def _block(heading: str, text: str) -> str:
    return console.indented("\n" + paint(heading, "bold"), text, "  ")


def _run_row(run: Json) -> list[str]:
    return [
        str(run["id"]),
        " ".join(filter(None, (run["bot"], run["stage"]))),
        f"attempt {run['attempt']}",
        " ".join(filter(None, (run["outcome"] or "running", run["verdict"]))),
        format_duration((run["ended_at"] or time.time()) - run["started_at"]),
        cost_text.used(run["input_tokens"] + run["output_tokens"], run["cost_usd"]),
        one_line(run["receipt"] or run["error"] or "", 70),
    ]
