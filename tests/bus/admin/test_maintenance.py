import pytest
from sqlalchemy import func, select

from bus.admin import maintenance, status
from bus.base.states import Outcome
from bus.board import cards, questions
from bus.core import deliveries
from bus.errors import NotFound, Refused
from bus.queue.outbox import Draft
from bus.queue.runs import Result
from bus.store.models import EVENT, OUTBOX, RUN, TASK
from bus.work import control, dispatch, leases, messages

DAY = 86400
SETTINGS = """
    [bots.bob]
    lease = "100d"
    [bots.carol]
    [bots.hooked]
    webhook = "http://127.0.0.1:9/"
    [bots.echo]
    command = "cat"
"""


@pytest.fixture
def bob(rig):
    return rig.configure(SETTINGS).agent("bob")


def clean_after(rig, days):
    rig.skip_ahead(days * DAY)
    return rig.person.block(maintenance.clean)


def answered(rig, sender=None):
    sent = (sender or rig.person)(messages.send, "bob", "hello")
    return rig.agent("bob")(messages.reply, sent.id, "hi")


def test_a_finished_request_goes_whole_after_two_weeks_and_its_id_is_not_reused(rig, bob):
    rig.person(messages.send_many, [Draft("bob", "hello")] * 250)
    claims, _ = bob(leases.take, 250)
    bob(leases.exchange, [(claim.run, Result(Outcome.ANSWERED, "hi")) for claim in claims], 0)
    assert clean_after(rig, 13).deleted == 0
    assert clean_after(rig, 2).deleted == 250
    for table in (TASK, OUTBOX, RUN, EVENT):
        assert rig.system(lambda tx, table=table: tx.value(select(func.count(table.c.id)))) == 0
    assert rig.person(status.status).messages["done"] == 0
    assert answered(rig).id == 251


def test_a_card_that_a_person_made_is_never_deleted(rig, bob):
    card = rig.person(cards.add, "Mine", bot="bob")
    bob(messages.reply, card.id, "done")
    rig.person(cards.move, "done", card.id)
    clean_after(rig, 400)
    assert rig.show(card.id).messages[0].response == "done"


def test_a_request_is_kept_while_its_delivery_is_owed_or_dead(rig, bob):
    answered(rig, rig.agent("hooked"))
    assert clean_after(rig, 15).deleted == 0
    assert [one.status for one in rig.person(deliveries.deliveries)] == ["dead"]
    rig.person(deliveries.replay, drop=True)
    assert clean_after(rig, 0).deleted == 1


def test_a_request_is_kept_while_another_task_needs_its_answer(rig, bob):
    first = answered(rig)
    rig.person(messages.send, "carol", "later", after=[first.task], at="30d")
    assert clean_after(rig, 15).deleted == 0


def test_a_parent_outlasts_its_children(rig, bob):
    parent = rig.person(messages.send, "bob", "hello")
    bob.block(leases.claim)
    child = bob(messages.send, "carol", "later", at="20d")
    bob(messages.reply, parent.id, "hi")
    assert clean_after(rig, 15).deleted == 0
    rig.person(control.cancel, child.id)
    assert clean_after(rig, 15).deleted == 2
    with pytest.raises(NotFound):
        rig.show(parent.task)


def test_what_is_pending_for_a_week_is_abandoned_and_its_sender_told(rig, bob):
    sent = rig.agent("hooked")(messages.send, "carol", "hello")
    assert clean_after(rig, 6).abandoned == 0
    assert clean_after(rig, 2).abandoned == 1
    message = rig.show(sent.id).messages[0]
    assert message.error == "Abandoned after 7d unanswered: carol has not read its inbox"
    assert [one.kind for one in rig.person(deliveries.deliveries)] == ["abandoned"]


def test_a_bot_that_is_rate_limited_for_ever_has_its_message_abandoned(rig, bob):
    sent = rig.person(messages.send, "echo", "hello")
    for _ in range(8):
        (job,) = rig.system(dispatch.cycle, {}, [], ["echo"]).new
        rig.system(dispatch.cycle, {job.token: Result(Outcome.RATE_LIMITED, "slow down")}, [], [])
        rig.skip_ahead(DAY)
    assert {run.attempt for run in rig.show(sent.id).runs} == {1}
    assert clean_after(rig, 0).abandoned == 1


