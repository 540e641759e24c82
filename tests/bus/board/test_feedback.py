import pytest

from bus.board import questions


@pytest.mark.parametrize("answer", ["needs more tests", "tests\nplease", "テストを増やして"])
def test_a_sentence_is_feedback(answer):
    assert questions.is_feedback(answer, ["Approve", "Send back"])


@pytest.mark.parametrize("answer", ["aprove", "Approve", " send back ", "Send back."])
def test_a_choice_or_a_lone_word_is_not_feedback(answer):
    assert not questions.is_feedback(answer, ["Approve", "Send back"])
