"""Permissions with the real Claude Code and the real daemon."""

from bus.board import questions
from tests.dispatcher.agents.test_live import answer, send
from tests.fakes.model import calls
from tests.fakes.model_apis import Call
from tests.staged_board import GATES, REFINEMENT, Board, git


def decide(rig, choice):
    (asked,) = rig.until(lambda: rig.person(questions.decisions))
    return rig.person(questions.decide, asked.id, choice)


def test_always_allows_that_command_from_now_on_and_no_other(hire, rig, model):
    project = hire("claude")
    (project / "old.log").touch()

    def run(command):
        model.script = calls("Bash", {"command": command}, lambda _: "Ran")
        return send(rig, "Run it")

    first = run("rm -f *.log")
    assert decide(rig, "always").rules == [r"Bash(rm -f \*.log)"]
    assert answer(rig, first) == "Ran"
    (project / "new.log").touch()
    assert answer(rig, run("rm -f *.log")) == "Ran"
    assert not list(project.glob("*.log"))

    (project / "keep").touch()
    wider = run("rm -f keep a.log")
    decide(rig, "deny")
    assert "[coder was denied Bash: rm -f keep a.log. To allow it" in answer(rig, wider)
    assert rig.show(wider.task).column == "Needs review"
    assert (project / "keep").exists()


def test_a_worktree_is_edited_unasked_and_an_unanswered_command_is_denied(hire, rig, model):
    project = hire("claude", worktree=True, permission_wait=1)
    git(project, "init")
    git(project, "commit", "--allow-empty", "-m", "Begin")
    made = rig.home.path / "worktrees/t1/made"
    model.script = calls("Write", {"file_path": str(made), "content": "Hi"}, lambda _: "Made")
    message = send(rig, "Make a file")
    assert answer(rig, message) == "Made"
    assert (made.read_text(), rig.show(message.task).decisions) == ("Hi", [])

    model.script = calls("Bash", {"command": "rm made"}, lambda _: "I could not")
    assert "denied Bash: rm made" in answer(rig, send(rig, "Remove it", task=message.task))
    assert "Nobody allowed that within 1s" in model.requests[-1].text
    assert made.exists()


def test_a_pass_from_a_run_that_was_denied_the_tests_waits_for_a_person(hire, rig, model):
    hire("claude")
    board = Board(rig, auto=GATES, bot='agent = "claude"')
    rig.run("reload")
    passing = Call("Bash", {"command": "make test"}), Call("mcp__bus__verdict", {"result": "pass"})
    replies = iter([REFINEMENT, "Developed", *passing, "It looks fine"])
    model.script = lambda _: next(replies)
    id = board.add()
    decide(rig, "deny")
    gate = rig.until(lambda: rig.show(id).gate)
    assert "The verdict is pass" in gate.text
    assert "denied Bash: make test" in gate.text
