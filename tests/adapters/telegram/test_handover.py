"""What the daemon makes of the updates that a gateway hands over. The test is the gateway."""

import threading
import time
from functools import partial
from types import SimpleNamespace

import pytest

from adapters.hermes import updates
from bus.board import questions
from bus.work import messages
from tests.asking import Run
from tests.fakes.telegram import FORUM, GROUP
from tests.rig import PATIENCE, eventually


@pytest.fixture
def verdicts(chat):
    """Hands over each update that `alpha` and `beta` have, and gives the daemon's answers."""
    hermes, daemon = 'agent = "hermes"', updates.Daemon(chat.rig.home)
    chat.configure(alpha=hermes, beta=hermes).start()
    for account in chat.telegram.accounts.values():
        eventually(partial(daemon.hand_over, account, {"update": {}, "served": False}))

    def hand_over(served=True, token=None):
        answers = []
        for account in chat.telegram.accounts.values():
            bot = SimpleNamespace(id=account.id, token=token or account.token)
            while account.updates:
                sent = {"update": account.updates.pop(0), "served": served}
                answers.append(daemon.hand_over(bot, sent).decode())
        return " ".join(answers)

    return hand_over


def answered(chat, where):
    """The post of beta's answer to what alpha delegated."""
    sent = chat.rig.agent("alpha")(messages.send, "beta", "Count", origin={"chat": where})
    chat.rig.person(messages.reply, sent.id, "Three")
    return next(post for post in chat.settle() if post.text == "Three")


def test_the_gateway_keeps_its_own_commands_and_what_is_for_its_bot(chat, verdicts):
    for text, topic, expected in [
        ("Hello", None, "pass pass"),
        ("Hello", 7, "pass drop"),
        ("@BETA_bot hello", 7, "drop pass"),
        ("/status", None, "pass pass"),
        ("/retry@alpha_bot", None, "pass drop"),
        ("/stop@beta_bot", 7, "drop pass"),
        ("/retry@alpha_bot t9", None, "drop drop"),
        ("/board", None, "drop drop"),
    ]:
        chat.telegram.say(text, topic=topic)
        assert verdicts() == expected, text
    eventually(lambda: len(chat.telegram.sent) == 2)
    assert len(chat.settle()) == 2


def test_an_update_waits_for_a_daemon_that_is_reloading(chat, verdicts, monkeypatch):
    def start_again(_):
        if threading.current_thread() is threading.main_thread():
            monkeypatch.setattr(updates, "time", time)
            chat.start()

    chat.stop()
    chat.running.clear()
    monkeypatch.setattr(updates, "time", SimpleNamespace(sleep=start_again))
    chat.telegram.say("Hello", topic=7)
    assert verdicts() == "pass drop"


@pytest.mark.parametrize("where", [FORUM, GROUP])
def test_a_reply_to_an_answer_continues_it_with_its_whole_album(chat, verdicts, where):
    post = answered(chat, where)
    chat.telegram.say("@alpha_bot is that right?", replying=post)
    assert verdicts() == "pass drop"
    one, two = (chat.telegram.upload(b"x", file_name=name) for name in ("a.txt", "b.txt"))
    chat.telegram.say(caption="And these?", document=one, media_group_id="1", replying=post)
    chat.telegram.say(document=two, media_group_id="1", chat=where)
    assert verdicts() == "drop drop drop drop"
    asked = chat.asked("beta")
    assert (asked.task, asked.from_bot) == ("t1", "tg-ann")
    assert [file.name for file in asked.files] == ["a.txt", "b.txt"]


def test_a_reply_outlasts_a_daemon_that_stops_while_it_fetches_its_file(chat, verdicts):
    post, file = answered(chat, FORUM), chat.telegram.upload(b"x", file_name="a.txt")
    stopped = threading.Event()
    chat.telegram.before["getFile"].append(lambda: stopped.wait(PATIENCE))
    chat.telegram.say(caption="And this?", document=file, replying=post)
    assert verdicts() == "drop drop"
    eventually(lambda: not chat.telegram.before["getFile"])
    chat.stop()
    stopped.set()
    chat.running.clear()
    chat.start()
    assert [file.name for file in chat.asked("beta").files] == ["a.txt"]


def test_only_the_tokens_holder_can_answer_and_only_for_someone_it_serves(chat, verdicts):
    chat.rig.agent("alpha")(messages.send, "beta", "Count", origin={"chat": FORUM})
    Run(chat.rig, bot="beta").agent(questions.question, "Up to?", ["Ten"])
    post = next(post for post in chat.settle() if post.buttons.get("Ten"))
    chat.telegram.tap(post, "Ten")
    assert verdicts(token="1:another") == ""
    chat.telegram.say("Nine", replying=post)
    assert verdicts(served=False) == "pass drop"
    chat.telegram.say("Eight", replying=post)
    assert verdicts() == "drop drop"
    assert eventually(lambda: chat.rig.person(questions.decision, 1).answer) == "Eight"
