"""Stages and `verify`, with real workers in a real repository."""

import pytest

from bus.core import feed
from bus.work import messages
from tests.staged_board import GATES, REFINEMENT, Board, git, repository


@pytest.fixture
def app(rig):
    return repository(rig.folder / "app")


def worker(rig, refine="", develop="", validate=""):
    """A bot's `command`, with some shell for each stage. Its prompts are kept in the rig's folder."""
    script = rig.folder / "worker.sh"
    script.write_text(f"""
        cat > "{rig.folder}/$BUS_STAGE-$BUS_ATTEMPT.prompt"
        case $BUS_STAGE in
            refine) echo '\n{REFINEMENT}'; {refine} ;;
            develop) {develop} ;;
            validate) {validate} ;;
        esac
    """)
    return f'command = ["sh", "{script}"]\n'


def at_gate(rig, id):
    return rig.until(lambda: (card := rig.show(id)).gate and card)


def test_a_card_goes_from_backlog_to_done_in_its_own_worktree(rig, app):
    bot = worker(
        rig,
        develop="echo hello > hello.txt; bus advance $BUS_TASK 2>&1; bus propose 'Say goodbye'",
        validate="grep -q hello hello.txt && bus verdict pass",
    )
    board = Board(rig, "worktree = true", bot=bot)
    rig.serve()
    id = rig.json("add", "Greet", "--board", "app")["id"]
    rig.run("advance", id)
    gate = at_gate(rig, id).gate

    rig.kill_daemon()
    rig.serve()
    rig.run("reload")
    other = board.add("Another card, whose run shows that the dispatcher has gone round")
    board.advance(other)
    at_gate(rig, other)
    card = rig.show(id)
    assert (card.column, card.gate, len(card.runs)) == ("Scoped", gate, 1)

    (app / "newer.txt").touch()
    git(app, "add", "newer.txt")
    git(app, "commit", "-m", "Go on meanwhile")
    rig.run("advance", id)
    rig.run("advance", id)
    card = at_gate(rig, id)
    assert card.column == "Validation"
    assert "Only a person may advance" in card.messages[-1].response
    assert ("refused", "coder") in {(e.kind, e.actor) for e in rig.person(feed.page, 0).events}
    assert (rig.show("t3").title, rig.show("t3").column) == ("Say goodbye", "Backlog")

    rig.run("advance", id)
    assert at_gate(rig, id).gate.choices[0] == "Merge"
    assert git(card.worktree, "branch", "--show-current") == card.branch
    assert git(card.worktree, "ls-files").split() == ["README.md", "hello.txt", "newer.txt"]
    assert not (app / "hello.txt").exists()

    rig.run("advance", id)
    rig.until(lambda: rig.show(id).column == "Done")
    assert (app / "hello.txt").read_text() == "hello\n"


@pytest.mark.parametrize("change", ["echo more >> README.md", "touch stray; exit 1"])
def test_a_refine_run_that_changes_the_repository_fails(rig, app, change):
    board = Board(rig, bot=worker(rig, refine=change))
    board.advance(id := board.add())
    rig.serve()
    card = at_gate(rig, id)
    assert (card.column, card.state, card.scope, len(card.runs)) == ("Refine", "failed", "", 1)
    assert "The repository changed" in card.gate.text


def test_success_counts_only_once_verify_passes_and_its_output_goes_into_the_retry(rig, app):
    check = 'stages.develop.verify = ["sh", "-c", "test -f fixed || { echo 3 tests fail; false; }"]'
    board = Board(rig, check, auto=GATES[:3], bot=worker(rig, develop="echo Done") + "attempts = 2")
    id = board.add()
    rig.serve()
    card = at_gate(rig, id)
    assert (card.column, card.state) == ("In progress", "failed")
    assert [run.outcome for run in card.runs[1:]] == ["unverified"] * 2
    assert "3 tests fail" not in (rig.folder / "develop-1.prompt").read_text()
    assert "3 tests fail" in (rig.folder / "develop-2.prompt").read_text()

    (app / "fixed").touch()
    board.advance(id)
    assert at_gate(rig, id).column == "Validation"
    assert "3 tests fail" in (rig.folder / "develop-1.prompt").read_text()


def test_a_fail_verdict_returns_the_card_though_verify_fails_too(rig, app):
    bot = worker(rig, validate="bus verdict FAIL 'No greeting'")
    board = Board(rig, 'stages.validate.verify = "false"\nmax_returns = 1', auto=GATES, bot=bot)
    id = board.add()
    rig.serve()
    assert at_gate(rig, id).gate.text == "Validation failed: No greeting\nGo on developing?"
    assert "No greeting" in (rig.folder / "develop-1.prompt").read_text()


def test_any_bot_can_have_verify_and_a_stage_has_its_own_timeout(rig, app):
    plain = """
        [bots.plain]
        command = "tee answer"
        retry_delay = 0
        verify = ["sh", "-c", "grep -q please answer || { echo say please; false; }"]
    """
    bot = worker(rig, refine="sleep 600") + "attempts = 1"
    board = Board(rig, f"stages.refine.timeout = 0.2\n{plain}", bot=bot)
    board.advance(id := board.add())
    sent = rig.person(messages.send, "plain", "Hello")
    rig.serve()
    assert at_gate(rig, id).runs[0].outcome == "timeout"
    answer = rig.until(lambda: rig.show(sent.task).messages[0].response)
    assert answer.startswith("Hello\n\n[The last attempt was not accepted]")
