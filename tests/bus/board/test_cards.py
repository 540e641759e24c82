from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bus.board import cards, columns, listing
from bus.board.compose import respond, start_work
from bus.board.threads import thread
from bus.errors import Forbidden, Invalid, Refused
from bus.work import leases, messages


@pytest.fixture(autouse=True)
def _bots_and_boards(rig):
    rig.configure("[bots.coder]\n[bots.other]\n[boards.a]\n[boards.b]\n[boards.c]")


def working(rig):
    """The coder, having claimed its next message."""
    coder = rig.agent("coder")
    assert coder.block(leases.claim)
    return coder


def test_cards_stay_in_the_order_that_they_were_put_in_across_projects(rig):
    rounds, numbers = count(), st.integers(0, 5)
    roles = st.sampled_from(["todo", "review"])

    @settings(max_examples=25)
    @given(st.lists(st.tuples(numbers, roles, st.none() | numbers), min_size=4, max_size=16))
    def check(drops):
        title = f"Round {next(rounds)}."
        ids = [rig.person(cards.add, title, board=name).id for name in "aabbcc"]
        order = {"todo": ids[::-1], "review": []}
        for number, role, anchor in drops:
            for column in order.values():
                column[:] = [id for id in column if id != ids[number]]
            column = order[role]
            below = column[anchor % len(column)] if column and anchor is not None else None
            column.insert(column.index(below) + 1 if below else 0, ids[number])
            rig.person(cards.move, role, ids[number], below=below)
            view = rig.person(listing.board, "*", search=title, column=role)
            assert [card.id for card in view.columns[0].tasks] == column

    check()


def test_a_card_to_go_under_that_has_left_the_column_means_the_top(rig):
    first, second = (rig.person(cards.add, title).id for title in "12")
    moved = rig.person(cards.move, "review", first, below=second)
    assert moved.notice == f"{second} is not in Needs review, so this went to the top."


def test_an_agent_moves_and_notes_its_own_card(rig):
    id = rig.person(cards.add, "Fix it", bot="coder").id
    card = working(rig)(cards.move, "review", note="Two\nlines")
    assert (card.id, card.column, card.note) == (id, "Needs review", "Two lines")
    assert rig.agent("coder")(cards.note, " ").note is None


def test_an_agent_without_a_card_has_to_name_one(rig):
    with pytest.raises(Invalid, match="Say which card"):
        rig.agent("other")(cards.note, "Whose?")


def test_an_agent_that_asks_for_done_lands_in_review_and_stays_there(rig):
    sent = rig.person(messages.send, "coder", "Fix it")
    coder = working(rig)
    card = coder(cards.move, "done")
    assert card.notice == "Only a person marks work done, so it is in Needs review."
    coder(messages.reply, sent.id, "Fixed")
    assert rig.show(sent.task).column == "Needs review"


def test_with_no_review_column_an_agents_done_is_refused_whole(rig):
    id = rig.person(cards.add, "Fix it").id
    rig.person(columns.delete_column, "review")
    with pytest.raises(Refused, match="no review column"):
        rig.agent("coder")(cards.move, "done", id, note="All good")
    assert (rig.show(id).column, rig.show(id).note) == ("Backlog", None)


def test_an_agent_may_not_reopen_remove_or_add_a_done_card(rig):
    id, coder = rig.person(cards.add, "Fix it", column="done").id, rig.agent("coder")
    with pytest.raises(Forbidden):
        coder(cards.move, "todo", id)
    with pytest.raises(Forbidden):
        coder(cards.remove, id)
    with pytest.raises(Forbidden):
        coder(cards.add, "Finished already", column="done")


def test_a_run_moves_its_card_but_not_out_of_a_persons_column(rig):
    id = rig.person(cards.add, "Fix it", bot="coder").id
    coder = working(rig)
    assert rig.show(id).column == "In progress"
    coder(messages.reply, id, "Fixed")
    assert rig.show(id).column == "Needs review"
    rig.person(columns.add_column, "Later")
    for column in ("Later", "Done"):
        rig.person(cards.move, column, id)
        rig.person(respond, id, "Once more")
        working(rig)(messages.reply, id, "Fixed again")
        assert rig.show(id).column == column


def test_a_request_finishes_itself_and_a_follow_up_reopens_it(rig):
    id = rig.person(messages.send, "coder", "One").task
    rig.person(respond, id, "Two")
    working(rig)(messages.reply, id, "1")
    coder = working(rig)
    assert rig.show(id).column == "In progress"
    coder(messages.reply, id, "2")
    assert rig.show(id).column == "Done"
    assert rig.person(respond, id, "Three").column == "Backlog"


def test_an_answered_request_on_a_board_without_done_goes_to_review(rig):
    rig.person(columns.delete_column, "done")
    id = rig.person(messages.send, "coder", "One").task
    working(rig)(messages.reply, id, "1")
    assert rig.show(id).column == "Needs review"


@pytest.mark.parametrize(("days", "visible"), [(7, 0), (9, 1), (0, 1)])
def test_done_cards_leave_the_board_after_a_while(rig, days, visible):
    rig.configure(f"[board]\ndone_visible_days = {days}")
    id = rig.person(cards.move, "done", rig.person(cards.add, "Old").id).id
    rig.skip_ahead(8 * 86400)
    assert rig.person(listing.board, column="done").columns[0].count == visible
    assert rig.show(id).column == "Done"


def test_a_reply_reaches_whoever_works_on_the_card(rig):
    def recipient(id, **options):
        return rig.person(respond, id, "Hello", **options).messages[-1].to_bot

    session = rig.person(thread, "idle", "s", source="claude", addressable=True)
    assert recipient("s") == session.handle
    assert recipient(rig.person(cards.add, "Taken", bot="coder").id) == "coder"
    free = rig.person(cards.add, "Free").id
    with pytest.raises(Refused, match="Choose a bot"):
        recipient(free)
    assert recipient(free, bot="other") == "other"


def test_an_empty_reply_is_refused(rig):
    with pytest.raises(Invalid, match="empty"):
        rig.person(respond, rig.person(cards.add, "Free").id, " \n")


def test_a_reply_answers_a_message_to_the_person_and_then_writes_to_the_asker(rig):
    id = rig.agent("coder")(messages.send, "operator", "Which one?").task
    assert rig.person(respond, id, "The first").messages[0].response == "The first"
    assert rig.person(respond, id, "No, the second").messages[1].to_bot == "coder"


def test_new_work_starts_in_its_column_or_the_first_of_a_project_that_lacks_it(rig):
    rig.person(columns.add_column, "Later", "a")
    rig.person(columns.move_column, "review", 1, "b")
    assert rig.person(start_work, "One", board="a", column="Later").column == "Later"
    card = rig.person(start_work, "Two", "Details", "b", "Later", "coder")
    assert (card.column, card.state, card.messages[0].body) == ("Needs review", "queued", "Details")
