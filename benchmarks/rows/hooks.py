"""`bus hook` and `bus context` as whole processes, each with a new message to report."""

import json
import uuid

from benchmarks import on_crossbus
from benchmarks.harness import check, medians, scratch
from benchmarks.on_hermes import Kanban
from benchmarks.results import Result

STATS = "`hermes kanban stats`"


def measure():
    with scratch() as first, scratch() as second:
        home, kanban = on_crossbus.make_home(first), Kanban(second)
        prompt = {
            "hook_event_name": "UserPromptSubmit",
            "session_id": str(uuid.uuid4()),
            "transcript_path": str(first / "transcript.jsonl"),
            "cwd": str(first),
            "prompt": "What is new?",
        }
        with on_crossbus.serving(home), on_crossbus.connect(home, "bob") as bob:

            def report(*words, stdin=""):
                # A hook that gives up is quick and silent, so each call must bring the news.
                news = f"news {uuid.uuid4().hex[:8]}"
                message = bob.send("alice", news, subject=news)
                milliseconds, said = on_crossbus.command(home, *words, stdin=stdin, BUS_BOT="alice")
                check(news in said, f"bus {words[0]} did not report a new message:\n{said}")
                on_crossbus.command(home, "reply", str(message.id), "seen", BUS_BOT="alice")
                return milliseconds

            hook, context, stats = medians(
                lambda: report("hook", "claude", stdin=json.dumps(prompt)),
                lambda: report("context", "--bot", "alice"),
                kanban.stats,
                rounds=11,
            )
    yield Result("`bus hook claude`", "ms", hook, STATS, stats, at_least=3)
    yield Result("`bus context`", "ms", context, STATS, stats, at_least=3)
