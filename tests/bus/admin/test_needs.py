"""One list has everything that needs a person, until a person has dealt with it."""

from dataclasses import asdict
from random import Random

import pytest

from bus.admin import needs
from bus.admin.status import status
from bus.base import status_text
from bus.base.states import MergeState, Outcome
from bus.board import cards, finishing, questions, threads
from bus.core import deliveries
from bus.errors import Refused
from bus.work import control, leases, messages
from tests.branches import commit, end_merge
from tests.staged_board import Board
from tests.team import Team


@pytest.fixture
def team(rig):
    return Team(rig)


def listed(rig, **arguments):
    return [(one.kind, one.task) for one in rig.person(needs.needs_you, **arguments).items]


def fail(team, why="It broke"):
    task = team.ask("coder").task
    team.start("coder").end(why, Outcome.UNUSABLE)
    return task


def webhook(rig, **failure):
    id = rig.system(deliveries.enqueue, channel="webhook", lane="ada/1", kind="answered")
    rig.system(deliveries.mark_failed, id, "example.test answered 503", **failure)
    return id


def test_every_kind_is_listed_oldest_first_and_in_status(rig, team):
    failed = fail(team)
    webhook(rig, final=True)
    session = rig.person(threads.thread, "waiting", "s", "Tidy", message="Run rm?", source="codex")
    asked = rig.agent("lead")(questions.question, "Which?").task
    work = team.ask("coder").task
    turn = team.start("coder")
    commit(rig, work)
    assert ("merge", work) not in listed(rig)
    turn.end()
    plan = rig.agent("lead")(questions.review, "# Plan").task
    assert listed(rig) == [
        ("failure", failed),
        ("dead letter", None),
        ("prompt", session.id),
        ("question", asked),
        ("merge", work),
        ("review", plan),
    ]
    report = rig.person(status)
    assert report.needs_you == rig.person(needs.needs_you)
    text = status_text.render(asdict(report))
    assert "t1 failure: It broke  → bus retry t1" in text
    assert "dead letter: ada's webhook delivery: example.test answered 503" in text
    assert "t2 prompt: Tidy · Run rm?" in text
    assert "In all: 1 failure, 1 dead letter, 1 prompt, 1 question, 1 diff, 1 plan" in text
    known = [one.id for one in report.needs_you.items[:3]]
    assert listed(rig, known=known, kinds=["failure", "merge"]) == [("merge", work)]


@pytest.mark.parametrize(
    "deal",
    [
        lambda rig, child: rig.person(needs.dismiss_need, child),
        lambda rig, child: rig.person(needs.dismiss_need),
        lambda rig, child: rig.person(control.retry, child),
        lambda rig, child: rig.person(cards.remove, "t1"),
        lambda rig, child: rig.person(cards.move, "done", child),
    ],
)
def test_a_failed_subtask_is_listed_until_a_person_deals_with_it(rig, team, deal):
    team.ask("lead")
    lead = team.start("lead")
    child = lead.send("coder").task
    lead.end()
    team.start("coder").end("It broke", Outcome.UNUSABLE)
    team.start("lead").end()
    assert listed(rig) == [("failure", child)]
    deal(rig, child)
    assert listed(rig) == []


def test_a_failure_is_dismissed_from_the_terminal(rig, team):
    assert "Dismissed 1." in rig.run("dismiss", fail(team)).stderr
    assert listed(rig) == []


def test_a_task_that_fails_again_is_a_new_item(rig, team):
    task = fail(team)
    [first] = rig.person(needs.needs_you).items
    rig.person(needs.dismiss_need, task)
    with pytest.raises(Refused, match="no failure or prompt"):
        rig.person(needs.dismiss_need, task)
    rig.skip_ahead(1)
    rig.person(control.retry, task)
    team.start("coder").end("Again", Outcome.UNUSABLE)
    [second] = rig.person(needs.needs_you).items
    assert (second.text, second.id != first.id) == ("Again", True)


def test_a_thread_is_listed_just_while_it_waits_or_has_failed(rig):
    random, kinds = Random(1), {"waiting": "prompt", "failed": "failure"}
    rig.configure("[bots.ada]")
    for event in random.choices(["started", "waiting", "idle", "failed"], k=40):
        rig.person(threads.thread, event, "s")
        assert listed(rig) == ([(kinds[event], "t1")] if event in kinds else [])
    rig.person(threads.thread, "waiting", "s")
    rig.person(messages.send, "ada", "A message does not answer its prompt", task="t1")
    assert listed(rig) == [("prompt", "t1")]


def test_work_is_listed_only_while_it_is_a_persons_to_merge(rig, team):
    team.ask("lead")
    lead = team.start("lead")
    child = lead.send("coder").task
    lead.end()
    turn = team.start("coder")
    commit(rig, child)
    turn.end()
    assert listed(rig) == []  # its lead may yet merge it
    team.start("lead").end()
    assert listed(rig) == [("merge", child)]
    rig.person(finishing.finish, child, "merge")
    assert listed(rig) == []
    end_merge(rig, MergeState.NEEDS_PERSON, "failed verify")
    assert "failed verify" in rig.person(needs.needs_you).items[0].text


def test_a_gate_stands_for_its_cards_failure_and_work(rig):
    board = Board(rig)
    task = board.card_in("Approved")
    board.advance(task)
    commit(rig, task)
    board.coder(leases.fail, board.claim().run, "It broke")
    assert listed(rig) == [("gate", task)]


def test_a_flood_of_failures_hides_nothing_else(rig, team, monkeypatch):
    monkeypatch.setattr(needs, "MOST_COUNTED", 2)
    for _ in range(3):
        fail(team)
    rig.person(threads.thread, "waiting", "s")
    found = rig.person(needs.needs_you)
    assert (found.kinds, found.count_is_exact) == ({"failure": 2, "prompt": 1}, False)


def test_a_failing_delivery_shows_until_it_is_delivered(rig):
    id = webhook(rig.configure())
    report = rig.person(status)
    assert not report.healthy
    assert "ada's webhook delivery: example.test answered 503" in status_text.render(asdict(report))
    rig.system(deliveries.mark_delivered, id)
    assert rig.person(status).healthy


def test_a_replay_says_how_it_went(rig):
    ids = [webhook(rig.configure(), final=True) for _ in range(3)]
    rig.person(deliveries.replay)
    rig.system(deliveries.mark_delivered, ids[0])
    rig.system(deliveries.mark_failed, ids[1], "refused")
    result = rig.person.block(deliveries.await_replay, ids, 0)
    assert result.summary == "1 delivered, 1 failed again, 1 not tried yet: refused"


def test_a_bots_error_shows_from_its_first_attempt_until_it_answers(rig):
    team = Team(rig, '[bots.coder]\ncommand = "true"\nattempts = 2')

    def error():
        return rig.person(status, "coder").bots[0].last_error

    first = team.ask("coder")
    team.start("coder").end("No disk", Outcome.FAILED)
    assert (team.now(first).status, error()) == ("pending", "No disk")
    rig.person(control.cancel, first.id)
    fail(team)
    team.ask("coder")
    assert error() == "It broke"
    team.start("coder").end()
    assert error() is None
