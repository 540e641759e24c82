"""Time away, and a clock that jumps, make the bus lose nothing and hold nothing up."""

import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from bus.admin import clock_repair, maintenance
from bus.core import bots, deliveries, feed, hosts
from bus.queue.outbox import Draft
from bus.store.models import BOT
from bus.work import leases, messages

HOUR, DAY, YEAR = 3600, 86400, 365 * 86400
NOTHING = maintenance.Cleaned()


@pytest.fixture
def carol(rig):
    rig.configure("""
        [bots.bob]
        daily_budget_usd = 1
        agent = "claude"
        [bots.carol]
        [bots.hooked]
        webhook = "http://127.0.0.1:9/"
    """)
    return rig.agent("carol")


@pytest.fixture
def jump(rig, monkeypatch):
    """Move the wall clock alone, as sleep or a fault does."""
    jumped, booted = [], time.monotonic()
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() - booted - sum(jumped))
    monkeypatch.setattr(maintenance, "time", clock)

    def jump(seconds):
        jumped.append(seconds)
        rig.skip_ahead(seconds)

    return jump


def clean(rig, scheduled=True):
    return rig.system.block(maintenance.clean, if_due=scheduled)


def stay(rig, hours):
    """What maintenance does while the bus is there."""
    runs = [rig.skip_ahead(1.5 * HOUR) or clean(rig) for _ in range(int(hours / 1.5))]
    return sum(run.deleted for run in runs), sum(run.abandoned for run in runs)


def repair(rig):
    while rig.system(clock_repair.repair):
        pass


def fill(rig, carol):
    """An answered request, a delivery that is owed, and ten queued messages."""
    for sender in (rig.person, rig.agent("hooked")):
        carol(messages.reply, sender(messages.send, "carol", "hello").id, "hi")
    rig.person(messages.send_many, [Draft("carol", "queued")] * 10)


def owed(rig):
    return [one.status for one in rig.person(deliveries.deliveries)]


@pytest.mark.parametrize("scheduled", [True, False])
@pytest.mark.parametrize("maintained_before", [True, False])
def test_time_away_is_not_neglect(rig, carol, jump, scheduled, maintained_before):
    fill(rig, carol)
    if maintained_before:
        clean(rig)
    jump(8 * DAY)
    assert clean(rig, scheduled) == NOTHING
    assert stay(rig, 5 * 24) == (0, 0)
    assert owed(rig) == ["pending"]
    assert stay(rig, 60)[1] == 10


def test_time_without_a_daemon_is_not_neglect(rig, carol):
    fill(rig, carol)
    clean(rig)
    rig.skip_ahead(8 * DAY)
    assert clean(rig) == NOTHING


@pytest.mark.parametrize("scheduled", [True, False])
@pytest.mark.parametrize("seconds", [YEAR, -YEAR])
def test_a_brief_jump_deletes_and_abandons_nothing(rig, carol, jump, seconds, scheduled):
    clean(rig)
    fill(rig, carol)
    jump(seconds)
    assert [clean(rig, scheduled), clean(rig, scheduled=False)] == [NOTHING] * 2
    fill(rig, carol)
    jump(-seconds)
    assert clean(rig, scheduled) == NOTHING
    assert stay(rig, 3) == (0, 0)
    assert owed(rig) == ["pending"] * 2
    rig.skip_ahead(15 * DAY)
    assert clean(rig, scheduled=False) == maintenance.Cleaned(deleted=2, abandoned=20)


def test_what_was_done_while_the_clock_was_behind_is_not_taken_for_old(rig, carol, jump):
    clean(rig)
    jump(-YEAR)
    fill(rig, carol)
    jump(YEAR)
    assert stay(rig, 3) == (0, 0)
    assert owed(rig) == ["pending"]


def test_a_jump_that_lasts_is_believed(rig, carol, jump):
    fill(rig, carol)
    clean(rig)
    jump(20 * DAY)
    assert clean(rig) == NOTHING
    assert stay(rig, 1.5) == (1, 0)


def test_a_message_for_later_is_not_run_by_a_brief_leap(rig, carol, jump):
    clean(rig)
    sent = rig.person(messages.send, "carol", "later", at="10d")
    jump(YEAR)
    assert carol.block(leases.claim) is None
    rig.skip_ahead(61)
    assert carol.block(leases.claim).id == sent.id


def test_a_claim_outlasts_a_brief_leap(rig, carol, jump):
    clean(rig)
    rig.person(messages.send, "carol", "hello")
    job = carol.block(leases.claim)
    jump(YEAR)
    assert carol.block(leases.claim) is None
    jump(-YEAR)
    assert carol(messages.reply, job.id, "hi", job.run).status == "done"


@contextmanager
def clock_ahead(rig, jump):
    """Run the block a year ahead, then put the clock back and repair what was stored."""
    clean(rig)
    jump(YEAR)
    yield
    jump(-YEAR)
    repair(rig)


def test_a_delivery_that_failed_while_the_clock_was_ahead_is_retried(rig, carol, jump):
    with clock_ahead(rig, jump):
        carol(messages.reply, rig.agent("hooked")(messages.send, "carol", "hello").id, "hi")
        rig.system(deliveries.mark_failed, 1, "refused")
    assert rig.system(deliveries.due, "webhook", (), 1)[0]


def test_events_from_while_the_clock_was_ahead_are_redated(rig, carol, jump):
    with clock_ahead(rig, jump):
        fill(rig, carol)
    assert max(event.at for event in rig.system(feed.page, None).events) < time.time() + DAY


def test_messages_delayed_while_the_clock_was_ahead_come_due(rig, carol, jump):
    with clock_ahead(rig, jump):
        sent = rig.person(messages.send_many, [Draft("carol", "now")] * 2)
        sent.append(rig.person(messages.send, "carol", "soon", at="4m"))
        carol(leases.fail, carol.block(leases.claim).run, "oops")
        carol.block(leases.claim)  # and its handler dies
        rig.system(bots.cool_down, "carol")
    assert len(carol(messages.inbox)) == 2
    rig.skip_ahead(301)
    assert {claim.id for _ in sent for claim in carol(leases.take, 1)[0]} == {
        one.id for one in sent
    }


def test_a_budget_spent_while_the_clock_was_ahead_is_renewed(rig, carol, jump):
    with clock_ahead(rig, jump):
        rig.system(bots.record_spending, "bob", 0, 2.0)
    rig.skip_ahead(26 * HOUR)
    assert not rig.system(lambda tx: bots.pause_of(tx, "bob", tx.get(BOT, "bob")))


def test_a_clock_that_is_behind_redates_nothing(rig, carol, jump):
    sent = rig.person(messages.send, "carol", "later", at="10d")
    clean(rig)
    rig.person(messages.send, "carol", "later", at="10d", task=sent.task)
    before = rig.person(messages.history)
    jump(-YEAR)
    repair(rig)
    assert rig.person(messages.history) == before


@pytest.mark.postgres_only
def test_a_duty_taken_while_the_clock_was_ahead_lapses(rig, jump):
    jump(YEAR)
    rig.system(hosts.DUTIES.put, "telegram", "another host")
    assert not rig.system(hosts.acquire_duty, "telegram")
    jump(-YEAR)
    assert rig.system(hosts.acquire_duty, "telegram")
