import random
from contextlib import closing

import pytest

from bus.admin import maintenance
from bus.base.states import Role, State
from bus.board import listing
from bus.core.caller import Caller
from bus.errors import Brake, Invalid, NotFound, Refused
from bus.queue import waiting
from bus.queue.outbox import Draft
from bus.store.models import RUN, TASK
from bus.store.transaction import Tx
from bus.work import control, dispatch, gathering, leases, messages

SETTINGS = """
    [bots.a]
    attempts = 1
    [bots.b]
    attempts = 1
    [bots.lead]
    agent = "claude"
    concurrency = 1
"""


@pytest.fixture
def bus(rig):
    return rig.configure(SETTINGS)


def send(caller, *bots, **options):
    drafts = [Draft(bot, "Try it", key=f"k{number}") for number, bot in enumerate(bots)]
    return [one.id for one in caller(messages.send_many, drafts, **options)]


def fail(rig, bot):
    rig.agent(bot)(leases.fail, rig.agent(bot).block(leases.claim).run, "broken")


def steps(caller, *args, **options):
    """A wait that the test drives: `next` is one look."""
    admitted = Caller(caller.store, caller.actor, admitted=True)
    return closing(gathering.wait_many(admitted, *args, **options))


def result(wait):
    with pytest.raises(StopIteration) as end:
        next(wait)
    return [(one.id, one.status) for one in end.value.value]


def lead(rig):
    rig.person(messages.send, "lead", "Lead")
    (job,) = rig.system(dispatch.cycle, {}, (), ["lead"]).new
    return rig.agent("lead", run=job.token)


def test_all_come_back_in_the_order_asked_however_each_ended(bus):
    send(bus.person, "a", "b")
    with steps(bus.person, [2, "t1", 2]) as wait:
        next(wait)
        fail(bus, "a")
        next(wait)
        bus.agent("b")(messages.reply, 2, "yes")
        assert result(wait) == [(2, "done"), (1, "failed"), (2, "done")]
    assert bus.person.block(gathering.wait_many, []) == []


@pytest.mark.parametrize(("cancel_rest", "rest"), [(False, "pending"), (True, "cancelled")])
def test_the_first_answer_ends_the_wait_but_a_failure_does_not(bus, cancel_rest, rest):
    ids = send(bus.person, "a", "a", "b")
    options = {"any": True, "cancel_rest": cancel_rest}
    with steps(bus.person, ids, **options) as wait:
        next(wait)
        fail(bus, "a")
        next(wait)
        assert bus.person.block(gathering.still_awaited, ids, 0, any=True) == [2, 3]
        assert bus.person.block(gathering.wait_many, ids, 0, **options)[1].status == "pending"
        bus.agent("b")(messages.reply, 3, "yes")
        assert result(wait) == [(1, "failed"), (2, rest), (3, "done")]
    assert bus.person.block(gathering.still_awaited, ids, any=True) == []
    with pytest.raises(Invalid, match="first answer"):
        bus.person.block(gathering.wait_many, ids, cancel_rest=True)


@pytest.mark.sqlite_only
def test_a_wait_for_many_does_linear_work_in_any_order(bus, monkeypatch):
    ids, looks, execute = send(bus.person, *"a" * 200), [], Tx._execute
    order = random.Random(1).sample(ids, len(ids))
    with steps(bus.person, ids) as wait:
        for id in order:
            with monkeypatch.context() as patch:
                patch.setattr(Tx, "_execute", lambda *args: looks.append(1) or execute(*args))
                next(wait)
            bus.agent("a")(messages.reply, id, "ok")
        assert result(wait) == [(id, "done") for id in ids]
    assert len(looks) <= 7 * len(ids)


