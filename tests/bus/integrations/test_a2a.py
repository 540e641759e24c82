import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bus.admin import needs
from bus.board import diagnosis, questions
from bus.core import file_store, lookup
from bus.errors import Refused
from bus.integrations import a2a
from bus.integrations.a2a import Phase
from bus.queue.outbox import Draft
from bus.store.models import DELIVERY
from bus.work import files, leases, messages

SETTINGS = "a2a.enabled = true\n[bots.ada]\nconcurrency = 99\n[bots.bob]\n[bots.p]\n[bots.q]"


@pytest.fixture
def partner(rig):
    return rig.configure(SETTINGS).agent("p", confined=True)


def take(rig):
    return rig.agent("ada", run=rig.agent("ada").block(leases.claim).run)


def answer(partner, task, text, message_id, files=()):
    draft = Draft("ada", text, files=files)
    return partner(a2a.answer, draft, message_id, str(task.message.id))


def test_only_the_very_same_message_is_a_repeat(rig, partner):
    def send(to="ada", text="hi", content=b"1", context="", sender=partner):
        file = file_store.store(sender, "a.txt", [content])
        return sender(a2a.send, Draft(to, text, files=[file.id]), "m1", context)

    changes = [{}, {"to": "bob"}, {"text": "ho"}, {"content": b"2"}, {"context": "c"}]
    changes.append({"sender": rig.agent("q", confined=True)})
    for _ in range(2):
        sent = [send(**change) for change in changes]
        assert [task.message.id for task in sent] == [1, 2, 3, 4, 5, 6]
        assert {task.message_id for task in sent} == {"m1"}


def test_a_context_is_one_callers_card_with_one_bot(rig, partner):
    def card(context, to="ada", sender=partner):
        id = str(len(rig.person(messages.history)))
        task = sender(a2a.send, Draft(to, "hi"), id, context)
        assert task.context == context or not context
        return task.message.task, task.context

    assert card("") == card("t1") == ("t1", "t1")
    assert card("trip") == card("trip") == ("t2", "trip")
    assert card("trip", to="bob")[0] == "t3"
    assert card("t1", sender=rig.agent("q", confined=True))[0] == "t4"
    assert card("t6") == ("t5", "t6")
    task, context = card("")
    assert (task, card(context)[0], card("t6")[0]) == ("t6", "t6", "t5")


def test_a_task_comes_after_the_finished_ones_that_it_refers_to(rig, partner):
    done, pending = (partner(a2a.send, Draft("ada", "hi"), id).message.id for id in "ab")
    rig.agent("ada")(messages.reply, done, "The first answer")
    partner(a2a.send, Draft("ada", "Go on"), "c", references=[str(done), str(pending), "x"])
    take(rig)
    assert "The first answer" in rig.agent("ada").block(leases.claim).body


def test_a_repeated_answer_does_not_answer_the_next_question(rig, partner):
    task, ada = partner(a2a.send, Draft("ada", "Book"), "m1"), take(rig)
    city = ada(questions.question, "City?", to="sender")
    file = file_store.store(partner, "map.png", [b"..."])
    answer(partner, task, "Oslo", "m2", [file.id])
    ada(questions.question, "Day?", to="sender")
    again = answer(partner, task, "Oslo", "m2", [file.id])
    assert again.updates[-1].phase is Phase.INPUT_REQUIRED
    assert ada(questions.decision, city.id).answer == f"Oslo\n[Attached: map.png, as {file.id}]"
    assert ada(files.file, file.id) == file
    with pytest.raises(Refused, match="Task 1 comes first"):
        partner(a2a.send, Draft("ada", "Monday"), "m3", task.context, waits=True)


@pytest.mark.parametrize("sender", ["operator", "bob"])
def test_a_person_is_asked_for_a_sender_that_did_not_come_over_a2a(rig, partner, sender):
    (rig.person if sender == "operator" else rig.agent(sender))(messages.send, "ada", "Book")
    asked = take(rig)(questions.question, "City?", to="sender")
    assert asked.put_to is None
    assert [item.kind for item in rig.person(needs.needs_you).items] == ["question"]


def test_a_question_for_the_caller_is_posted_in_no_chat_and_names_whom_it_waits_for(rig, partner):
    chat = (
        '[bots.c]\ntelegram.token_env = "T"\n[telegram]\nallowed_users = [1]\noperator_chat = "1"'
    )
    rig.configure(f"{SETTINGS}\n{chat}")
    partner(a2a.send, Draft("ada", "Book"), "m1")
    ada, posts = take(rig), []
    for to in ("sender", "person"):
        before = len(rig.system(lambda tx: tx.all(DELIVERY.select())))
        ada(questions.question, "City?", to=to)
        posts.append(len(rig.system(lambda tx: tx.all(DELIVERY.select()))) - before)
    assert posts == [0, 1]
    reason = rig.system(lambda tx: diagnosis.of_task(tx, lookup.task(tx, "t1")))
    assert reason.text == "it waits for p: City?"


def test_a_listing_agrees_with_each_tasks_own_status(rig, partner):
    count = itertools.count()
    steps = st.lists(
        st.sampled_from(["ask", "ask a person", "decide", "reply", "cancel"]), max_size=4
    )

    @settings(max_examples=15)
    @given(steps)
    def check(steps):
        id = str(partner(a2a.send, Draft("ada", "hi"), f"m{next(count)}").message.id)
        seen, ada, asked = partner(a2a.get, "ada", id), take(rig), []
        for step in ["start", *steps]:
            if step.startswith("ask"):
                to = "sender" if step == "ask" else "person"
                asked.append(ada(questions.question, f"{next(count)}?", to=to))
            elif step == "decide" and asked:
                rig.person(questions.decide, asked.pop().id, "Yes")
            elif step == "reply":
                ada(messages.reply, id, "Done")
            elif step == "cancel":
                partner(a2a.cancel, "ada", id)
            task = partner(a2a.get, "ada", id)
            assert task.updates[: len(seen.updates)] == seen.updates
            seen, (at, phase, *_) = task, task.updates[-1]
            assert partner(a2a.listing, "ada", 9, phase=phase, since=at).tasks == [task]
            if task.has_ended:
                break

    check()
