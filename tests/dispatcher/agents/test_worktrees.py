"""The real Codex in worktrees, with its sandbox on."""

import pytest

from tests.dispatcher.agents.test_codex import patch
from tests.dispatcher.agents.test_workers import answer, send
from tests.fakes.model import in_turn
from tests.fakes.model_apis import Call
from tests.staged_board import git
from tests.workshop import commit, hook


def shell(line):
    return Call("exec_command", {"cmd": line})


def test_sandboxed_codex_has_its_work_committed_and_resolves_a_conflict(hire, rig, model):
    project = hire("codex", worktree=True, attempts=1, concurrency=2)
    git(project, "init", "-b", "main")
    commit(project, "colour", "grey\n")
    # It refuses the lead's half-done work until the reviewer has seen it.
    hook(project / ".git/hooks", "pre-commit", f"test -e {rig.home.path}/worktrees/t2/review")

    lead = in_turn(
        shell("echo red > colour; git commit -qam Mine"),
        Call("send", {"to": "coder", "body": "Review the colour"}),
        "Asked",
    )
    review = in_turn(shell("cat colour | tee review"), "Reviewed")
    model.script = lambda request: (
        "Red it is"
        if "Reviewed" in request.prompt
        else lead
        if "Paint it" in request.prompt and "message 2 (task t2), from" not in request.prompt
        else review
    )
    sent = send(rig, "Paint it")
    assert answer(rig, sent) == "Red it is"
    assert "The bus commits what you leave there" in model.requests[0].prompt
    assert "Read-only file system" in model.requests[1].results[0]
    child = rig.show("t2").messages[0].changes
    assert (
        f"{child.branch}: 1 file, +1 -0, not merged into {child.base}" in model.requests[-1].prompt
    )
    assert git(project, "show", f"{child.branch}:review") == "red"

    root, theirs = rig.show(sent.task).worktree, commit(project, "colour", "blue\n")
    with pytest.raises(Exception, match="merge"):
        git(root, "merge", "main")
    resolve = patch("*** Delete File: colour"), patch("*** Add File: colour", "+purple")
    model.script = in_turn(*resolve, "Resolved")
    assert answer(rig, send(rig, "Resolve it", task=sent.task)) == "Resolved"
    assert git(root, "rev-parse", "HEAD^2") == theirs
    assert git(root, "show", "HEAD:colour") == "purple"
