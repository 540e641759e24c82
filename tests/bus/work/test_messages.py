from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from bus.admin import maintenance
from bus.errors import Forbidden, Invalid, NotFound, Refused
from bus.queue import waiting
from bus.queue.outbox import Draft
from bus.work import control, leases, messages

LONG_ANSWER = "".join(f"line {number}: naïve ✓ \t\r\n" for number in range(1500))


@pytest.fixture
def alice(rig):
    return rig.configure("[bots.alice]\n[bots.bob]\n[bots.coder]\n").agent("alice")


@pytest.fixture
def bob(rig, alice):
    return rig.agent("bob")


def claim(bot):
    return bot.block(leases.claim)


def test_a_mistyped_bot_is_refused_with_a_suggestion(rig, alice):
    with pytest.raises(NotFound, match="Did you mean 'coder'"):
        alice(messages.send, "codr", "hello")
    assert rig.person(messages.history) == []


def test_names_ignore_case_and_a_leading_at_sign(alice):
    assert alice(messages.send, "@Coder", "hello").to_bot == "coder"


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"body": ""}, "empty"),
        ({"body": " \n\t"}, "empty"),
        ({"body": "é" * (4 * 2**20 + 1)}, "max_message_bytes"),
        ({"body": "half a pair: \ud83d"}, "not valid Unicode"),
        ({"body": "x", "subject": "s" * 1001}, "at most 1,000"),
        ({"body": "x", "origin": {"chat": "general"}}, "Telegram chat"),
        ({"body": "x", "priority": 10**30}, "priority"),
        ({"body": "x", "at": "03/04/2027"}, "year first"),
    ],
)
def test_bad_input_names_its_cause_and_stores_nothing(rig, alice, fields, complaint):
    with pytest.raises(Invalid, match=complaint):
        alice(messages.send, "bob", **fields)
    assert rig.person(messages.history) == []


@pytest.mark.parametrize("id", [99, "t99", "nonsense", "9" * 40])
def test_an_unknown_id_is_named(alice, id):
    with pytest.raises(NotFound, match=str(id)):
        alice.block(waiting.wait, id)


@pytest.mark.parametrize("text", [LONG_ANSWER, "a\0b", "'; DROP TABLE task; --", "%(x)s :y ?"])
def test_text_comes_back_whole(alice, bob, text):
    sent = alice(messages.send, "bob", text, subject=text[:50])
    assert claim(bob).body == text
    bob(messages.reply, sent.id, text)
    assert alice.block(waiting.wait, sent.id).response == text


def test_an_answer_keeps_for_a_sender_that_was_away(rig, alice, bob):
    sent = alice(messages.send, "bob", "hello")
    bob(messages.reply, sent.id, "hi")
    rig.skip_ahead(13 * 86400)
    rig.person.block(maintenance.clean)
    assert alice.block(waiting.wait, sent.task).response == "hi"


def test_an_answer_just_after_a_wait_timed_out_arrives_once(alice, bob):
    sent = alice(messages.send, "bob", "hello")
    assert alice.block(waiting.wait, sent.id, timeout=0.01).status == "pending"
    bob(messages.reply, sent.id, "hi")
    assert alice.block(waiting.wait, sent.id, timeout=0).response == "hi"
    with pytest.raises(Refused, match="already done"):
        bob(messages.reply, sent.id, "hi again")


def test_senders_racing_under_one_key_get_one_message(rig, alice):
    together = Barrier(6)

    def send(_):
        together.wait()
        return alice(messages.send, "bob", "hello", key="k").id

    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(send, range(6)))) == 1
    assert len(rig.person(messages.history)) == 1


def test_a_key_is_its_senders_own_and_for_one_message(alice, bob):
    first = alice(messages.send, "coder", "hello", key="k")
    assert bob(messages.send, "coder", "hello", key="k").id != first.id
    with pytest.raises(Refused, match=f"message {first.id}, which differs"):
        alice(messages.send, "coder", "something else", key="k")


