from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bus.board import cards, columns, listing
from bus.board.threads import thread
from bus.core import feed
from bus.errors import Invalid, Refused
from bus.work import messages

# The table of moves, written out apart from the code's.
TABLE = {
    ("started", "Backlog"): "In progress",
    ("started", "Needs review"): "In progress",
    ("idle", "In progress"): "Needs review",
    ("failed", "In progress"): "Needs review",
    ("archived", "Backlog"): "Done",
    ("archived", "In progress"): "Done",
    ("archived", "Needs review"): "Done",
}
EVENTS = ["created", "started", "waiting", "idle", "failed", "archived", "deleted"]
COLUMNS = ["Backlog", "In progress", "Needs review", "Later", "Done"]


def shown(rig):
    view = rig.person(listing.board, "*")
    return {card.thread: card for column in view.columns for card in column.tasks}


def test_any_run_of_events_and_moves_follows_the_table(rig):
    rig.person(columns.add_column, "Later")
    ids = count()

    @settings(max_examples=40)
    @given(st.lists(st.sampled_from([*EVENTS, *COLUMNS, "remove"]), max_size=10))
    def check(steps):
        id, column, removed = f"thr_{next(ids)}", "Backlog", False
        rig.person(thread, "created", id)
        for step in steps:
            if step in EVENTS:
                card = rig.person(thread, step, id)
                column, removed = TABLE.get((step, column), column), removed or step == "deleted"
                cursor = rig.person(feed.page, None, 0).cursor
                assert rig.person(thread, step, id) == card
                assert rig.person(feed.page, cursor).events == []
            elif step == "remove":
                card, removed = rig.person(cards.remove, id), True
            else:
                card, column, removed = rig.person(cards.move, step, id), step, False
            assert (card.column, card.removed) == (column, removed)

    check()


def test_an_event_for_an_unknown_thread_makes_its_card(rig):
    card = rig.person(thread, "started", " a ", title="Fix\nit", message="On it", branch="fix")
    assert (card.thread, card.title, card.column) == ("a", "Fix it", "In progress")
    card = rig.person(thread, "idle", "a", title="  ")
    assert (card.title, card.last_message, card.branch) == ("Fix it", "On it", "fix")


@pytest.mark.parametrize("id", ["", " ", "a\nb", "x" * 201])
def test_a_bad_id_is_refused(rig, id):
    with pytest.raises(Invalid, match="printable"):
        rig.person(thread, "created", id)


def test_without_auto_advance_only_the_state_changes(rig):
    rig.configure("[board]\nauto_advance = false")
    card = rig.person(thread, "started", "a")
    assert (card.column, card.state) == ("Backlog", "running")


def test_work_marked_done_is_done_again_when_its_thread_falls_quiet(rig):
    rig.person(thread, "archived", "a")
    assert rig.person(thread, "started", "a").state == "running"
    card = rig.person(thread, "idle", "a")
    assert (card.column, card.state) == ("Done", "done")


def test_an_agent_that_reports_archived_is_asking_for_done(rig):
    card = rig.agent("coder")(thread, "archived", "a")
    assert (card.column, card.state) == ("Needs review", "idle")
    assert card.notice == "Only a person marks work done, so it is in Needs review."


def test_an_agents_archived_leaves_a_card_in_a_persons_column(rig):
    rig.person(thread, "created", "a")
    rig.person(columns.add_column, "Later")
    rig.person(cards.move, "later", "a")
    assert rig.agent("coder")(thread, "archived", "a").column == "Later"


def test_an_agents_archived_is_refused_on_a_board_without_review(rig):
    rig.person(columns.delete_column, "review")
    with pytest.raises(Refused, match="no review column"):
        rig.agent("coder")(thread, "archived", "b")


def test_deleting_a_thread_cancels_what_was_sent_to_it(rig):
    handle = rig.person(thread, "idle", "a", source="claude", addressable=True).handle
    on_card = rig.person(messages.send, handle, "One", task="a")
    apart = rig.person(messages.send, handle, "Two")
    rig.person(thread, "deleted", "a")
    assert [rig.show(one.task).messages[0].status for one in (on_card, apart)] == ["cancelled"] * 2
    assert "a" not in shown(rig)


def test_children_and_requests_roll_up_under_the_top_card_across_projects(rig):
    rig.configure("[bots.helper]\n[boards.app]\n[boards.docs]")
    rig.person(thread, "started", "grandchild", parent="child", board="docs")
    rig.person(thread, "started", "child", parent="top", board="docs")
    rig.person(thread, "started", "top", board="app")
    rig.agent("claude", thread="grandchild")(messages.send, "helper", "Look this up")
    assert list(shown(rig)) == ["top"]
    top = shown(rig)["top"]
    assert (top.board, top.child_count) == ("app", 3)
    assert {child.board for child in top.children} == {"docs"}


def test_a_thread_cannot_be_its_own_ancestor(rig):
    rig.person(thread, "created", "b", parent="a")
    for parent in ("a", "b"):
        with pytest.raises(Invalid, match="own ancestor"):
            rig.person(thread, "created", "a", parent=parent)


def test_no_living_thread_is_hidden_under_a_deleted_one(rig):
    for id, parent in ("ba", "cb", "dc", "ea"):
        rig.person(thread, "created", id, parent=parent)
    rig.person(thread, "deleted", "b")
    assert shown(rig)["a"].child_count == 3
    rig.person(thread, "deleted", "a")
    rig.person(thread, "started", "e", parent="a")
    assert {id: card.child_count for id, card in shown(rig).items()} == {"c": 1, "e": 0}
