import pytest

from bus.base.states import Outcome
from bus.queue.runs import Result
from bus.work import dispatch, steering
from tests.rig import eventually


@pytest.fixture
def turn(chat, telegram):
    """Ann's request to an agent, which is working on it."""
    chat.configure(alpha='agent = "claude"').start()
    request = telegram.say("Build it", to="alpha")
    chat.asked("alpha")
    (job,) = chat.rig.system(dispatch.cycle, {}, (), ["alpha"]).new
    return request, job.token


def test_a_reply_to_ones_own_request_joins_its_turn(chat, telegram, turn):
    request, token = turn

    def taken():
        return chat.rig.system(steering.take, token, can_join=True)

    telegram.say("In blue", to="alpha", replying=request)
    eventually(taken)
    (notice,) = chat.settle()
    assert "It joined the turn of alpha on t1" in notice.text
    telegram.say("And round", to="alpha", replying=notice)
    eventually(lambda: len(taken()) == 2)
    chat.settle()
    chat.rig.system(dispatch.cycle, {token: Result(Outcome.ANSWERED, "Built")}, (), ())
    assert [(post.text, post.replying) for post in chat.settle()[2:]] == [("Built", request)]


def test_a_reply_that_nobody_takes_is_said_to_be_a_follow_up(chat, turn, monkeypatch):
    monkeypatch.setattr(steering, "OFFER_SECONDS", 0)
    (notice,) = chat.hears("In blue", to="alpha", replying=turn[0])
    assert "alpha gets it as a follow-up on t1" in notice.text
