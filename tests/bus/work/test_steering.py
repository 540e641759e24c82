"""A told message joins the running turn or follows it, and its sender learns which."""

from contextlib import suppress
from random import Random

import pytest

from bus.admin import status
from bus.base.states import Outcome, Status
from bus.board import compose
from bus.core import deliveries, file_store
from bus.core.agent_sessions import Usage
from bus.errors import Brake, Refused
from bus.queue import outbox
from bus.queue.runs import Result
from bus.work import control, dispatch, messages, steering
from tests.bus.privacy import ANN, GROUP, SETTINGS, World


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


class ResumingWorld(World):
    """Its runs report a session, so later prompts do not retell the conversation."""

    def finish(self, worker, text="Done", outcome=Outcome.ANSWERED):
        figures = dict.fromkeys(("input_tokens", "output_tokens", "cost_usd"), 1)
        result = Result(outcome, text, Usage("session", figures))
        self.rig.system(dispatch.cycle, {worker.actor.run: result}, (), ())


@pytest.fixture
def world(rig):
    return ResumingWorld(rig)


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
    assert rig.person(status.status, "lead").bots[0].queued == 1
    world.finish(turn, "Built")
    assert outcomes(rig) == [("done", "Built"), ("pending", None), ("done", "Built")]
    assert rig.run("show", "t1").stdout.count("Built") == 1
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


@pytest.mark.parametrize("how", ["cancel 1", "cancel t1", "fail"])
def test_it_ends_as_the_turn_does_and_is_retried_with_it(rig, world, turn, how):
    joined(rig, turn)
    if how != "fail":
        rig.person(control.cancel, how.split()[1])
    world.finish(turn, "Broken", Outcome.UNUSABLE)
    assert outcomes(rig) == [("failed" if how == "fail" else "cancelled", None)] * 2
    assert rig.person(control.retry, "t1").body == "Build it"
    (again,) = world.work_off()
    assert "In blue" in again.knows
    assert [how for how, _ in outcomes(rig)[2:]] == ["done", "done"]


def test_the_boards_reply_box_reaches_the_turn(rig, turn):
    told = rig.person(compose.respond, "t1", "In blue").messages[-1]
    assert list(take(turn)) == [told.id]


def test_each_sender_hears_of_the_end_and_each_chat_once(rig, world):
    rig.configure(SETTINGS + 'webhook = "http://127.0.0.1:9/"')
    turn = world.start(world.write(GROUP, "lead", "Build it"))
    for chat in (GROUP, ANN, ANN):
        draft = outbox.Draft("lead", "More", task="t1")
        rig.person(steering.offer, rig.person(outbox.post, draft, origin={"chat": chat}).id)
    Telling(rig.agent("remote"), "t1", "And more")
    assert len(take(turn)) == 4
    world.finish(turn, "Built")
    owed = [one for one in rig.person(deliveries.deliveries) if one.kind.startswith("answer")]
    assert [one.payload.get("chat", one.channel) for one in owed] == [GROUP, ANN, "webhook"]


def test_a_token_shares_a_turn_with_nobody_else(rig, world):
    remote = rig.agent("remote", confined=True)
    turn = world.start(remote(messages.send, "lead", "Build it").task)
    own = Telling(remote, "t1", "In blue")
    assert Telling(rig.person, "t1", "The password is zebra").message.joined is None
    assert list(take(turn)) == [own.look().id]
    world.finish(turn)
    theirs = world.start("t1")
    with pytest.raises(Refused, match="may not read"):
        Telling(remote, "t1", "Say it again")
    assert take(theirs) == {}


def test_a_waiting_lead_is_woken_passes_it_on_and_hears_each_thing_once(rig, world, turn):
    helper = world.start(turn(messages.send, "helper", "Paint").task)
    joined(rig, turn, "Make it round")
    world.finish(turn, "Waiting")
    assert Telling(rig.person, "t1", "In blue").message.joined == turn.message.id
    woken = world.start("t1")
    Telling(woken, "t2", "Use the other tin")
    assert len(take(helper)) == 1
    world.finish(woken, "Still waiting")
    assert rig.show("t1").waits_for == "answers"
    world.finish(helper, "Two coats")
    last = world.start("t1")
    assert [
        last.knows.count(f"\n{text}") for text in ("Make it round", "In blue", "Two coats")
    ] == [0, 1, 1]
    world.finish(last, "Built")
    assert outcomes(rig) == [("done", "Built")] * 3


def test_a_message_with_files_joins(rig, turn):
    files = [file_store.store(rig.person, "a", [b"b"]).id]
    sent = rig.person(outbox.post, outbox.Draft("lead", "See", task="t1", files=files))
    rig.person(steering.offer, sent.id)
    assert [*take(turn)] == [sent.id]


def test_the_brakes_count_it(rig, world, turn):
    rig.configure(SETTINGS + "[limits]\n    max_run_messages = 2")
    helper = world.start(turn(messages.send, "helper", "Help").task)
    Telling(turn, "t2", "Faster")
    assert len(take(helper)) == 1
    with pytest.raises(Brake):
        Telling(turn, "t2", "Faster still")


@pytest.mark.parametrize("seed", range(12))
def test_whatever_happens_it_is_given_as_its_sender_was_told(rig, world, seed):
    chance, turn, tellings = Random(seed), None, []
    given = {}  # by message: each text that its answering turn had
    rig.person(messages.send, "lead", "Build it")
    endings = Outcome.ANSWERED, Outcome.INTERRUPTED, Outcome.RATE_LIMITED, Outcome.FAILED

    def start():
        world._heard.clear()
        rig.skip_ahead(3600)
        if worker := rig.show("t1").state == "queued" and world.start("t1"):
            worker.joined = {}
        return worker

    def finish(outcome):
        world.finish(turn, f"Answer {turn.message.id}", outcome)
        given[turn.message.id] = turn.knows + "".join(turn.joined.values())

    rig.configure(SETTINGS.replace('agent = "claude"', 'agent = "claude"\n    retry_delay = 0'))
    for step in range(50):
        match chance.choice(["tell", "tell", "take", "take", "send", "cancel", "lapse", "end"]):
            case "tell":
                tellings.append(Telling(rig.person, "t1", f"<told {step}>"))
            case "take" if turn:
                turn.joined |= take(turn, can_join=chance.random() < 0.8)
            case "send":
                rig.person(messages.send, "lead", "Next", task="t1")
            case "cancel":
                with suppress(Refused):
                    rig.person(control.cancel, chance.choice(rig.show("t1").messages).id)
            case "lapse":
                rig.skip_ahead(steering.OFFER_SECONDS + 1)
            case "end" if turn:
                turn = finish(chance.choice(endings))
        for telling in tellings:
            telling.look()
        turn = turn or start()
    while turn:
        turn = finish(Outcome.ANSWERED) or start()

    ended = {one.id: one for one in rig.show("t1").messages}
    assert any(ended[telling.look().id].status == "done" for telling in tellings)
    for said in (telling.look() for telling in tellings):
        told = ended[said.id]
        assert told.joined == said.joined
        assert told.status != "pending"
        assert not (told.joined and told.id in given)
        if told.status == "done":
            turn_id = told.joined or told.id
            assert told.response == f"Answer {turn_id}"
            assert told.finished_at == ended[turn_id].finished_at
            counts = {id: text.count(f"\n{told.body}") for id, text in given.items()}
            assert (counts[turn_id], sum(counts.values())) == (1, 1)
