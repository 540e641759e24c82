import os
import pty

import pytest

from bus.board import threads
from bus.work import messages
from tests.branches import commit
from tests.rig import PATIENCE
from tests.team import Team


@pytest.fixture
def lead(rig):
    """t1 has answered, and its subtask t2 has unmerged work."""
    team = Team(rig)
    team.ask("lead")
    turn = team.start("lead")
    turn.send("coder")
    turn.end()
    commit(rig, "t2")
    team.start("coder").end()
    team.start("lead").end()


def test_the_board_shows_the_work_and_a_script_keeps_it(rig, lead):
    board = rig.run("board").stdout
    assert "1 unmerged" in board
    assert "bus/t2: 2 files, +10 -3, not merged into main" in board
    shown = rig.run("show", "t1").stdout
    assert "t2 has 2 files (+10 -3) unmerged on bus/t2" in shown
    assert "\nanswered · " in shown
    assert "t2 (answered)" in shown
    moved = rig.run("move", "done", "t1")
    assert moved.stdout == "t1 is in Done.\n"
    assert "That work is kept, and `bus merge t2` merges it." in moved.stderr
    assert "\ndone · " in rig.run("show", "t1").stdout


def test_an_archived_threads_card_still_shows_the_unmerged_work_under_it(rig):
    team = Team(rig)
    rig.person(threads.thread, "started", "chat")
    rig.agent("lead", thread="chat")(messages.send, "coder", "Build it")
    commit(rig, "t2")
    team.start("coder").end()
    assert rig.person(threads.thread, "archived", "chat").column == "Done"
    shown = rig.run("show", "t1").stdout
    assert "\nanswered · " in shown
    assert "t2 has 2 files (+10 -3) unmerged on bus/t2" in shown
    board = rig.run("board").stdout
    assert "1 unmerged" in board
    assert "Unmerged, though done or removed" in board


@pytest.mark.parametrize(
    ("typed", "column", "work"),
    [
        ("merge\n", "Needs review", "unmerged"),
        ("discard\nn\n", "Needs review", "unmerged"),
        ("\nDISCARD\ny\n", "Done", "discarded"),
    ],
)
def test_a_terminal_is_asked(rig, lead, typed, column, work):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, typed.encode())
    rig.start("move", "done", "t1", stdin=terminal, stderr=terminal).wait(PATIENCE)
    assert b"t2 has 2 files" in os.read(keyboard, 10_000)
    assert (rig.show("t1").column, rig.show("t2").changes.state) == (column, work)
    os.close(keyboard)
    os.close(terminal)
