import time
from datetime import date, timedelta
from random import Random

import pytest

from bus.admin import maintenance
from bus.admin.costs import costs
from bus.base.periods import midnight
from bus.base.states import Outcome
from bus.core import lookup, spending
from bus.core.spending import Spent
from bus.store.models import READING
from bus.work import messages
from tests.bus.privacy import ANN, BEN, GROUP, World, hermes_session
from tests.bus.store.test_migrations import change
from tests.team import SETTINGS, Team

DAY = 86400


@pytest.fixture
def team(rig):
    return Team(rig, f"{SETTINGS}[boards.shop]")


def spend(team, bot, tokens, cost=0, **fields):
    """One answered message, whose run reads that many tokens and writes as many."""
    message = team.ask(bot, **fields)
    team.start(bot).end(tokens=tokens, cost=cost)
    return message


def table(caller, *args, **options):
    found = caller(costs, *args, **options)
    return [(one.name, one.runs, one.tokens, one.cost_usd) for one in found]


def test_costs_by_bot_board_and_sender_outlive_their_messages(rig, team):
    team.ask("lead", board="shop")
    (lead := team.start("lead")).send("coder")
    lead.end(tokens=5, cost=0.25)
    team.start("coder").end(tokens=50)
    team.start("lead").end(tokens=5, cost=0.5)
    spend(team, "coder", 100)
    spend(team, "script", 0)
    rig.skip_ahead(15 * DAY)
    assert rig.person.block(maintenance.clean).deleted == 4

    assert table(rig.person) == []
    assert table(rig.person, "30d") == [("lead", 2, 20, 0.75), ("coder", 2, 300, None)]
    assert table(rig.person, "all", by="sender") == [
        ("operator", 3, 220, 0.75),
        ("lead", 1, 100, None),
    ]
    shop, default = rig.person(costs, "all", by="board")
    assert (shop.name, shop.cost_usd, shop.unpriced_runs, shop.unpriced_tokens) == (
        "shop",
        0.75,
        1,
        100,
    )
    assert (default.name, default.cost_usd) == ("default", None)
    assert rig.system(spending.totals_by_bot)["lead"] == Spent(2, 20, 0.75)


def test_a_failed_run_counts_if_it_used_anything_and_a_whole_turn_always_does(rig, team):
    team.ask("lead")
    team.start("lead").end("Cut off", Outcome.INTERRUPTED, tokens=0)
    assert rig.system(lambda tx: tx.all(READING.select())) == []
    team.start("lead").end("Broke", Outcome.FAILED, tokens=4, cost=0.1)
    spend(team, "coder", 0)
    assert table(rig.person) == [("lead", 1, 8, 0.1), ("coder", 1, 0, None)]


def test_a_day_runs_from_one_local_midnight_to_the_next(rig, team):
    first = date.today() + timedelta(days=2)
    for days, seconds in ((0, 600), (1, -600), (1, 600), (3, 600)):
        at = midnight(first + timedelta(days)) + seconds
        rig.skip_ahead(at - rig.system(lambda tx: tx.now))
        spend(team, "coder", 1, 1)
    days = [(str(first + timedelta(days)), runs) for days, runs in ((0, 2), (1, 1), (3, 1))]
    assert [row[:2] for row in table(rig.person, by="day")] == days
    assert table(rig.person, str(first), str(first)) == [("coder", 2, 4, 2)]


def test_any_range_is_the_sum_of_its_runs_in_whatever_order_the_clock_went(rig, team):
    random, message = Random(1), team.ask("coder")
    runs = [
        (random.randrange(40), spending.of_run(tokens, cost, agent=None, outcome=None))
        for tokens, cost in ((random.randint(1, 99), random.choice((0, 0.1))) for _ in range(60))
    ]

    def check(tx):
        task, row = lookup.task(tx, message.id), lookup.message(tx, message.id)
        for tx.now, spent in runs:
            spending.record(tx, task, row, spent)
        for start, end in (sorted(random.sample(range(-1, 42), 2)) for _ in range(100)):
            found = spending.total(one.spent for one in spending.between(tx, start, end))
            assert found == spending.total(spent for at, spent in runs if start <= at < end)

    rig.system(check)


def test_a_caller_gets_only_the_costs_of_what_it_may_read(rig):
    world = World(rig)
    for chat in (ANN, GROUP):
        world.write(chat, "lead", "Hello")
    rig.agent("remote", confined=True)(messages.send, "lead", "Hello")

    def charge(tx):
        for id, tokens in enumerate((1, 10, 100), 1):
            spending.record(tx, lookup.task(tx, id), lookup.message(tx, id), Spent(1, tokens, 1))

    rig.system(charge)
    readers = {
        111: rig.person,
        110: hermes_session(rig, "helper", BEN),
        100: rig.agent("remote", confined=True),
        0: rig.agent("puller", confined=True),
    }
    for tokens, reader in readers.items():
        for by in ("sender", "day"):
            assert sum(one.tokens for one in reader(costs, by=by)) == tokens
    assert world.start("t1")(costs)[0].tokens == 111


def test_an_upgrade_counts_the_runs_that_are_already_there(old):
    change(
        old,
        "UPDATE run SET agent = 'claude', input_tokens = 7, output_tokens = 3, cost_usd = 0.5"
        " WHERE id = 1",
        "UPDATE run SET agent = 'codex', input_tokens = 20 WHERE id = 2",
        "UPDATE run SET task_id = 1, message_id = 1, bot = 'echo', input_tokens = 5,"
        " outcome = 'failed', ended_at = 1798892600 WHERE id = 3",
    )
    old.skip_ahead(max(0, 1798893000 - time.time()))
    assert table(old.person, "all") == [("echo", 2, 15, 0.5), ("broken", 1, 20, None)]
    assert table(old.person, 1798892599) == [("echo", 1, 5, None)]
