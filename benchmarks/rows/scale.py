"""The same calls on a small database, and on one with a million finished or 100,000 queued."""

import sys
from itertools import accumulate
from pathlib import Path
from random import Random
from statistics import median

from benchmarks import on_crossbus
from benchmarks.harness import bodies, check, run_in, timed
from benchmarks.results import Result

SMALL = 1000
DOUBLINGS = 10
QUEUED = 100_000
CALLS = 300
REPORTS = ("Search", "Costs", "Trace")  # may be three times slower
METERS = 20
DAYS = 90
WORDS = ["the", "and", "please", "tests", *(f"w{rank}x" for rank in range(5, 20_000))]
HAN = [*"的数据库", *map(chr, range(0x4E00, 0x5400))]
RARE = "The xylophone and the 鲸鱼 are in tune."
SEARCHES = {  # what is typed, and how many results that has
    "a very common word": ("the", 20),
    "a rare word": ("xylophone", 1),
    "a common and a rare word": ("the xylophone", 1),
    "a word that is nowhere": ("walrus", 0),
    "the start of a word": ("plea", 20),
    "the start of thousands of words": ("w1", 20),
    "that and a rare word": ("w1 xylophone", 0),
    "a common phrase": ('"the and"', 20),
    "common words that are never a phrase": ('"the item"', 0),
    "common words that are never together": ("please 的", 0),
    "a common Chinese word": ("的数", 20),
    "a rare Chinese word": ("鲸鱼", 1),
}


def measure():
    for work, (large, small) in run_in(sys.executable, ours).items():
        slower = 3 if work.startswith(REPORTS) else 1.5
        yield Result(work, "ms", large, f"Crossbus, with {SMALL:,}", small, at_least=1 / slower)


def ours():
    from bus.admin import costs, metrics, status
    from bus.board import listing, traces
    from bus.core.caller import Caller
    from bus.queue.outbox import Draft
    from bus.search import finding, index
    from bus.work import context, leases, messages

    small, large, short, long = (filled(name) for name in ("small", "large", "short", "long"))
    Caller(large.store)(multiply)
    Caller(large.store)(multiply_index)
    check(large(status.status).messages["done"] == SMALL << DOUBLINGS, "the copies are missing")
    for bob, runs in ((small, SMALL), (large, SMALL << DOUBLINGS)):
        Caller(bob.store)(meter, runs)
        check(sum(one.runs for one in bob(costs.costs, "all")) == runs, "the costs are missing")
    requests = {bob: delegated(bob) for bob in (small, large)}
    for bob in (small, large):
        bob(messages.reply, bob(messages.send, "bob", "Any news?").id, RARE)
        list(index.catch_up(bob.store))
    short(messages.send_many, [Draft("bob", text) for text in bodies(SMALL)])
    long(messages.send_many, [Draft("bob", text) for text in bodies(QUEUED)])

    def claim(bob):
        seconds, job = timed(bob.block, leases.claim)
        bob(messages.reply, job.id, "done", job.run)
        return seconds

    def call(*what):
        return lambda bob: timed(bob, *what)[0]

    def search(typed, expected):
        def work(bob):
            seconds, hits = timed(bob.block, finding.search, typed)
            check(len(hits) == expected, f"{typed} has {len(hits)} results")
            return seconds

        return work

    finished = {
        **{f"Search for {name}": search(*case) for name, case in SEARCHES.items()},
        "Status": call(status.status),
        "Context": call(context.context),
        "Board": call(listing.board),
        "Costs of a week": call(costs.costs),
        f"Costs of {DAYS} days, by day": call(costs.costs, "all", None, "day"),
        "Trace of 21 messages": lambda bob: timed(bob, traces.trace, requests[bob])[0],
        "Metrics": lambda bob: timed(metrics.measure, Caller(bob.store))[0],
        "Send": call(messages.send, "bob", "hello"),
        "Claim": claim,
    }
    figures = {
        f"{name}, with 1,024,000 finished": side_by_side(work, large, small)
        for name, work in finished.items()
    }
    return figures | {f"Claim, with {QUEUED:,} queued": side_by_side(claim, long, short)}


