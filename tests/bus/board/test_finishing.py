"""Unmerged work is always in sight, and no card reaches Done by itself over it."""

from dataclasses import asdict
from random import Random

import pytest

from bus.admin import agent_views
from bus.admin.status import status
from bus.base import status_text
from bus.base.states import MergeState
from bus.board import cards, finishing, listing
from bus.errors import Forbidden, HasUnmergedWork, Refused
from bus.work import merging, messages
from tests.branches import commit, end_merge
from tests.team import Team


@pytest.fixture
def team(rig):
    return Team(rig)


def worked(team, **work):
    """A request whose bot has committed something, and answered."""
    task = team.ask("coder").task
    turn = team.start("coder")
    commit(team.rig, task, **work)
    turn.end()
    return task


def delegated(team, count=2, *, own_branch=False):
    """t1 has answered, and each of its subtasks has unmerged work."""
    team.ask("lead")
    lead = team.start("lead")
    if own_branch:
        commit(team.rig, "t1", files=0)
    children = [lead.send("coder").task for _ in range(count)]
    lead.end()
    for task, turn in zip(children, team.start_all("coder"), strict=True):
        commit(team.rig, task, onto="t1" if own_branch else None)
        turn.end()
    team.start("lead").end()
    return children


def states(rig, *tasks):
    return [rig.show(task).changes.state for task in tasks]


def test_a_worktree_task_needs_review_only_if_it_changed_something(rig, team):
    assert rig.show(worked(team)).column == "Needs review"
    assert rig.show(worked(team, files=0)).column == "Done"


def test_a_lead_waits_for_the_last_of_its_unmerged_subtasks(rig, team):
    merged, discarded, kept = delegated(team, 3)
    lead = rig.show("t1")
    assert (lead.column, lead.unmerged_children) == ("Needs review", 3)
    assert lead.unmerged[0].summary == "has 2 files (+10 -3) unmerged on bus/t2"
    [glimpse] = [card for one in rig.person(agent_views.own_board).columns for card in one.tasks]
    assert sorted(glimpse.unmerged_children) == [merged, discarded, kept]

    rig.person(merging.merge, [merged])
    assert rig.show("t1").unmerged[0].summary.endswith("and is in line to merge into main")
    end_merge(rig)
    rig.person(merging.keep, kept)
    assert rig.show("t1").column == "Needs review"
    rig.person(merging.discard, discarded)
    assert rig.show("t1").column == "Done"


def test_every_card_above_unmerged_work_waits_for_it(rig, team):
    team.ask("lead")
    lead = team.start("lead")
    lead.send("coder")
    lead.end()
    middle = team.start("coder")
    leaf = middle.send("puller")
    middle.end()
    commit(rig, leaf.task)
    rig.agent("puller")(messages.reply, leaf.id, "Done")
    team.start("coder").end()
    team.start("lead").end()
    rig.person(cards.remove, leaf.task)
    assert [rig.show(task).column for task in ("t1", "t2")] == ["Needs review"] * 2
    rig.person(merging.merge, [leaf.task])
    end_merge(rig)
    assert [rig.show(task).column for task in ("t1", "t2")] == ["Done"] * 2


def test_a_lead_waits_for_a_subtask_that_was_denied_something(rig, team):
    team.ask("lead")
    lead = team.start("lead")
    child = lead.send("coder").task
    lead.end()
    team.start("coder").end(review=True)
    team.start("lead").end()
    assert rig.show("t1").column == "Needs review"
    rig.person(cards.move, "done", child)
    assert rig.show("t1").column == "Done"


def test_a_card_that_a_person_put_back_stays_when_its_subtask_is_merged(rig, team):
    [child] = delegated(team, 1)
    rig.person(cards.move, "todo", "t1")
    rig.person(merging.merge, [child])
    end_merge(rig)
    assert rig.show("t1").column == "Backlog"


