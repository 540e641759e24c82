"""A told message joins the running turn or follows it, and its sender learns which."""

import pytest

from bus.base.states import Outcome, Status
from bus.errors import Refused
from bus.work import control, messages, steering
from tests.bus.privacy import World


class Telling:
    """A `tell` that has made its offer, and has not yet heard what became of it."""

    def __init__(self, caller, id, text):
        self.message = None
        self._steps = steering.tell(
            type(caller)(caller.store, caller.actor, admitted=True), id, text
        )
        self.look()

    def look(self):
        try:
            self.message or next(self._steps)
        except StopIteration as end:
            self.message = end.value
        return self.message


@pytest.fixture
def world(rig):
    return World(rig)


@pytest.fixture
def turn(rig, world):
    return world.start(rig.person(messages.send, "lead", "Build it").task)


def take(turn, can_join=True):
    return type(turn)(turn.store)(steering.take, turn.actor.run, can_join=can_join)


def joined(rig, turn, text="In blue"):
    telling = Telling(rig.person, turn.message.id, text)
    take(turn)
    assert telling.look().joined == turn.message.id
    return telling.message


def outcomes(rig):
    return [(one.status, one.response) for one in rig.show("t1").messages]


def test_it_passes_queued_follow_ups_and_ends_with_the_turns_answer(rig, world, turn):
    rig.person(messages.send, "lead", "Afterwards", task="t1")
    told = joined(rig, turn)
    assert take(turn) == {told.id: "[operator adds this. Your final text answers it too.]\nIn blue"}
    world.finish(turn, "Built")
    assert outcomes(rig) == [("done", "Built"), ("pending", None), ("done", "Built")]
    assert [one.message.body for one in world.work_off()] == ["Afterwards"]


@pytest.mark.parametrize("why", ["declined", "unheard", "ended", "replied", "lapsed"])
def test_one_that_cannot_join_is_the_next_follow_up(rig, world, turn, why, monkeypatch):
    if why == "unheard":
        monkeypatch.setattr(steering, "OFFER_SECONDS", 0)
    telling = Telling(rig.person, "t1", "In blue")
    if why == "ended":
        world.finish(turn, "Built")
    elif why == "replied":
        turn(messages.reply, turn.message.id, "Built")
    elif why == "lapsed":
        rig.skip_ahead(steering.OFFER_SECONDS + 1)
    monkeypatch.undo()
    assert take(turn, can_join=why != "declined") == {}
    assert telling.look().joined is None
    if why != "ended":
        world.finish(turn, "Built")
    assert [one.message.body for one in world.work_off()] == ["In blue"]


def test_another_attempt_is_reminded_of_it(rig, world, turn):
    joined(rig, turn)
    world.finish(turn, "Killed", Outcome.INTERRUPTED)
    again = world.start("t1")
    assert again.knows.count("In blue") == 1
    assert take(again) == {}
    world.finish(again, "Built")
    assert outcomes(rig) == [("done", "Built")] * 2


def test_cancelling_it_leaves_the_turn_running(rig, world, turn):
    rig.person(control.cancel, joined(rig, turn).id)
    assert rig.show("t1").state == "running"
    world.finish(turn, "Built")
    assert outcomes(rig) == [("done", "Built"), (Status.CANCELLED, None)]


def test_an_agent_cannot_tell_itself(turn):
    with pytest.raises(Refused, match="your own task"):
        turn.block(steering.tell, "t1", "Hello")
