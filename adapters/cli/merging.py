"""Commands that merge a task's work, open a pull request for it, keep it or discard it."""

import shlex
import sys
from typing import NoReturn

import click

from adapters.cli import console
from adapters.cli.console import Json
from adapters.cli.options import json_option, timeout_option
from adapters.client import Client
from bus.base.text import pluralize, printable
from bus.base.times import countdown
from bus.errors import Refused, WaitTimeout


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.option("--into", metavar="BRANCH", help="Merge into this branch, instead of the base.")
@timeout_option
@json_option
def merge(ids: tuple[str, ...], into: str | None, timeout: float | None, as_json: bool) -> None:
    """Verify tasks' work and merge it into their base. Exit 0 means that all of it is there."""
    bus = console.client()
    watch(bus, bus.write("merge", ids=ids, into=into), timeout, as_json)


def watch(bus: Client, queued: Json, timeout: float | None, as_json: bool) -> NoReturn:
    """Wait for queued merges, print how each ended, and exit."""
    tasks = [one["task"] for one in queued]
    goes_on = f"`bus merge {' '.join(tasks)}` picks it up, and `bus cancel ID` stops it."
    try:
        found = queued if any(one["unserved"] for one in queued) else _follow(bus, tasks, timeout)
    except KeyboardInterrupt:
        console.say(f"\nThe merge goes on. {goes_on}")
        sys.exit(130)
    console.show(found, as_json, [printable(line) for one in found for line in _outcome(one)])
    if any(one["after_your_turn"] for one in found):
        raise WaitTimeout("End your turn: the merge then goes on, and you are resumed with it.")
    if not all(one["ended"] or one["unserved"] for one in found):
        raise WaitTimeout(f"Not merged yet. {goes_on}")
    sys.exit(any(one["state"] != "merged" for one in found))


def _follow(bus: Client, tasks: list[str], timeout: float | None) -> Json:
    """Wait for the merges to end, saying each step. A daemon may restart meanwhile."""
    left, seen = countdown(timeout), [""] * len(tasks)
    while True:
        found = bus.wait("await_merges", bool, min(left(), 60), ids=tasks, seen=seen)
        is_over = all(one["ended"] for one in found) or left() <= 0
        if is_over or any(one["after_your_turn"] for one in found):
            return found
        for one, before in zip(found, seen, strict=True):
            if one["summary"] != before:
                console.say(f"{one['task']} {one['summary']}")
        seen = [one["summary"] for one in found]


def _outcome(merge: Json) -> list[str]:
    task, lines = merge["task"], [f"    {line}" for line in merge["output"].splitlines()]
    if fixes := merge["fixes"]:
        count = pluralize(len(fixes), "commit")
        lines.append(f"    It was mended on the way, in {count}: `bus diff {task} --since merge`.")
    return [f"{task} {merge['summary']}", *lines]


@click.command()
@click.argument("id")
@click.option("--remote", help="Push here. Default: where the base is pushed, or origin.")
@click.option("--draft", is_flag=True, help="Open it as a draft.")
@json_option
def pr(id: str, remote: str | None, draft: bool, as_json: bool) -> None:
    """Push a task's branch, and open a pull request with `gh`.

    It prints the address. If one is open already, the push updates it.
    """
    from dispatcher.git import pull_requests

    work = console.client().read("describe_work", id=id)
    url = pull_requests.publish(work, remote, draft=draft)
    console.show({"task": work["task"], "url": url}, as_json, [printable(url)])


@click.command()
@click.argument("id")
@json_option
def keep(id: str, as_json: bool) -> None:
    """Mark a task's work as knowingly left unmerged, on its branch."""
    changes = console.client().write("keep", id=id)
    kept = f"Its work stays on {changes['branch']}, unmerged."
    other = f"It has no unmerged work to keep: it is {changes['state']}."
    console.show(changes, as_json, [kept if changes["state"] == "kept" else other])


@click.command()
@click.argument("id")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@json_option
def discard(id: str, yes: bool, as_json: bool) -> None:
    """Stop a task and delete its worktree and branch, after asking."""
    bus = console.client()
    work = bus.read("describe_work", id=id)
    if work["changes"]["state"] not in ("merged", "discarded"):
        console.say(_losses(work))
        if not yes and not sys.stdin.isatty():
            raise Refused("Nothing was discarded, as there is no terminal to ask on. Use --yes.")
        if not yes:
            click.confirm("Discard it?", abort=True, err=True)
    gone = bus.write("discard", id=id)
    if not any(one["unserved"] for one in bus.read("await_merges", ids=[id], timeout=0)):
        (ended,) = _follow(bus, [gone["task"]], None)
        if ended["state"] != "cancelled":
            raise Refused(f"{gone['task']} {ended['summary']}")
    else:
        console.say("No daemon is running where its worktree is. The next one does the deleting.")
    restore = shlex.join(["git", "-C", gone["repository"], "branch", gone["task"], gone["ref"]])
    console.show(gone, as_json, [printable(f"Discarded. To get its commits back: {restore}")])


def _losses(work: Json) -> str:
    changes = work["changes"]
    size = f"{pluralize(changes['files'], 'file')}, +{changes['added']} -{changes['removed']}"
    lines = [
        f"This discards {work['task']}, {work['title']}:",
        f"  {changes['branch']}, with {size}",
    ]
    if work["folder"]:
        lines.append(f"  {work['folder']}, with its ignored files")
    if work["busy"]:
        lines.append("  its unanswered messages, and any run is stopped")
    if work["based_on_it"]:
        lines.append(f"  the base of {', '.join(work['based_on_it'])}, whose work is unmerged")
    return "\n".join(lines)