def test_nothing_is_abandoned_that_runs_is_not_due_or_waits_for_a_person(rig, bob):
    running = rig.person(messages.send, "bob", "running")
    bob.block(leases.claim)
    bob(questions.question, "Which?")
    rig.person(messages.send, "bob", "behind it", task=running.task)
    rig.person(messages.send, "carol", "after it", after=[running.task])
    rig.person(messages.send, "carol", "not due", at="30d")
    rig.person(control.pause, "echo")
    rig.person(messages.send, "echo", "paused")
    assert clean_after(rig, 20).abandoned == 0
    rig.person(control.resume, "echo")
    bob(messages.reply, running.id, "at last")
    assert clean_after(rig, 1).abandoned == 0


def test_old_logs_go_but_not_a_live_runs(rig, bob):
    rig.person(messages.send, "echo", "hello")
    (job,) = rig.system(dispatch.cycle, {}, [], ["echo"]).new
    (folder := rig.home.run_folder(job.token)).mkdir(parents=True)
    (folder / "link").symlink_to(rig.home.config)
    assert clean_after(rig, 8).logs == 0
    rig.system(dispatch.cycle, {job.token: Result(Outcome.ANSWERED, "hi")}, [], [])
    assert clean_after(rig, 0).logs == 1
    assert (folder.exists(), rig.home.config.exists()) == (False, True)


def test_the_scheduled_run_happens_once_an_interval(rig, bob):
    answered(rig)
    rig.skip_ahead(14 * DAY - 600)
    rig.system.block(maintenance.clean, if_due=True)
    rig.skip_ahead(1200)
    assert rig.system.block(maintenance.clean, if_due=True).deleted == 0
    rig.skip_ahead(3600)
    assert rig.system.block(maintenance.clean, if_due=True).deleted == 1


def test_what_can_be_retried_keeps_the_answers_that_it_comes_after(rig, bob):
    first, carol = answered(rig), rig.agent("carol")
    second = rig.person(messages.send, "carol", "sum up", after=[first.task], at="10d")
    rig.skip_ahead(10 * DAY)
    carol(leases.fail, carol.block(leases.claim).run, "oops", retry=False)
    assert clean_after(rig, 5).deleted == 0
    rig.person(control.retry, second.id)
    job = carol.block(leases.claim)
    assert job.body.endswith("\nhi")
    carol(messages.reply, job.id, "done")
    assert clean_after(rig, 15).deleted == 2


def test_an_answered_message_is_not_repeated_without_an_answer_that_it_came_after(rig, bob):
    first = answered(rig)
    rig.skip_ahead(10 * DAY)
    last = rig.person(messages.send, "bob", "sum up", after=[first.task, answered(rig).task])
    bob(messages.reply, last.id, "done")
    assert clean_after(rig, 5).deleted == 1
    with pytest.raises(Refused, match="since been deleted"):
        rig.person(control.retry, last.id, force=True)


def test_a_subtask_is_kept_while_the_message_that_caused_it_can_run_again(rig, bob):
    rig.person(messages.send, "bob", "lead")
    job = bob.block(leases.claim)
    part = bob(messages.send, "carol", "part", key="once")
    rig.agent("carol")(messages.reply, part.id, "ok")
    rig.skip_ahead(10 * DAY)
    bob(leases.fail, job.run, "oops", retry=False)
    assert clean_after(rig, 5).deleted == 0
    assert clean_after(rig, 10).deleted == 2


def test_a_task_dated_in_the_future_holds_up_no_other(rig, bob):
    card = rig.person(cards.add, "From a file")
    rig.system(lambda tx: tx.update(TASK, int(card.id[1:]), created_at=tx.now + 45 * 365 * DAY))
    for _ in range(maintenance.BATCH + 1):
        answered(rig)
    assert clean_after(rig, 15).deleted == maintenance.BATCH + 1


def test_a_line_that_moves_is_not_neglected_but_what_is_passed_over_is(rig, bob):
    line = rig.person(messages.send_many, [Draft("bob", "hello")] * 4)
    for message in line[:2]:
        assert clean_after(rig, 6).abandoned == 0
        bob(messages.reply, message.id, "hi")
    assert clean_after(rig, 6).abandoned == 0
    answered(rig)
    assert clean_after(rig, 2).abandoned == 2


def test_deliveries_in_a_line_that_moves_are_not_given_up(rig, bob):
    for _ in range(2):
        answered(rig, rig.agent("hooked"))
    rig.skip_ahead(6 * DAY)
    rig.system(deliveries.mark_delivered, 1)
    clean_after(rig, 6)
    assert [one.status for one in rig.person(deliveries.deliveries)] == ["pending"]
    clean_after(rig, 2)
    assert [one.status for one in rig.person(deliveries.deliveries)] == ["dead"]