def side_by_side(work, *sides):
    rounds = [[work(side) * 1000 for side in sides] for _ in range(CALLS)]
    return [median(column) for column in zip(*rounds, strict=True)]


def filled(name):
    """A caller named bob, on a bus where he has asked for and given SMALL answers."""
    from bus.app import open_store
    from bus.base.actor import Actor
    from bus.base.home import Home
    from bus.base.states import Outcome
    from bus.core.caller import Caller
    from bus.queue.outbox import Draft
    from bus.queue.runs import Result
    from bus.search import index
    from bus.work import leases, messages

    (folder := Path(name).resolve()).mkdir()
    bob = Caller(open_store(Home(on_crossbus.make_home(folder))), Actor("bob"))
    bob(messages.send_many, [Draft("bob", text) for text in prose(SMALL)])
    claims, _ = bob(leases.take, SMALL)
    bob(leases.exchange, [(claim.run, Result(Outcome.ANSWERED, claim.body)) for claim in claims], 0)
    list(index.catch_up(bob.store))
    return bob


def prose(count):
    """Texts of 30 words whose frequencies follow Zipf's law. Every fifth is in Chinese."""
    random = Random(1)
    weights = [*accumulate(1 / rank for rank in range(1, len(WORDS) + 1))]
    for number in range(count):
        words, space = (WORDS, " ") if number % 5 else (HAN, "")
        text = space.join(random.choices(words, cum_weights=weights[: len(words)], k=30))
        yield f"Item {number}: {text}"


def delegated(bob):
    """Answer a request that causes 20 more, and return its id."""
    from bus.core.caller import Caller
    from bus.work import leases, messages

    request = bob(messages.send, "bob", "split this")
    lead = Caller(bob.store, bob.actor._replace(run=bob.block(leases.claim).run))
    parts = [lead(messages.send, "bob", text) for text in bodies(20)]
    for message in (request, *parts):
        bob(messages.reply, message.id, "done")
    return request.id


def meter(tx, runs):
    """Charge that many runs, spread evenly over the last DAYS days and over METERS bots."""
    from bus.store.models import METER

    each, start = runs // METERS, tx.now - DAYS * 86400
    for number in range(METERS):
        route = {"bot": f"bot{number}", "sender": "bob", "board_id": 1}
        id = tx.insert(METER, **route, first_at=start, last_at=tx.now)
        readings = ((id, start + n * DAYS * 86400 / each, n) for n in range(1, each + 1))
        tx.connection.executemany(
            "INSERT INTO reading VALUES (?1, ?2, ?3, ?3 * 9000, ?3 * 0.05, 0, 0)", readings
        )


def multiply(tx, doublings=DOUBLINGS):
    """Copies of the real rows, as older ones: making a million by the API takes minutes."""
    from bus.store.models import BOT, EVENT, OUTBOX, RUN, TASK

    double(tx, doublings, {TASK: 1, OUTBOX: 1, RUN: 1, EVENT: 3})
    tx.update(BOT, "bob", done=SMALL << doublings)


def multiply_index(tx):
    """Index those copies, by copying the entries of each message and of its card."""
    from bus.search import index
    from bus.store.models import SEARCH_ENTRY

    double(tx, DOUBLINGS, {SEARCH_ENTRY: 2})
    index.CURSOR.put(tx, "cursor", index.Cursor(SMALL << DOUBLINGS, index.last_event(tx)))


def double(tx, doublings, rows_per_message):
    from sqlalchemy import select

    for doubling in range(doublings):
        count = SMALL << doubling
        for table, rows in rows_per_message.items():
            shifts = {"id": count * rows, "task_id": count}
            shifts |= {"message_id": count, "position": count / 1000}
            copy = [one + shifts[one.name] if one.name in shifts else one for one in table.columns]
            tx.run(table.insert().from_select(table.columns.keys(), select(*copy)))
