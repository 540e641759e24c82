"""Four times the work costs about four times as much, counted in steps of SQLite's machine."""

import random

import pytest

from bus.board import threads
from bus.queue.outbox import Draft
from bus.work import control, leases, messages

pytestmark = pytest.mark.sqlite_only


@pytest.fixture
def bob(rig):
    return rig.configure("[bots.bob]\n[bots.joiner]\n[bots.lead]").agent("bob")


def steps(rig, work):
    counted = []
    with rig.store.connection() as connection:  # the one that each call below takes in turn
        connection.set_progress_handler(lambda: counted.append(1), 1)
    work()
    connection.set_progress_handler(None, 0)
    return len(counted)


def assert_linear(rig, prepare):
    small, large = steps(rig, prepare(40)), steps(rig, prepare(160))
    assert 0 < large < 4.4 * small


@pytest.mark.parametrize(
    "order", [list, reversed, lambda all: random.Random(1).sample(all, len(all))]
)
def test_a_join_is_linear_in_whatever_order_its_tasks_finish(rig, bob, order):
    def prepare(size):
        parts = rig.person(messages.send_many, [Draft("bob", "part")] * size)
        join = rig.person(messages.send, "joiner", "sum", after=[part.task for part in parts])

        def work():
            for part in order(parts):
                assert not rig.agent("joiner")(leases.take, 1)[0]
                bob(messages.reply, part.id, "ok")
            assert rig.agent("joiner").block(leases.claim).id == join.id

        return work

    assert_linear(rig, prepare)


def test_a_join_waits_for_a_task_that_was_reopened_meanwhile(rig, bob):
    first, second = rig.person(messages.send_many, [Draft("bob", "part")] * 2)
    join = rig.person(messages.send, "joiner", "sum", after=[first.task, second.task])
    bob(messages.reply, first.id, "ok")
    again = rig.person(messages.send, "bob", "once more", task=first.task)
    bob(messages.reply, second.id, "ok")
    assert rig.agent("joiner").block(leases.claim) is None
    bob(messages.reply, again.id, "ok")
    assert rig.agent("joiner").block(leases.claim).id == join.id


def test_answering_a_line_of_follow_ups_is_linear(rig, bob):
    def prepare(size):
        task = rig.person(messages.send, "bob", "first").task
        rig.person(messages.send_many, [Draft("bob", "more", task=task)] * size)

        def work():
            while job := bob.block(leases.claim):
                bob(messages.reply, job.id, "ok")

        return work

    assert_linear(rig, prepare)


@pytest.mark.parametrize("awaited", [False, True])
def test_a_batch_of_follow_ups_that_come_after_other_tasks_is_linear(rig, bob, awaited):
    def prepare(size):
        line, *others = rig.person(messages.send_many, [Draft("bob", "part")] * (size + 1))
        if awaited:
            rig.person(messages.send, "joiner", "last", after=[line.task])
        drafts = [Draft("bob", "more", task=line.task, after=[other.task]) for other in others]
        return lambda: rig.person(messages.send_many, drafts)

    assert_linear(rig, prepare)


def test_sending_and_cancelling_subtasks_one_by_one_is_linear(rig, bob):
    def prepare(size):
        lead = rig.agent("lead")
        job = rig.person(messages.send, "lead", "split it")
        lead.block(leases.claim)

        def work():
            for part in [lead(messages.send, "bob", "part") for _ in range(size)]:
                lead(control.cancel, part.id)
            lead(messages.reply, job.id, "ok")

        return work

    assert_linear(rig, prepare)


def test_a_chain_of_threads_reported_children_first_takes_a_few_statements_each(rig, bob):
    def statements(size):
        seen = []
        with rig.store.connection() as connection:
            connection.set_trace_callback(seen.append)
        for depth in range(size, 0, -1):
            rig.person(threads.thread, "created", f"{size}-{depth}", parent=f"{size}-{depth - 1}")
        return len(seen)

    assert statements(160) < 4.4 * statements(40)
