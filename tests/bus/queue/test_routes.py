"""The brakes on messages that come from another bus."""

import pytest

from bus.base.states import Outcome
from bus.errors import Brake
from bus.integrations import a2a, remote_tasks
from bus.queue.outbox import Draft
from bus.queue.routes import Route
from bus.queue.runs import Result
from bus.work import dispatch, messages

URL = "https://agents.example/far"


@pytest.fixture(autouse=True)
def _bots(rig):
    rig.configure(f"""
        [limits]
        max_conversation_messages = 2
        [bots.neighbour]
        [bots.lead]
        agent = "claude"
        concurrency = 9
        [bots.far]
        a2a = "{URL}"
        """)


def start(rig, bot):
    live = rig.system(dispatch.live_tokens)
    (job,) = rig.system(dispatch.cycle, {}, live, [bot]).new
    return job.token


def arrive(rig, to, route, key="m"):
    return rig.agent("neighbour")(a2a.send, Draft(to, "Hello"), key, route=route)


def go_out(rig):
    rig.person(messages.send, "far", "Hello")
    token = start(rig, "far")
    return token, rig.system(remote_tasks.request, token, URL).route


def test_a_call_that_comes_to_wait_for_itself_is_refused(rig):
    call, route = go_out(rig)
    arrive(rig, "lead", route)
    turn = start(rig, "lead")
    rig.system(remote_tasks.refuse_cycle, call)
    rig.agent("lead", run=turn)(messages.send, "far", "You do it")
    rig.system(dispatch.cycle, {turn: Result(Outcome.ANSWERED, "Sent")}, [call], ())
    with pytest.raises(Brake, match="through another bus"):
        rig.system(remote_tasks.refuse_cycle, call)


def test_only_the_real_mark_stands_for_a_run(rig):
    _, route = go_out(rig)
    with pytest.raises(Brake, match="cycle"):
        arrive(rig, "far", route)
    assert arrive(rig, "far", Route(1, waiters=["1-guess", "", f"{10**30}-"])).message.id


def test_each_lap_counts_toward_one_conversation(rig):
    def lap(number):
        arrive(rig, "lead", Route(number, "wide"), f"m{number}")
        rig.agent("lead", run=start(rig, "lead"))(messages.send, "far", "Again")

    lap(1), lap(2)
    with pytest.raises(Brake, match="max_conversation_messages"):
        lap(3)
