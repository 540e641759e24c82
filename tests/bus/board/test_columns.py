import pytest

from bus.board import cards
from bus.board.columns import add_column, columns, delete_column, move_column, rename_column
from bus.board.threads import thread
from bus.errors import Forbidden, Invalid, NotFound, Refused


def names(found):
    return [column.name for column in found]


def test_columns_are_added_renamed_and_reordered(rig):
    assert names(rig.person(columns)) == ["Backlog", "In progress", "Needs review", "Done"]
    rig.person(add_column, " On  hold ")
    rig.person(add_column, "Ideas", position=1)
    rig.person(rename_column, "doing", "Cooking")
    found = rig.person(move_column, "on hold", 3)
    assert names(found) == ["Ideas", "Backlog", "On hold", "Cooking", "Needs review", "Done"]
    assert rig.person(thread, "created", "a").column == "Backlog"
    assert rig.person(thread, "started", "a").column == "Cooking"


def test_a_column_is_named_by_id_name_or_role(rig):
    card = rig.person(cards.add, "Fix it")
    review = rig.person(columns)[2]
    for ref in (review.id, str(review.id), "NEEDS  review", "Review"):
        rig.person(cards.move, "todo", card.id)
        assert rig.person(cards.move, ref, card.id).column_id == review.id
    with pytest.raises(NotFound, match="Did you mean 'review'"):
        rig.person(cards.move, "reveiw", card.id)


def test_a_deleted_columns_cards_go_to_the_first(rig):
    rig.person(add_column, "Ideas", position=1)
    rig.person(thread, "started", "a")
    rig.person(thread, "started", "b", parent="a")
    rig.person(delete_column, "doing")
    assert [rig.show(id).column for id in "ab"] == ["Ideas", "Ideas"]


def test_a_role_moves_no_cards_until_a_new_column_takes_it(rig):
    rig.person(add_column, "Ideas", position=1)
    rig.person(delete_column, "doing")
    assert rig.person(thread, "started", "c").column == "Backlog"
    rig.person(add_column, "Under way", role="doing")
    assert rig.person(thread, "started", "c").column == "Under way"


def test_deleting_a_column_marks_no_work_done(rig):
    rig.person(cards.add, "Unfinished")
    rig.person(move_column, "done", 1)
    with pytest.raises(Refused, match="would go to Done"):
        rig.person(delete_column, "todo")


def test_the_last_column_stays(rig):
    for role in ("done", "review", "todo"):
        rig.person(delete_column, role)
    with pytest.raises(Refused, match="one column"):
        rig.person(delete_column, "doing")
    assert rig.person(cards.add, "Fix it").column == "In progress"


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"name": " "}, Invalid),
        ({"name": "12"}, Invalid),
        ({"name": "x" * 41}, Invalid),
        ({"name": "backlog"}, Refused),
        ({"name": "Review"}, Refused),
        ({"name": "Later", "position": 0}, Invalid),
        ({"name": "Later", "position": 6}, Invalid),
        ({"name": "Later", "role": "done"}, Refused),
        ({"name": "Later", "role": "scoped"}, Invalid),
    ],
)
def test_a_bad_column_is_refused(rig, arguments, error):
    with pytest.raises(error):
        rig.person(add_column, **arguments)
    assert len(rig.person(columns)) == 4


def test_columns_are_not_an_agents_to_change(rig):
    with pytest.raises(Forbidden):
        rig.agent("coder")(delete_column, "review")
