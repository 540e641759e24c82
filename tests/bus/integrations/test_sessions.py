import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bus.board import cards
from bus.integrations.sessions import session_event
from bus.work import messages


@pytest.fixture(autouse=True)
def _bots(rig):
    rig.configure("[bots.alice]")


class Session:
    def __init__(self, rig, id="one", project="/src/app", folder=None):
        self.rig, self.id = rig, id
        self.call = rig.agent("claude", thread=id, project=project, folder=folder, guessed=True)

    def does(self, event, text="", at=None, **more):
        return self.call(session_event, event, self.id, "claude", at or time.time(), text, **more)

    @property
    def card(self):
        return self.rig.show(self.id)

    def after(self, event, text=""):
        self.does(event, text)
        return self.card.column, self.card.state


def test_a_card_follows_its_session(rig):
    session = Session(rig)
    assert session.after("opened") == ("Backlog", "idle")
    assert session.after("prompted", "Mend\nthe roof") == ("In progress", "running")
    assert session.after("compacted") == ("In progress", "running")
    assert session.after("waiting", "Needs leave") == ("In progress", "waiting")
    assert session.card.waits_for == "person"
    assert session.after("resumed") == ("In progress", "running")
    assert session.after("idle", "Mended") == ("Needs review", "idle")
    assert session.after("resumed") == ("Needs review", "idle")
    assert session.after("prompted", "And the door") == ("In progress", "running")
    assert session.after("ended") == ("Needs review", "idle")
    card = session.card
    assert (card.title, card.board, card.last_message) == ("Mend the roof", "app", "Mended")
    assert card.handle == card.assignee == "claude-1"


@pytest.mark.parametrize(("event", "ending"), [("failed", "ended"), ("waiting", "killed")])
def test_a_turn_that_went_wrong_shows_as_failed(rig, event, ending):
    session = Session(rig)
    session.does("prompted", "Go")
    session.does(event, "Trouble")
    assert session.after(ending) == ("Needs review", "failed")


def test_a_card_that_a_person_marked_done_stays_done(rig):
    session = Session(rig)
    session.does("prompted", "Go")
    rig.person(cards.move, "done", "one")
    assert session.after("killed") == ("Done", "done")


def test_a_session_that_nobody_used_leaves_no_card_until_it_is_resumed(rig):
    unused, written_to = Session(rig, "one"), Session(rig, "two")
    unused.does("opened")
    written_to.does("opened")
    rig.person(messages.send, written_to.card.handle, "Hello")
    unused.does("ended")
    written_to.does("ended")
    assert (unused.card.removed, written_to.card.removed) == (True, False)
    unused.does("opened")
    assert not unused.card.removed


def test_a_report_that_was_overtaken_moves_nothing(rig):
    session = Session(rig)
    session.does("idle", at=1002)
    session.does("prompted", "Go", at=1001)
    assert (session.card.title, session.card.column) == ("Go", "Needs review")


def test_news_is_repeated_until_the_session_has_had_it(rig):
    session = Session(rig)
    session.does("opened")
    rig.agent("alice")(messages.reply, session.call(messages.send, "alice", "Ready?").id, "Yes")
    rig.person(messages.send, session.card.handle, "Hello")
    lost, news = session.does("prompted"), session.does("prompted")
    assert '"Yes"' in lost.text
    assert '"Yes"' in news.text
    session.does("idle", told=news.told)
    assert session.does("prompted").text == ""
    session.does("compacted")
    assert "message 2" in session.does("prompted").text


def test_a_configured_board_need_not_be_a_git_project(rig):
    rig.configure('[boards.notes]\npath = "/srv/notes"')
    inside = Session(rig, "one", None, "/srv/notes/2027")
    nested = Session(rig, "two", "/srv/notes/tool", "/srv/notes/tool/src")
    inside.does("opened")
    nested.does("opened")
    assert (inside.card.board, nested.card.board) == ("notes", "tool")


STEPS = st.sampled_from(["opened", "compacted", "prompted", "waiting", "resumed", "idle", "failed"])


@given(steps=st.lists(STEPS, min_size=1, max_size=6), last=st.sampled_from(["ended", "killed"]))
def test_however_a_session_ends_its_card_is_neither_in_progress_nor_done(rig, steps, last):
    session = Session(rig, f"s{time.monotonic_ns()}")
    for step in steps:
        session.does(step, "Text")
    column, state = session.after(last)
    assert column in ("Backlog", "Needs review")
    assert state in ("idle", "failed")