def test_a_run_that_waits_is_paused_and_is_not_resumed_for_what_it_has_read(bus):
    caller = lead(bus)
    ids = send(caller, "a", "b", together=True, awaited="all")
    assert [one.id for one in bus.show(1).children] == ["t3", "t2"]
    with steps(caller, ids) as wait:
        next(wait)
        assert bus.system(lambda tx: tx.get(RUN, 1).waiting_since)
        bus.agent("a")(messages.reply, 2, "yes")
        fail(bus, "b")
        assert result(wait) == [(2, "done"), (3, "failed")]
    assert not bus.system(
        lambda tx: tx.get(RUN, 1).waiting_since or tx.all(waiting.OF_RUN, run_id=1)
    )
    assert not any(one.resumes_sender for one in bus.person(messages.history))


def test_a_cycle_is_refused_unless_another_answer_would_do(bus):
    caller = lead(bus)
    with pytest.raises(Brake, match="needs a free slot of lead"):
        send(caller, "a", "lead", awaited="all")
    ids = send(caller, "a", "lead", awaited="any")
    fail(bus, "a")
    with steps(caller, ids, any=True) as wait, pytest.raises(Brake):
        next(wait)


def test_messages_sent_together_are_one_card_that_follows_them(bus):
    ids = send(bus.person, "a", "b", together=True)
    assert send(bus.person, "a", "b", together=True) == ids
    (card,) = (card for column in bus.person(listing.board).columns for card in column.tasks)
    assert (card.title, card.role, card.state, card.child_count) == (
        "Try it",
        Role.DOING,
        "running",
        2,
    )
    later = bus.person(messages.send, "b", "Judge them", after=[card.id])

    bus.agent("a")(messages.reply, 1, "from a")
    assert bus.show(card.id).state == State.RUNNING
    fail(bus, "b")
    assert (bus.show(card.id).state, bus.show(card.id).role) == (State.DONE, Role.REVIEW)
    again = bus.person(control.retry, 2)
    assert bus.show(card.id).role == Role.DOING
    bus.agent("b")(messages.reply, again.id, "from b")
    assert bus.show(card.id).role == Role.DONE

    assert [one.id for one in bus.person.block(gathering.wait_many, [card.id])] == [1, again.id]
    job = bus.agent("b").block(leases.claim)
    assert (job.id, job.body.count("\nfrom ")) == (later.id, 2)


def test_their_card_cancels_them_all(bus):
    send(bus.person, "a", "b", together=True)
    assert [one.status for one in bus.person(control.cancel, "t3")] == ["cancelled"] * 2
    assert bus.show("t3").state == State.CANCELLED


def test_their_card_retries_those_with_no_answer(bus):
    send(bus.person, "a", "b", "a", "b", together=True)
    bus.agent("a")(messages.reply, 1, "yes")
    fail(bus, "b")
    bus.person(control.cancel, 3)
    assert bus.person(control.retry, "t5").id == 5
    found = bus.person.block(gathering.wait_many, ["t5"], timeout=0)
    assert [one.id for one in found] == [1, 5, 6, 4]
    with pytest.raises(Refused, match="No task under t5 has failed"):
        bus.person(control.retry, "t5")
    with pytest.raises(NotFound, match="Name one of the tasks under it"):
        bus.person(messages.reply, "t5", "yes")


def test_their_card_takes_a_message_of_its_own_and_is_cleaned_up_with_them(bus):
    for bot, id in zip("ab", send(bus.person, "a", "b", together=True), strict=True):
        bus.agent(bot)(messages.reply, id, "yes")
    bus.person(messages.send, "a", "Sum them up", task="t3")
    assert [one.id for one in bus.person(control.cancel, "t3")] == [3]
    bus.person(messages.send_many, [Draft("a", "x")] * 2, together=True)
    for id in (4, 5):
        bus.agent("a")(messages.reply, id, "yes")
    bus.skip_ahead(60 * 86400)
    bus.person.block(maintenance.clean)
    assert not any(bus.system(lambda tx: [tx.get(TASK, id) for id in (4, 5, 6)]))
