import json

import pytest

from adapters.telegram import pacing, progress
from bus.base import transcript
from bus.base.actor import Actor
from bus.base.states import Outcome
from bus.core.caller import Caller
from bus.integrations.chat import progress as rules
from bus.integrations.chat import routing
from bus.queue.runs import Result
from bus.work import control, dispatch, leases, messages, steering
from tests.fakes.telegram import EVE, FORUM
from tests.rig import eventually


class Turn:
    """Ann's request to an agent, whose part the test plays."""

    def __init__(self, chat, after=0, **place):
        self.rig, self.chat = chat.rig, chat
        chat.configure(f"progress_after = {after}", alpha='agent = "claude"', beta="").start()
        self.request = chat.telegram.say("Build it", **place or {"topic": 7})
        chat.asked("alpha")
        (job,) = self.rig.system(dispatch.cycle, {}, (), ["alpha"]).new
        self.token = job.token

    def does(self, step):
        folder = self.rig.home.run_folder(self.token)
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / transcript.FILE).open("a") as file:
            print(json.dumps({"at": 0, "kind": "tool", "text": step}), file=file)
        return shows(self.chat, step)

    def ends(self, outcome=Outcome.ANSWERED):
        self.rig.system(dispatch.cycle, {self.token: Result(outcome, "Built")}, (), ())


def shows(chat, words):
    """Return the one progress message, once it has the words and the bus has recorded it."""
    eventually(lambda: any(words in post.text for post in chat.telegram.progress))
    eventually(lambda: recorded(chat))
    [post] = chat.telegram.progress
    return post


def recorded(chat):
    return chat.rig.system(rules._SHOWN.all)


@pytest.fixture(autouse=True)
def _live_dispatcher(monkeypatch):
    monkeypatch.setattr(rules.diagnosis, "of_run", lambda *_: None)


@pytest.fixture
def rounds(monkeypatch):
    """Waits until the progress has been looked at a few more times."""
    seen, run = [], progress.Progress._round

    async def counted(self):
        await run(self)
        seen.append(self._account.bots[0])

    def wait():
        seen.clear()
        eventually(lambda: seen.count("alpha") > 2)

    monkeypatch.setattr(progress.Progress, "_round", counted)
    return wait


def test_quick_work_shows_only_typing_even_in_general(chat, telegram, rounds):
    chat.configure().start()
    telegram.say("@alpha_bot hi")
    chat.asked("alpha")
    chat.rig.agent("alpha").block(leases.claim)
    eventually(lambda: (FORUM, None) in telegram.typing)
    rounds()
    assert telegram.progress == []


@pytest.mark.parametrize("outcome", [Outcome.ANSWERED, Outcome.UNUSABLE])
def test_one_silent_message_follows_the_steps_and_gives_way_to_the_outcome(
    chat, telegram, rounds, outcome
):
    turn = Turn(chat)
    post = turn.does("Read a.py")
    written = chat.rig.system(rules._SHOWN.written_at, *recorded(chat))
    assert turn.does("Bash /cancel @x").text == "⏳ alpha · t1\nBash /cancel @x"
    edits = len(telegram.called("editMessageText"))
    rounds()
    assert len(telegram.called("editMessageText")) == edits
    assert chat.rig.system(rules._SHOWN.written_at, *recorded(chat)) == written
    turn.ends(outcome)
    eventually(lambda: post.deleted and not recorded(chat))
    [answer] = chat.settle()
    assert (post.silent, answer.silent) == (True, False)
    assert post.replying is answer.replying is turn.request
    assert not telegram.refusals


def test_stop_cancels_it_but_not_for_a_stranger(chat, telegram):
    post = Turn(chat).does("Read a.py")
    telegram.tap(post, "Stop", user=EVE)
    telegram.tap(post, "stop 1 5")
    telegram.tap(post, "Stop")
    telegram.tap(post, "Stop")
    eventually(lambda: post.deleted and len(telegram.toasts) == 4)
    assert telegram.toasts[1:] == [
        "That task no longer exists.",
        "Stopped t1.",
        "It has already ended.",
    ]
    assert "t1 was cancelled" in chat.settle()[0].text


def test_a_reply_to_it_steers_the_run(chat, telegram):
    turn = Turn(chat, to="alpha")
    telegram.say("In blue", to="alpha", replying=turn.does("Read a.py"))
    [told] = eventually(lambda: chat.rig.system(steering.take, turn.token, can_join=True)).values()
    assert told.endswith("\nIn blue")
    turn.does("Paint")


def test_it_says_whom_the_work_waits_for(chat):
    turn = Turn(chat)
    Caller(chat.rig.store, Actor("alpha", run=turn.token))(messages.send, "beta", "Help")
    turn.ends()
    shows(chat, "It waits for beta (t2)")


def test_a_restart_goes_on_with_the_same_message_or_takes_it_down(chat, telegram, rounds):
    turn = Turn(chat)
    post = turn.does("Read a.py")
    chat.stop()
    chat.running.clear()
    chat.start()
    rounds()
    assert turn.does("Read b.py") is post
    chat.stop()
    chat.rig.person(control.cancel, "t1")
    post.date -= 3 * 86400  # too old to delete
    chat.start()
    eventually(lambda: (post.text, post.buttons) == ("Ended.", {}))


def test_a_post_that_may_have_arrived_is_not_repeated_and_its_button_clears_it(
    chat, telegram, rounds
):
    telegram.drop("sendMessage")
    turn = Turn(chat)
    [post] = eventually(lambda: telegram.progress)
    rounds()
    turn.ends()
    telegram.tap(post, "Stop")
    eventually(lambda: post.deleted)
    assert len(telegram.progress) == 1


def test_edits_keep_their_distance(chat, telegram, monkeypatch, rounds):
    monkeypatch.setattr(pacing, "PROGRESS_GAP", 600)
    chat.configure("progress_after = 0").start()
    for text in "one", "two":
        chat.hears(text, topic=7)
    shows(chat, "has not read its inbox")
    rounds()
    chat.answer("alpha", "Done")
    assert [post.text for post in chat.settle()] == ["Done"]
    assert len(telegram.progress) == 1


def test_a_send_only_bot_shows_it_while_its_gateway_waits(chat, telegram):
    send_only = 'telegram = { token_env = "BETA_TOKEN", receive = false }'
    chat.configure("progress_after = 0", alpha="", beta=send_only).start()
    origin = {"chat": FORUM, "topic": 9, "awaited": True}
    chat.rig.agent("alpha")(messages.send, "beta", "Help", origin=origin)
    post = shows(chat, "beta · t1")
    assert (post.by, post.topic) == ("beta", 9)


def test_steps_stay_from_other_chats_and_from_a_tokens_holder(chat):
    turn = Turn(chat, to="alpha")
    turn.does("cat secret")
    account = chat.rig.system(routing.accounts)["alpha"]
    [request], _ = chat.rig.system(rules.survey, account)
    in_group = Caller(chat.rig.store, routing.Person(0, "").actor(FORUM))
    assert in_group(rules.step, request) == "Working"
    assert chat.rig.system(rules.step, request._replace(by_token=True)) == "Working"