def test_a_script_s_move_keeps_the_work_and_says_so(rig, team):
    queued, left = delegated(team)
    rig.person(merging.merge, [queued])
    with pytest.raises(HasUnmergedWork, match="t3 has 2 files"):
        rig.person(cards.move, "done", "t1", ask=True)
    card = rig.person(cards.move, "done", "t1")
    assert (card.column, states(rig, queued, left)) == ("Done", ["unmerged", "kept"])
    assert "That work is kept, and `bus merge t3` merges it." in card.notice
    assert rig.show(queued).merge.state == "queued"
    assert rig.person(status).kept == [left]


def test_work_under_a_card_that_is_done_old_or_removed_stays_in_sight(rig, team):
    old, removed = worked(team, files=0), worked(team)
    commit(rig, old, "b")
    assert "t2 has 2 files" in rig.person(cards.remove, removed).notice
    rig.skip_ahead(400 * 86400)
    board = rig.person(listing.board)
    assert not any(column.tasks for column in board.columns)
    assert [work.task for work in board.unmerged] == [removed, old]
    assert len(rig.person(agent_views.own_board).unmerged) == 2
    text = status_text.render(asdict(rig.person(status)))
    assert "t1 has 2 files (+10 -3) unmerged on bus/t1  → bus diff t1" in text


def test_merging_a_card_takes_its_subtasks_and_then_its_own_branch(rig, team):
    delegated(team, own_branch=True)
    commit(rig, "t1", "b")
    asked = rig.person(finishing.unmerged_work, "t1")
    assert rig.person(finishing.finish, "t1", "merge", asked.stamp).column == "Needs review"
    assert [end_merge(rig) for _ in range(3)] == ["t2", "t3", "t1"]
    assert rig.show("t1").column == "Done"


def test_a_lead_with_a_branch_needs_review_once_a_subtask_is_merged_into_it(rig, team):
    rig.person(merging.merge, delegated(team, 1, own_branch=True))
    end_merge(rig)
    assert (rig.show("t1").column, states(rig, "t1")) == ("Needs review", ["unmerged"])


@pytest.mark.parametrize("choice", ["merge", "keep", "discard"])
def test_a_stale_choice_does_nothing(rig, team, choice):
    first, second = delegated(team)
    family, own = (
        rig.person(finishing.unmerged_work, "t1").stamp,
        rig.show(second).unmerged[0].stamp,
    )
    commit(rig, second, "b")
    for task, stamp in (("t1", family), (second, own)):
        with pytest.raises(Refused, match="has changed since"):
            rig.person(finishing.finish, task, choice, stamp)
    assert states(rig, first, second) == ["unmerged"] * 2
    with pytest.raises(Forbidden):
        rig.agent("lead")(finishing.finish, "t1", choice)


def test_a_choice_about_a_card_s_own_work_leaves_its_subtasks_alone(rig, team):
    [child] = delegated(team, 1)
    commit(rig, "t1")
    card = rig.person(finishing.finish, "t1", "discard", rig.show("t1").unmerged[0].stamp)
    assert (card.column, states(rig, "t1", child)) == ("Needs review", ["discarded", "unmerged"])


@pytest.mark.parametrize("seed", range(5))
def test_a_lead_is_done_exactly_when_no_subtask_is_unmerged(rig, team, seed):
    random, left = Random(seed), delegated(team, 4)
    while left:
        assert rig.show("t1").column == "Needs review"
        assert {work.task for work in rig.person(status).unmerged} == {*left}
        task = random.choice(left)
        match step := random.choice(["merge", "fail", "keep", "move", "remove"]):
            case "merge" | "fail":
                rig.person(finishing.finish, task, "merge")
                end_merge(rig, MergeState.MERGED if step == "merge" else MergeState.NEEDS_PERSON)
            case "keep":
                rig.person(finishing.finish, task, "keep")
            case "move":
                rig.person(cards.move, "done", task)
            case "remove":
                rig.person(cards.remove, task)
        if step not in ("fail", "remove"):
            left.remove(task)
    assert rig.show("t1").column == "Done"
