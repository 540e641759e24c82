import pytest

from bus.admin import status
from bus.errors import Brake
from bus.queue.outbox import Draft
from bus.work import leases, messages


@pytest.fixture
def bots(rig):
    rig.configure("[bots.a]\n[bots.b]\n[bots.c]\n[bots.wide]\nconcurrency = 2\n")
    return [rig.agent(name) for name in ("a", "b", "c", "wide")]


def alerts(rig):
    return [alert.text for alert in rig.person(status.status).alerts]


def begin(rig, bot):
    """The bot is now handling a message of a conversation of its own."""
    rig.person(messages.send, bot.actor.name, "start")
    return bot.block(leases.claim)


def test_two_bots_that_always_write_back_stop_at_the_hop_limit(rig, bots):
    this, other = bots[:2]
    job = begin(rig, this)
    for _ in range(8):
        this(messages.send, other.actor.name, "again")
        this(messages.reply, job.id, "ok")
        this, other = other, this
        job = this.block(leases.claim)
    for _ in range(2):
        with pytest.raises(Brake, match="max_hops"):
            this(messages.send, other.actor.name, "again")
    assert len(alerts(rig)) == 1


def test_one_message_may_cause_only_as_many_as_are_set(rig, bots):
    rig.configure("[bots.a]\n[bots.b]\n[limits]\nmax_conversation_messages = 100")
    a = bots[0]
    begin(rig, a)
    a(messages.send_many, [Draft("b", "part")] * 100)
    with pytest.raises(Brake, match="max_conversation_messages"):
        a(messages.send, "b", "one more")
    assert len(alerts(rig)) == 1


def test_back_and_forth_with_no_known_cause_is_rate_limited(rig, bots):
    a, b = bots[:2]
    for _ in range(30):
        a(messages.send, "b", "ping")
        b(messages.send, "a", "pong")
    a(messages.send, "b", "ping")
    for _ in range(2):
        with pytest.raises(Brake, match="back and forth"):
            b(messages.send, "a", "pong")
    assert len(alerts(rig)) == 1
    rig.skip_ahead(601)
    assert b(messages.send, "a", "pong").status == "pending"


def test_bulk_is_no_loop_even_in_both_directions(rig, bots):
    a, b = bots[:2]
    for _ in range(2):
        a(messages.send_many, [Draft("b", "row")] * 100)
        b(messages.send_many, [Draft("a", "row")] * 100)
    assert rig.person(status.status).messages["pending"] == 400


def test_asking_back_the_bot_that_waits_for_you_is_refused_and_stores_nothing(rig, bots):
    a, b = bots[:2]
    begin(rig, a)
    a(messages.send, "b", "help", awaited=True)
    b.block(leases.claim)
    with pytest.raises(
        Brake, match=r"free slot of a; a \(message 1\) waits for b; b .* waits for a"
    ):
        b(messages.send, "a", "help", awaited=True)
    assert len(rig.person(messages.history)) == 2
    assert len(alerts(rig)) == 1
    assert b(messages.send, "a", "no wait, no cycle").status == "pending"


def test_a_cycle_is_found_across_conversations(rig, bots):
    a, b, c = bots[:3]
    for bot in (a, b, c):
        begin(rig, bot)
    a(messages.send, "b", "help", awaited=True)
    b(messages.send, "c", "help", awaited=True)
    with pytest.raises(Brake, match="cycle"):
        c(messages.send, "a", "help", awaited=True)


def test_a_second_slot_breaks_the_cycle(rig, bots):
    b, wide = bots[1], bots[3]
    begin(rig, wide)
    wide(messages.send, "b", "help", awaited=True)
    b.block(leases.claim)
    assert b(messages.send, "wide", "help", awaited=True).status == "pending"


@pytest.mark.parametrize("link", ["after", "task"])
def test_waiting_for_what_comes_after_your_own_task_is_refused(rig, bots, link):
    a = bots[0]
    job = begin(rig, a)
    with pytest.raises(Brake, match="cycle"):
        a(
            messages.send,
            "b",
            "later",
            awaited=True,
            **{link: [job.task] if link == "after" else job.task},
        )


def test_tasks_cannot_come_after_each_other(rig, bots):
    first = rig.person(messages.send, "a", "one")
    second = rig.person(messages.send, "b", "two", after=[first.task])
    with pytest.raises(Brake, match="comes after"):
        rig.person(messages.send, "a", "three", task=first.task, after=[second.task])


def test_a_wait_whose_waiter_died_blocks_nobody(rig, bots):
    a, b = bots[:2]
    begin(rig, a)
    a(messages.send, "b", "help", awaited=True)
    b.block(leases.claim)
    rig.skip_ahead(30)
    assert b(messages.send, "a", "help", awaited=True).status == "pending"
