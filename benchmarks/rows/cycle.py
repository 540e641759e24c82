"""Send, claim and reply in one process: three commits for each message."""

import sys
from pathlib import Path

from benchmarks import on_crossbus
from benchmarks.harness import HERMES, bodies, check, medians, peer, run_in, timed
from benchmarks.results import Result

TEXTS = bodies(1000)


def measure():
    mine, theirs = medians(
        lambda: run_in(sys.executable, ours), lambda: run_in(peer(HERMES), hermes), rounds=5
    )
    yield Result("Send, claim, reply in one process", "/s", mine, "Hermes", theirs, at_least=2)


def ours():
    home = on_crossbus.make_home(Path.cwd())
    with on_crossbus.connect(home, "alice") as alice, on_crossbus.connect(home, "bob") as bob:

        def cycle(text):
            message = alice.send("bob", text)
            job = bob.claim(timeout=5)
            job.reply(job.body.upper())
            return message.id

        return rate(cycle, lambda key: alice.wait(key, timeout=0).response)


def hermes():
    from hermes_cli import kanban_db

    db = kanban_db.connect()
    check(db.execute("pragma synchronous").fetchone()[0] == 2, "Hermes is not durable")

    def cycle(text):
        key = kanban_db.create_task(db, title=text, body=text, assignee="bob")
        task = kanban_db.claim_task(db, key)
        kanban_db.complete_task(db, key, result=task.body.upper())
        return key

    return rate(cycle, lambda key: kanban_db.get_task(db, key).result)


def rate(cycle, stored_answer):
    cycle("warm")
    seconds, keys = timed(lambda: [cycle(text) for text in TEXTS])
    answers = [stored_answer(key) for key in keys]
    check(answers == [text.upper() for text in TEXTS], "answers are wrong or missing")
    return len(TEXTS) / seconds
