"""What wakes an idle session, and what does not."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bus.board import questions
from bus.compat.hermes_plugin import plugin_turn
from bus.errors import ConfigError
from bus.integrations import waking
from bus.integrations.sessions import session_event
from bus.queue import waiting
from bus.work import control, leases, messages

BOTS = "[bots.alice]\n"
_ids = count()


class Session:
    """Reports as a program's hooks do."""

    def __init__(self, rig, name=None):
        self.rig, self.id = rig, f"session{next(_ids)}"
        self.call = rig.agent(name or "claude", thread=self.id, guessed=not name)
        self.told = None
        self.does("opened")
        self.name = name or rig.show(self.id).handle

    def does(self, event, text=""):
        news = self.call(session_event, event, self.id, "claude", time.time(), text, told=self.told)
        self.told = news.told
        return news.text

    def turn(self, prompt):
        news = self.does("prompted", prompt)
        self.does("idle")
        return news

    def wake(self, timeout=0):
        return self.call.block(waking.next_wake, self.id, timeout)

    def gets_answer(self, text="Forty-two"):
        id = self.call(messages.send, "alice", "What is it?").id
        self.rig.agent("alice")(messages.reply, id, text)
        return id


@pytest.fixture
def session(rig):
    return Session(rig.configure(BOTS))


def test_an_answer_wakes_only_the_session_that_asked_and_is_given_once(rig, session):
    other = Session(rig)
    id = session.gets_answer()
    prompt = session.wake()
    assert f"your message {id} to alice was answered" in prompt
    assert "Forty-two" not in prompt  # some programs take the prompt for the user's words
    assert (session.wake(), other.wake()) == ("", "")
    assert "Forty-two" in session.does("prompted", prompt)
    card = rig.show(session.id)
    assert (card.title, card.column, card.state) == ("New session", "In progress", "running")
    session.does("idle")
    assert session.wake() == ""
    assert "Forty-two" not in session.turn("Mend the roof")
    assert rig.show(session.id).title == "Mend the roof"


def test_a_waiting_call_returns_when_a_person_writes(rig, session):
    def wait():
        while not (prompt := session.wake(60)):
            pass
        return prompt

    with ThreadPoolExecutor() as pool:
        woken = pool.submit(wait)
        rig.person(messages.send, session.name, "Hello")
        assert "operator, a person, sent you message 1" in woken.result()


def test_a_failure_a_cancellation_and_a_decision_wake_it(rig, session):
    session.call(messages.send, "alice", "Try")
    (claim,), _ = rig.agent("alice")(leases.take, 1)
    rig.agent("alice")(leases.fail, claim.run, "No", retry=False)
    rig.person(control.cancel, session.call(messages.send, "alice", "Try again").id)
    asked = session.call(questions.question, "Which?")
    rig.person(questions.decide, asked.id, "That one")
    prompt = session.wake()
    assert all(part in prompt for part in ("as failed", "as cancelled", "your question d1"))


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("answers", {"answer", "person"}), ("ALL", {"answer", "person", "agent"}), ("off", set())],
)
def test_the_setting_says_what_wakes(rig, setting, expected):
    rig.configure(f'{BOTS}[sessions]\nwake = "{setting}"')
    sessions = {kind: Session(rig) for kind in ("answer", "person", "agent")}
    sessions["answer"].gets_answer()
    rig.agent("tg-ann", person=True)(messages.send, sessions["person"].name, "Hello")
    rig.agent("alice")(messages.send, sessions["agent"].name, "Hello")
    assert {kind for kind, session in sessions.items() if session.wake()} == expected


def test_an_answer_that_it_does_not_wait_for_comes_with_its_next_prompt(rig, session):
    sent = session.call(messages.send, "alice", "Tidy up", reply=False)
    rig.agent("alice")(messages.reply, sent.id, "Tidied")
    assert session.wake() == ""
    assert "Tidied" in session.turn("Go")


