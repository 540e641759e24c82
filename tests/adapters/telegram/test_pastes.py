"""A text that Telegram's apps send in parts is one message."""

from random import Random

import pytest

from adapters.telegram import grouping
from bus.work import messages
from tests.adapters.telegram.test_contents import entity
from tests.adapters.telegram.test_receiving import addressed
from tests.fakes.telegram import GROUP
from tests.rig import eventually

FIRST = "@beta_bot ".ljust(4096, "x")


@pytest.fixture(autouse=True)
def _patient(chat, monkeypatch):
    monkeypatch.setattr(grouping, "WAIT", 600)


def polled_again(telegram):
    polls = len(telegram.called("getUpdates"))
    eventually(lambda: len(telegram.called("getUpdates")) > polls + 6)


@pytest.mark.parametrize("place", [{"topic": 7}, {"chat": GROUP}, {"to": "beta"}])
def test_a_long_paste_is_one_task_and_a_reaction_to_its_end_is_nothing(chat, telegram, place):
    random = Random(1)
    text = "@beta_bot " + "\n".join("y" * random.randint(1, 80) for _ in range(250))
    chat.configure().start()
    telegram.react(telegram.paste(text, **place))
    assert addressed(chat) == [("beta", text)]
    chat.answer("beta", "Read")
    assert [post.replying for post in chat.settle()] == [telegram.posts[0]]


def test_it_waits_across_polls_and_a_restart_while_other_messages_pass(chat, telegram):
    chat.configure().start()
    telegram.say(FIRST)
    telegram.say("quick", topic=7)
    assert chat.asked("alpha").body == "quick"
    polled_again(telegram)
    chat.stop()
    chat.start()
    polled_again(telegram)
    telegram.say("lunch?", user=67)
    telegram.say("the end")
    assert addressed(chat) == [("alpha", "quick"), ("beta", f"{FIRST}the end")]


def test_a_part_that_comes_too_late_goes_to_the_same_task(chat, telegram, monkeypatch):
    monkeypatch.setattr(grouping, "WAIT", 0)
    chat.configure().start()
    chat.hears(FIRST)
    chat.answer("beta", "And?")
    chat.hears("the end")
    sent = [(one.task, one.body) for one in chat.rig.person(messages.history)]
    assert sent == [("t1", "the end"), ("t1", FIRST)]


def test_a_reaction_does_not_overtake_a_message_that_is_held(chat, telegram):
    chat.configure()
    telegram.react(telegram.say(FIRST))
    assert (chat.start().settle(), addressed(chat)) == ([], [("beta", FIRST)])


def test_a_command_after_a_long_message_is_still_a_command(chat, telegram):
    chat.configure().start()
    telegram.say(FIRST)
    telegram.say("/cancel")
    assert "t1 was cancelled" in eventually(chat.settle)[0].text


def test_a_code_block_that_was_cut_in_two_is_one_again(chat, telegram):
    chat.configure().start()
    telegram.say("a" * 4000, to="beta", entities=[entity("pre", 0, 4000)])
    telegram.say("b" * 900, to="beta", entities=[entity("pre", 0, 900)])
    assert addressed(chat) == [("beta", f"```\n{'a' * 4000}\n{'b' * 900}\n```")]


def test_a_full_batch_behind_a_long_message_is_not_held_up(chat, telegram):
    chat.configure(beta="")
    telegram.say(FIRST)
    for _ in range(grouping.FULL_BATCH):
        telegram.say("lunch?", user=67)
    assert addressed(chat.start()) == [("beta", FIRST)]
