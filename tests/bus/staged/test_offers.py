"""A staged card that passes validation with unmerged work offers the merge."""

import pytest

from bus.base.states import MergeState
from bus.board import cards, questions
from bus.errors import Refused
from bus.work import merging
from tests.branches import commit, end_merge
from tests.staged_board import Board


def validated(rig, settings="", files=2):
    board = Board(rig, settings)
    id = board.card_in("Validation")
    commit(rig, id, files=files)
    board.advance(id)
    board.answer(verdict="pass")
    return board, id


def test_the_offer_names_the_work_and_merges_it(rig):
    board, id = validated(rig)
    offer = rig.show(id).gate
    assert (
        offer.text == "Validation passed.\nt1 has 2 files (+10 -3) unmerged on bus/t1.\nMerge it?"
    )
    assert rig.person(questions.decide, offer.id, "merge").answer == "Merge"
    assert board.place(id) == ("Validation", None)
    end_merge(rig, MergeState.NEEDS_PERSON, "verify failed")
    assert "verify failed" in rig.show(id).gate.text
    board.advance(id)
    end_merge(rig)
    assert board.place(id) == ("Done", None)


def test_the_command_says_that_it_has_asked_for_the_merge(rig):
    _, id = validated(rig)
    said = rig.run("advance", id).stdout
    assert said == "t1 is in Validation. It is in line to merge into main.\n"


def test_a_card_with_no_changes_is_done_at_once(rig):
    board, id = validated(rig, files=0)
    assert board.place(id) == ("Done", None)


def test_an_automatic_merge_asks_nobody(rig):
    board, id = validated(rig, 'merge = "auto"')
    assert board.place(id) == ("Validation", None)
    end_merge(rig)
    assert board.place(id) == ("Done", None)


@pytest.mark.parametrize(
    ("act", "place", "work"),
    [
        ((questions.decide, "t1", "keep"), ("Done", None), "kept"),
        ((questions.decide, "t1", "back", "Say more"), ("In progress", None), "unmerged"),
        ((merging.keep, "t1"), ("Done", None), "kept"),
        ((merging.merge, ["t1"]), ("Validation", None), "unmerged"),
        ((merging.discard, "t1"), ("Validation", "Validate"), "discarded"),
        ((cards.move, "done", "t1"), ("Done", None), "kept"),
    ],
)
def test_any_decision_about_the_work_ends_the_offer(rig, act, place, work):
    board, id = validated(rig)
    rig.person(*act)
    assert (board.place(id), rig.show(id).changes.state) == (place, work)


def test_an_offer_does_not_merge_newer_work(rig):
    _, id = validated(rig)
    commit(rig, id, "b")
    with pytest.raises(Refused, match="has changed since"):
        rig.person(questions.decide, id, "merge")
    assert rig.show(id).merge is None
