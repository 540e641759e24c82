import pytest

from bus.errors import Forbidden, Refused, Stale
from bus.queue.outbox import Draft
from bus.work import control, leases, messages

SETTINGS = """
    [limits]
    max_interruptions = 2
    [bots.bob]
    lease = 60
    attempts = 2
    [bots.carol]
    [bots.echo]
    command = "cat"
"""


@pytest.fixture
def bob(rig):
    return rig.configure(SETTINGS).agent("bob")


@pytest.fixture
def sent(rig, bob):
    return rig.person(messages.send, "bob", "hello")


def test_a_lapsed_claim_is_offered_again_and_its_late_answer_is_refused(rig, bob, sent):
    first = bob.block(leases.claim)
    assert bob.block(leases.claim) is None
    rig.skip_ahead(61)
    second = bob.block(leases.claim)
    with pytest.raises(Stale, match="is over"):
        bob(messages.reply, sent.id, "late", first.run)
    assert second.attempt == 1
    assert bob(messages.reply, sent.id, "in time", second.run).response == "in time"


def test_renewing_keeps_a_claim(rig, bob, sent):
    job = bob.block(leases.claim)
    rig.skip_ahead(50)
    bob(leases.renew, job.run)
    rig.skip_ahead(50)
    assert bob.block(leases.claim) is None


def test_interruptions_have_a_bound_of_their_own(rig, bob, sent):
    while bob.block(leases.claim):
        rig.skip_ahead(61)
    assert "Interrupted 3 times" in rig.show(sent.id).messages[0].error


def test_failures_are_spaced_and_then_final(rig, bob, sent):
    bob(leases.fail, bob.block(leases.claim).run, "first")
    assert bob.block(leases.claim) is None
    rig.skip_ahead(7)
    bob(leases.fail, bob.block(leases.claim).run, "second")
    task = rig.show(sent.id)
    assert (task.state, task.column) == ("failed", "Needs review")
    assert task.messages[0].error == "After 2 attempts: second"


def test_a_reply_from_outside_is_refused_while_a_run_holds_the_message(rig, bob, sent):
    bob.block(leases.claim)
    with pytest.raises(Refused, match="is working on"):
        rig.person(messages.reply, sent.id, "mine")


def test_a_spawned_bots_messages_cannot_be_claimed(rig, bob):
    with pytest.raises(Refused, match="dispatcher runs echo"):
        rig.agent("echo").block(leases.claim)


def test_cancelling_takes_what_the_message_caused_with_it(rig, bob, sent):
    bob.block(leases.claim)
    caused = bob(messages.send, "carol", "help")
    rig.agent("carol").block(leases.claim)
    further = rig.agent("carol")(messages.send, "echo", "help")
    unrelated = rig.person(messages.send, "carol", "other")
    rig.person(control.cancel, sent.task)
    states = [rig.show(one.id).state for one in (sent, caused, further, unrelated)]
    assert states == ["cancelled", "cancelled", "cancelled", "queued"]


def test_a_cancelled_run_can_neither_answer_nor_send(rig, bob, sent):
    job = bob.block(leases.claim)
    rig.person(control.cancel, sent.task)
    with pytest.raises(Stale):
        bob(messages.reply, sent.id, "late", job.run)
    with pytest.raises(Stale, match="may send no more"):
        rig.agent("bob", run=job.run)(messages.send, "carol", "more")


def test_a_queued_message_cannot_be_retried(rig, sent):
    with pytest.raises(Refused, match="still pending"):
        rig.person(control.retry, sent.id)


def test_a_retry_is_a_new_message_from_the_same_sender(rig, bob):
    sent = rig.agent("carol")(messages.send, "bob", "hello", subject="Hi", priority=3)
    rig.person(control.cancel, sent.id)
    again = rig.person(control.retry, sent.id)
    assert again.id != sent.id
    assert (again.task, again.from_bot, again.subject, again.priority) == (
        sent.task,
        "carol",
        "Hi",
        3,
    )
    assert [message.status for message in rig.show(sent.id).messages] == ["cancelled", "pending"]


def test_all_of_a_bots_failures_can_be_retried(rig, bob):
    for body in "ab":
        rig.person(messages.send, "bob", body)
        bob(leases.fail, bob.block(leases.claim).run, "no", retry=False)
    assert [message.body for message in rig.person(control.retry_failures, "bob")] == ["a", "b"]
    assert rig.person(control.retry_failures, "bob") == []


def test_a_paused_bot_gets_nothing_until_a_person_resumes_it(rig, bob, sent):
    rig.person(control.pause, "bob")
    assert bob.block(leases.claim) is None
    with pytest.raises(Forbidden):
        bob(control.resume, "bob")
    rig.person(control.resume, "bob")
    assert bob.block(leases.claim).id == sent.id


def test_a_bot_cannot_cancel_other_bots_messages(rig, bob, sent):
    with pytest.raises(Forbidden, match="not its own"):
        rig.agent("carol")(control.cancel, sent.id)


def test_a_message_that_kills_its_batch_is_then_claimed_alone(rig, bob):
    rig.person(messages.send_many, [Draft("bob", body) for body in "abc"])
    assert len(bob(leases.take, 3)[0]) == 3
    rig.skip_ahead(61)
    assert [claim.body for claim in bob(leases.take, 3)[0]] == ["a"]


def test_retrying_a_task_repeats_what_failed_and_not_what_was_cancelled(rig, bob, sent):
    job = bob.block(leases.claim)
    rig.person(control.cancel, rig.person(messages.send, "bob", "more", task=sent.task).id)
    bob(leases.fail, job.run, "no", retry=False)
    assert rig.person(control.retry, sent.task).body == "hello"
