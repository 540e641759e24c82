"""The rows for a team at work: an agent's turn, permissions, steering, costs and merges."""

import json
import time
import uuid

from benchmarks.doors.rows import Row, page, showing
from benchmarks.harness import PATIENCE, check, timed, wait_until
from bus.board import cards, questions


def begin(scene, ending):
    return scene.python.send("coder", f"calls {scene.size.calls} {ending}")


def turn(ending):
    def measure(scene):
        started = time.perf_counter()
        finish(scene, begin(scene, ending))
        return time.perf_counter() - started

    return measure


def finish(scene, sent):
    check(scene.python.wait(sent.id, PATIENCE).answer() == "Finished", "The agent did not finish.")


def allowing(decide):
    """From a person's verdict until the agent's answer."""

    def measure(scene):
        sent = begin(scene, "ask")
        (asked,) = wait_until(lambda: scene.person(questions.decisions, under=sent.task))
        started = time.perf_counter()
        decide(scene, asked.id)
        finish(scene, sent)
        return time.perf_counter() - started

    return measure


def steering(tell):
    """From telling a running agent something until its answer."""

    def measure(scene):
        sent = begin(scene, "hold")
        wait_until(lambda: "holding" in (scene.person(cards.show, sent.task).step or ""))
        started = time.perf_counter()
        check(tell(scene, sent.task), "The message did not join the turn.")
        finish(scene, sent)
        return time.perf_counter() - started

    return measure


def change(scene):
    """Have a bot change every file of the project, in a new worktree."""
    script = f"sed -i '1s/.*/{uuid.uuid4().hex}/' */*.py; echo Done; exit"
    sent = scene.python.wait(scene.python.send("editor", script).id, PATIENCE)
    check(sent.changes.files == scene.size.files, f"The change is {sent.changes}: {sent.error}")
    return sent.task


def merging(merge):
    def measure(scene):
        seconds, said = timed(merge, scene, change(scene))
        check("merged" in str(said), f"It was not merged: {said}")
        return seconds

    return measure


def tell_by_command(scene, task):
    return json.loads(scene.command("tell", task, "Also this", "--json"))["joined"]


CALLS, FILES = "2 / 2,000 tool calls", "10 / 2,000 files"
ALLOW, TELL = f"Allow a call, after {CALLS}", f"Tell an agent, after {CALLS}"
COSTS, MERGE = "Costs of 90 days, 100 / 100,000 runs", f"Merge {FILES}"

ALL = [
    Row("Python", f"A turn of {CALLS}", turn("end")),
    Row("Python", f"A turn of {CALLS} that a rule allows", turn("allowed")),
    Row("CLI", f"Logs of {CALLS}", showing(lambda s: s.command("logs", s.long_turn), "part1")),
    Row("Web", f"Open a card with {CALLS}", showing(page("?card={s.long_turn}"), "Finished")),
    Row("HTTP", ALLOW, allowing(lambda s, id: s.http("decide", id=id, answer="allow"))),
    Row("CLI", ALLOW, allowing(lambda s, id: s.command("decide", str(id), "allow"))),
    Row("Python", TELL, steering(lambda s, task: s.python.tell(task, "Also this").joined)),
    Row("MCP, stdio", TELL, steering(lambda s, t: s.mcp_stdio("tell", id=t, text="Hm")["joined"])),
    Row("CLI", TELL, steering(tell_by_command)),
    Row("Python", COSTS, showing(lambda s: s.python.costs("90d"), "bot7")),
    Row("CLI", COSTS, showing(lambda s: s.command("costs", "--since", "90d"), "bot7")),
    Row("Web", COSTS, showing(page("costs?since=90d"), "bot7")),
    Row("Python", f"Change {FILES} in a new worktree", showing(change)),
    Row("CLI", MERGE, merging(lambda s, task: s.command("merge", task, "--json"))),
    Row("HTTP", "Metrics, 8 / 50 bots", showing(page("metrics"), "bot0")),
]