def test_a_batch_is_sent_whole_or_not_at_all(rig, alice):
    with pytest.raises(NotFound, match="message 2 of the batch"):
        alice(messages.send_many, [Draft("bob", "one"), Draft("nobody", "two")])
    assert rig.person(messages.history) == []


def test_higher_priority_goes_first_and_equals_keep_their_order(alice, bob):
    priorities = {"a": 0, "b": 5, "c": -1, "d": 5, "e": 0}
    alice(messages.send_many, [Draft("bob", body, priority=n) for body, n in priorities.items()])
    assert "".join(claim(bob).body for _ in priorities) == "bdaec"


def test_a_message_for_later_is_not_offered_until_then(rig, alice, bob):
    sent = alice(messages.send, "bob", "later", at="1h")
    assert (claim(bob), bob(messages.inbox)) == (None, [])
    assert "due in" in rig.show(sent.id).reason
    rig.skip_ahead(3601)
    assert claim(bob).body == "later"


def test_a_follow_up_runs_after_the_message_before_it_however_that_ended(alice, bob):
    first = alice(messages.send, "bob", "one")
    second = alice(messages.send, "bob", "two", task=first.id, priority=9)
    job = claim(bob)
    assert (job.body, second.task, claim(bob)) == ("one", first.task, None)
    bob(leases.fail, job.run, "no", retry=False)
    assert claim(bob).body == "two"


def test_a_task_means_its_oldest_pending_message_to_reply_and_its_newest_to_wait(alice, bob):
    first = alice(messages.send, "bob", "one")
    second = alice(messages.send, "bob", "two", task=first.task)
    assert bob(messages.reply, first.task, "1").id == first.id
    assert alice.block(waiting.wait, first.task, timeout=0).id == second.id


def test_a_follow_up_reopens_a_card_that_finished_by_itself(rig, alice, bob):
    first = alice(messages.send, "bob", "one")
    bob(messages.reply, first.id, "1")
    assert rig.show(first.id).column == "Done"
    alice(messages.send, "bob", "two", task=first.task)
    assert (rig.show(first.id).column, rig.show(first.id).state) == ("Backlog", "queued")


def test_a_later_task_is_handed_the_earlier_answers(rig, alice, bob):
    one, two = alice(messages.send_many, [Draft("bob", "one"), Draft("bob", "two")])
    alice(messages.send, "coder", "sum up", after=[one.task, two.id])
    bob(messages.reply, one.id, "ONE")
    assert claim(rig.agent("coder")) is None
    bob(messages.reply, two.id, "TWO")
    assert claim(rig.agent("coder")).body == (
        f"sum up\n\n[The answer of bob to {one.task}]\nONE\n\n[The answer of bob to {two.task}]\nTWO"
    )


def test_a_failed_dependency_is_the_reason_until_it_is_retried(rig, alice, bob):
    first = alice(messages.send, "bob", "one")
    later = alice(messages.send, "coder", "two", after=[first.task])
    bob(leases.fail, claim(bob).run, "no", retry=False)
    assert rig.show(later.id).reason == f"it comes after {first.task}, which failed"
    bob(messages.reply, alice(control.retry, first.task).id, "yes")
    assert rig.show(later.id).state == "queued"


def test_only_the_addressee_or_a_person_may_reply(rig, alice):
    sent = alice(messages.send, "bob", "hello")
    with pytest.raises(Forbidden, match="is for bob"):
        rig.agent("coder")(messages.reply, sent.id, "mine")
    assert rig.person(messages.reply, sent.id, "on its behalf").status == "done"


def test_history_has_both_directions_newest_first(rig, alice, bob):
    ids = [alice(messages.send, "bob", "1").id, bob(messages.send, "alice", "2").id]
    bob(messages.send, "coder", "not alice's")
    assert [message.id for message in alice(messages.history)] == ids[::-1]
    assert len(rig.person(messages.history, limit=2)) == 2


def test_the_history_of_a_mistyped_bot_is_refused_with_a_suggestion(rig, alice):
    with pytest.raises(NotFound, match="Did you mean 'alice'"):
        rig.person(messages.history, "alcie")
