"""Retry, Approve and Remove do what they say, or refuse."""

import pytest

from bus.board import cards, questions, stage_actions, threads
from bus.errors import Refused
from bus.queue.outbox import Draft
from bus.work import control, messages
from tests.asking import Run
from tests.staged_board import Board


def test_a_retry_that_could_not_run_is_refused(rig):
    board = Board(rig)
    board.advance(task := board.card_in("Approved"))
    rig.person(stage_actions.edit, task, scope="- [ ] Another")
    with pytest.raises(Refused, match="until its scope is approved"):
        rig.person(control.retry, task)
    assert rig.show(task).messages[-1].status == "cancelled"


@pytest.mark.parametrize("auto", [(), ("backlog_to_refine", "scoped_to_approved")])
def test_an_empty_scope_is_not_approved(rig, auto):
    board = Board(rig, auto=auto)
    rig.person(cards.move, "scoped", task := board.add())
    assert board.place(task) == ("Scoped", "Approve")
    with pytest.raises(Refused, match="scope is empty"):
        board.advance(task)


def test_removing_a_card_stops_a_bot_that_waits_but_not_a_thread(rig):
    run = Run(rig.configure('[bots.coder]\nagent = "claude"'), "Deploy")
    run.agent(questions.question, "Where to?")
    run.end()
    rig.person(threads.thread, "started", "a", "Chat")
    assert rig.person(cards.remove, run.job.task).state == "cancelled"
    assert rig.person(questions.decisions) == []
    assert rig.person(cards.remove, "a").state == "running"


def test_removing_a_card_cancels_its_attempts_and_withdraws_a_lone_question(rig):
    rig.configure("[bots.ada]\n[bots.bob]")
    rig.person(messages.send_many, [Draft("ada", "Count"), Draft("bob", "Count")], together=True)
    rig.person(cards.remove, "t3")
    assert [rig.show(task).state for task in ("t1", "t2")] == ["cancelled"] * 2
    asked = rig.agent("ada")(questions.question, "Where to?")
    rig.person(cards.remove, asked.task)
    assert rig.person(questions.decision, asked.id).status == "cancelled"
