import pytest

from bus.errors import Forbidden, Invalid, Refused
from bus.work import messages, worktrees
from tests.team import Team


@pytest.mark.parametrize("base", ["--orphan", "two words", "a\nb", "x" * 300])
def test_a_base_must_look_like_a_ref(rig, base):
    with pytest.raises(Invalid, match="cannot be the name"):
        Team(rig).ask("coder", base=base)


def test_a_base_is_refused_where_it_would_be_ignored(rig):
    team = Team(rig)
    for bot in ("script", "puller"):
        with pytest.raises(Refused, match="works in no worktree"):
            team.ask(bot, base="main")
    with pytest.raises(Forbidden, match="token"):
        rig.agent("puller", confined=True)(messages.send, "coder", "Hi", base="main")
    task = team.ask("coder", base="main").task
    rig.system(worktrees.record, task, "folder", "app", "bus/t1", "main", "abc")
    with pytest.raises(Refused, match="keeps its base"):
        team.ask("coder", task=task, base="other")


def test_a_message_gives_its_tasks_changes_as_they_are_now(rig):
    team = Team(rig)
    sent, turn = team.ask("coder"), team.start("coder")
    rig.system(worktrees.record, sent.task, "folder", "app", "bus/t1", "main", "abc")
    turn.end()
    assert team.now(sent).changes.state == "empty"
    rig.system(worktrees.record_changes, sent.task, {"head": "def", "files": 2, "added": 2**40})
    changes = team.now(sent).changes
    assert (changes.branch, changes.base, changes.state) == ("bus/t1", "main", "unmerged")
    assert (changes.files, changes.added, changes.removed) == (2, 2**40, 0)


def test_an_agent_is_told_of_its_branch_and_of_work_that_was_left_out(rig):
    team = Team(rig)
    task = team.ask("coder").task
    rig.system(worktrees.record, task, "folder", "app", "bus/t1", "main", "abc")
    rig.system(worktrees.record_start, task, "main", "def", "bus/t9 conflicts in a.")
    prompt = team.start("coder").prompt
    assert "on the branch bus/t1, which builds on main" in prompt
    assert "bus/t9 conflicts in a." in prompt
