import pytest

from bus.board import reviews
from bus.board.reviews import LineComment
from bus.errors import Forbidden, Invalid
from bus.work import messages
from tests.changed_branch import Branch
from tests.staged_board import Board

COMMENTS = [
    LineComment("a.py", 3, "x = '```'", "Name it."),
    LineComment("b.py", 7, "gone\u202e", "Keep this.", removed=True, commit="ab" * 20),
    LineComment("c.py", 1, "stray click", " "),
]


def test_a_review_is_one_follow_up_with_each_comments_place_and_quotation(rig):
    rig.configure("[bots.coder]\n")
    work = Branch(rig, rig.person(messages.send, "coder", "Rhyme").task)
    read = work.commit({"a.py": "1"})
    work.commit({"unread": "1"})
    with pytest.raises(Invalid, match="Say what should change"):
        rig.person(reviews.request_changes, work.task, " ", COMMENTS[2:])
    with pytest.raises(Forbidden):
        rig.agent("coder")(reviews.request_changes, work.task, "Hi")
    sent = rig.person(reviews.request_changes, work.task, "Nearly.", COMMENTS, read).messages[-1]
    assert (sent.to_bot, sent.task) == ("coder", work.task)
    assert sent.body.split("\n\n")[1:] == [
        "Nearly.",
        "`a.py`, line 3:\n````\nx = '```'\n````\nName it.",
        "`b.py`, removed line 7 as of commit abababababab:\n```\ngone<U+202E>\n```\nKeep this.",
    ]
    assert [file.path for file in work.diff(since="review").files] == ["unread"]


@pytest.mark.parametrize("where", ["at the gate", "validating", "offered", "done"])
def test_a_staged_card_goes_back_to_develop_with_the_comments(rig, where):
    board = Board(rig)
    id = board.card_in("Done" if where == "done" else "Validation")
    Branch(rig, id).commit({"a.py": "1"})
    if where in ("validating", "offered"):
        board.advance(id)
    if where == "offered":
        board.answer(verdict="pass")
        assert board.place(id) == ("Validation", "Merge")
    card = rig.person(reviews.request_changes, id, "", COMMENTS)
    assert (card.role, card.stage, card.gate) == ("doing", "develop", None)
    assert "Name it." in board.answer()
    assert board.place(id) == ("Validation", "Validate")


def test_sending_a_card_back_at_its_gate_counts_as_a_review(rig):
    board = Board(rig)
    work = Branch(rig, board.card_in("Validation"))
    head = work.commit({"a.py": "1"})
    board.advance(work.task, "Name it.", back=True)
    assert work.diff().reviewed == head