def test_a_hermes_session_of_a_pulling_bot_is_woken_by_messages_that_it_has_not_seen(rig):
    alice = rig.configure(BOTS).agent("alice", thread="chat")
    rig.person(messages.send, "alice", "Seen")
    alice(plugin_turn, "chat", {}, {}, {"title": "Go"})
    alice(session_event, "idle", "chat", "hermes", time.time())
    assert alice.block(waking.next_wake, "chat") == ""
    rig.person(messages.send, "alice", "New")
    assert "sent you message 2" in alice.block(waking.next_wake, "chat")


def test_an_unknown_setting_is_refused(rig):
    with pytest.raises(ConfigError, match=r"sessions\.wake.*'answers', 'all' or 'off'"):
        Session(rig.configure('[sessions]\nwake = "yes"'))


def test_what_comes_in_mid_turn_wakes_it_afterwards_unless_it_was_fetched(session):
    session.does("prompted", "Go")
    fetched, left = session.gets_answer(), session.gets_answer()
    session.call.block(waiting.wait, fetched)
    assert session.wake() == ""
    session.does("waiting")
    assert session.wake() == ""
    session.does("idle")
    prompt = session.wake()
    assert (f"message {left} " in prompt, f"message {fetched} " in prompt) == (True, False)


def test_a_wake_that_starts_no_turn_loses_nothing_and_is_not_repeated(rig, session):
    session.gets_answer("First")
    assert session.wake()
    second = session.gets_answer("Second")
    assert session.wake() == ""  # the first may yet start its turn, which would show both
    rig.skip_ahead(waking.TURN_START)
    assert f"News: your message {second} to alice was answered." in session.wake()
    rig.skip_ahead(waking.TURN_START)
    assert session.wake() == ""
    news = session.turn("Any news?")
    assert ("First" in news, "Second" in news) == (True, True)


def test_a_message_left_unanswered_does_not_wake_it_after_compaction(rig, session):
    rig.person(messages.send, session.name, "Hello")
    assert "Hello" in session.turn("Go")
    session.does("compacted")
    assert session.wake() == ""


def test_two_sessions_stop_waking_each_other_until_a_person_speaks(rig):
    rig.configure(f'{BOTS}[sessions]\nwake = "all"\nmax_wakes = 3')
    one, other = Session(rig), Session(rig)
    one.call(messages.send, other.name, "Ping")
    prompts = []
    while prompt := other.wake():
        prompts.append(prompt)
        other.turn(prompt)
        other.call(messages.send, one.name, "Ping")
        one, other = other, one
    assert ["max_wakes" in prompt for prompt in prompts] == [False] * 4 + [True] * 2

    rig.person(messages.send, other.name, "Go on")
    assert "Ping" in other.turn(other.wake())
    one.turn("Go on")
    for session in (one, other):
        session.gets_answer()
        assert session.wake()


def test_a_private_answer_does_not_wake_another_session_of_the_bot(rig):
    terminal = Session(rig.configure(f"{BOTS}[bots.ops]"), "ops")
    chat = rig.agent("ops", thread="dm", in_chat=True, private_to="telegram/7/ops/")
    rig.agent("alice")(messages.reply, chat(messages.send, "alice", "Secret").id, "Secret")
    assert terminal.wake() == ""


@given(st.lists(st.sampled_from(["answer", "message", "wake", "lost wake", "prompt"]), max_size=8))
def test_each_piece_of_news_is_shown_exactly_once(rig, steps):
    session, sent, shown = Session(rig.configure(BOTS)), [], ""
    for number, step in enumerate([*steps, "prompt"]):
        if step == "answer":
            session.gets_answer(f"<{number}>")
        elif step == "message":
            rig.person(messages.send, session.name, f"Hello\n<{number}>")
        elif step == "prompt":
            shown += session.turn("Go")
        elif (prompt := session.wake()) and step == "wake":
            shown += (news := session.turn(prompt))
            assert "<" in news  # no turn is spent on nothing
        sent += [f"<{number}>"] * (step in ("answer", "message"))
    assert [shown.count(text) for text in sent] == [1] * len(sent)
