"""Remote bots, against the SDK's stock server. Most tests make each call here, with no daemon."""

import json
import signal
import socket
from contextlib import aclosing

import anyio
import pytest
from a2a.types import Part
from starlette.responses import RedirectResponse, Response, StreamingResponse

from adapters.a2a import parts
from adapters.a2a.call import Call
from adapters.a2a.probing import diagnose
from adapters.a2a.remote_agent import RemoteAgent
from bus.admin.status import status
from bus.base.states import Outcome
from bus.board import questions
from bus.core import deliveries, file_store
from bus.errors import ConfigError
from bus.queue import waiting
from bus.work import control, dispatch, messages
from dispatcher import environment
from dispatcher.steps import RunAborted, Steps
from tests.fakes.a2a_agent import DESCRIPTION, Agent
from tests.rig import eventually

KINDS = [
    ("JSONRPC", "1.0", True),
    ("JSONRPC", "1.0", False),
    ("HTTP+JSON", "1.0", True),
    ("HTTP+JSON", "1.0", False),
    ("JSONRPC", "0.3", True),
    ("JSONRPC", "0.3", False),
    ("HTTP+JSON", "0.3", True),
]
every_kind = pytest.mark.parametrize("agent", KINDS, indirect=True, ids=str)


@pytest.fixture
def agent(request, rig, monkeypatch):
    with Agent(*getattr(request, "param", ())) as agent:
        agent.token = "sesame"
        monkeypatch.setenv("TRAVEL_TOKEN", "sesame\n")
        configure(rig, agent.url)
        yield agent


def configure(rig, url, more=""):
    remote = f'{{ url = "{url}", token_env = "TRAVEL_TOKEN" }}'
    rig.configure(f"[bots.travel]\na2a = {remote}\nretry_delay = 0\n{more}")


def send(rig, body, **options):
    return rig.person(messages.send, "travel", body, **options)


def call(rig, stop=None, when=None):
    """Make the next run, and return its message. It is told to `stop` once `when` holds."""
    (job,) = rig.system(dispatch.cycle, {}, (), ["travel"]).new
    steps = Steps(rig.home, job, None, 30)

    async def stop_it():
        await anyio.to_thread.run_sync(eventually, when)
        steps.stop(stop)

    async def run():
        agent = RemoteAgent(rig.store, job.settings.a2a)
        async with aclosing(agent), anyio.create_task_group() as group:
            if stop:
                group.start_soon(stop_it)
            try:
                return await Call(rig.system, agent, steps).run()
            except RunAborted as aborted:
                return aborted.result

    rig.system(dispatch.cycle, {job.token: anyio.run(run)}, (), ())
    return rig.person.block(waiting.wait, job.message_id, 0)


def ask(rig, body, **options):
    send(rig, body, **options)
    return call(rig)


def paused(rig):
    return str(rig.person(status).bots)


@every_kind
def test_each_form_of_answer_comes_back(rig, agent):
    answers = {"hé": "hé", "bare": "no task", "closing": "last words", "pieces": "Hello there"}
    assert {body: ask(rig, body).response for body in answers} == answers

    file = file_store.store(rig.person, "map.png", [bytes(range(256))])
    answer = ask(rig, '{"seats": 2}', files=[file.id])
    assert agent.messages[-1].parts[0].HasField("data")
    assert answer.response == '{"seats": 2}'
    (back,) = answer.response_files
    assert (back.name, *file_store.read(rig.person, back)) == ("map.png", bytes(range(256)))


@every_kind
def test_input_required_is_a_question(rig, agent):
    assert ask(rig, "ask").status == "pending"
    for answer in ("again", "Paris"):  # the same words a second time are a new question
        (question,) = rig.person(questions.decisions)
        assert (question.asker, question.text) == ("travel", "Which city?")
        rig.person(questions.decide, question.id, answer)
        message = call(rig)
    assert message.response == "after ask\n\nafter again\n\nParis"
    assert len({one.task_id for one in agent.messages}) == 1


@every_kind
def test_a_released_run_is_picked_up(rig, agent):
    send(rig, "slow")
    assert call(rig, Outcome.RELEASED, lambda: agent.messages).status == "pending"
    asked = len(agent.requests)
    agent.intercept = lambda _: agent.go.set() if len(agent.requests) > asked + 2 else None
    assert call(rig).response == "slow"
    assert len(agent.messages) == 1


def test_a_follow_up_keeps_the_context(rig, agent):
    task = ask(rig, "bare").task
    ask(rig, "two", task=task)
    ask(rig, "three", task=task, fresh=True)
    ask(rig, "four", task=task)
    ask(rig, "another card")
    one, two, three, four, other = (message.context_id for message in agent.messages)
    assert one == two != three == four != other


def test_a_typed_answer_that_does_not_fit_is_asked_for_again(rig, agent):
    agent.script = [[Part(text="many")], [Part(text="Here:"), parts.of_text('{"n": 2}')]]
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    assert ask(rig, "How many?", schema=schema).status == "pending"
    assert json.loads(call(rig).response) == {"n": 2}
    first, second = (parts.text_of(message.parts) for message in agent.messages)
    assert '"integer"' in first
    assert "not accepted" in second


def test_a_failed_task_is_tried_again_and_a_rejected_one_is_not(rig, agent):
    assert ask(rig, "reject").error == "travel's task ended as rejected: No seats"
    ask(rig, "failed"), call(rig)
    assert call(rig).error == "After 3 attempts: travel's task ended as failed: No seats"
    assert len({message.message_id for message in agent.messages}) == 4


def test_a_task_that_the_agent_lost_is_sent_again_and_the_answer_kept(rig, agent):
    ask(rig, "ask")
    rig.person(questions.decide, 1, "Paris")
    agent.forget()
    assert call(rig).status == "pending"
    assert call(rig).response == "after ask\n\nParis"


def test_a_timeout_cancels_the_task_and_the_retry_is_a_new_one(rig, agent):
    send(rig, "slow")
    call(rig, Outcome.TIMEOUT, lambda: agent.messages)
    (cancel,) = rig.person(deliveries.deliveries)
    assert cancel.payload["task"] == agent.messages[0].task_id
    agent.go.set()
    assert call(rig).response == "slow"
    assert agent.messages[0].message_id != agent.messages[1].message_id


def test_a_cancel_that_overtakes_the_send_is_passed_on(rig, agent):
    sent = send(rig, "slow")
    agent.intercept = lambda r: r.method == "POST" and rig.person(control.cancel, sent.id) and None
    call(rig, Outcome.CANCELLED, lambda: len(agent.requests) > 1)
    (cancel,) = rig.person(deliveries.deliveries)
    assert cancel.payload["task"] == agent.messages[0].task_id


@pytest.mark.parametrize(
    ("code", "said"), [(429, "cools down"), (401, "refused the token in TRAVEL_TOKEN")]
)
def test_a_refusal_holds_the_bot_and_keeps_the_message(rig, agent, code, said):
    agent.intercept = lambda request: request.method == "POST" and Response(status_code=code)
    assert ask(rig, "hi").status == "pending"
    assert said in paused(rig)
    assert not diagnose(rig.store)[0].ok
    agent.intercept = None
    rig.person(control.resume, "travel")
    assert call(rig).response == "hi"
    assert diagnose(rig.store)[0].ok


def test_an_agent_that_is_down_is_paused_with_its_messages(rig, agent):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        configure(rig, f"http://127.0.0.1:{deaf.getsockname()[1]}")
        send(rig, "one"), send(rig, "two")
        assert [call(rig).status, call(rig).status] == ["pending", "pending"]
        assert "cannot be reached" in paused(rig)
        assert "cannot be reached" in diagnose(rig.store)[0].detail


def test_nothing_goes_to_another_origin(rig, agent):
    with Agent() as other:
        agent.advertised = other.url
        agent.script = [[Part(url=f"{other.url}/map.png")]]
        assert ask(rig, "hi").response == f"{other.url}/map.png"

        configure(rig, f"{agent.url}/old", "attempts = 1")
        target = agent.url
        card = "/.well-known/agent-card.json"
        agent.intercept = lambda r: "old" in r.url.path and RedirectResponse(target + card)
        assert ask(rig, "hi").response == "hi"
        target = other.url
        assert f"redirects to {other.url}" in ask(rig, "hi").error
        assert not other.requests


def endless(media_type):
    async def pieces():
        while True:
            yield b"x" * 2**16
            await anyio.sleep(0)

    return StreamingResponse(pieces(), media_type=media_type)


@pytest.mark.parametrize(
    ("method", "response", "said"),
    [
        ("GET", lambda: endless("application/json"), "card is too large"),
        ("POST", lambda: endless("application/json"), "limits.max_message_bytes"),
        ("POST", lambda: endless("text/event-stream"), "limits.max_message_bytes"),
        ("POST", lambda: Response(b"x", headers={"Content-Encoding": "gzip"}), "compressed"),
        ("GET", lambda: Response("<html>"), "does not answer as an A2A agent"),
        ("GET", lambda: Response("{}"), "neither JSONRPC nor HTTP+JSON"),
        ("POST", lambda: Response('{"result": 5}'), "does not answer as an A2A agent"),
        ("POST", lambda: Response(media_type="text/event-stream"), "with no answer"),
        ("POST", lambda: Response(status_code=503), "503 Service Unavailable"),
        ("POST", lambda: Response('{"error": {"code": 1, "message": "sesame?"}}'), "(hidden)?"),
    ],
)
def test_a_bad_response_fails_its_message_and_says_why(rig, agent, method, response, said):
    configure(rig, agent.url, "attempts = 1\n[limits]\nmax_message_bytes = 99\nmax_file_bytes = 99")
    agent.intercept = lambda request: request.method == method and response()
    assert said in ask(rig, "hi").error


def test_an_answer_keeps_to_the_limits(rig, agent):
    configure(rig, agent.url, "[limits]\nmax_message_bytes = 99\nmax_file_bytes = 99")
    agent.script = [[Part(text="x" * 100)], [Part(raw=b"x" * 100, filename="a.txt")]]
    assert "limits.max_message_bytes" in ask(rig, "text").error
    assert "limits.max_file_bytes" in ask(rig, "file").error


def test_workers_do_not_get_the_token(rig, agent):
    assert "TRAVEL_TOKEN" not in environment.inherited(rig.home, rig.store.settings)


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ('a2a = "agents.example"', "http://"),
        ('a2a = "https://me:secret@agents.example"', "token_env"),
        ('a2a = "https://agents.example"\ncommand = "cat"', "only one of"),
        ('a2a = "https://agents.example"\nworktree = true', "needs a command"),
    ],
)
def test_a_wrong_setting_is_refused(rig, setting, said):
    with pytest.raises(ConfigError, match=said):
        assert rig.configure(f"[bots.travel]\n{setting}").store.settings


def test_a_daemon_describes_picks_up_and_cancels(rig, agent, monkeypatch):
    rig.serve()
    eventually(lambda: rig.person(messages.peers)[0].description == DESCRIPTION)
    sent = send(rig, "slow")
    for number in (signal.SIGKILL, signal.SIGTERM):
        eventually(lambda: "[working] Looking" in rig.run("logs", sent.id, status=None).stdout)
        rig.kill_daemon(number)
        rig.serve()
    agent.go.set()
    assert rig.person.block(waiting.wait, sent.id, 60).response == "slow"
    assert len(agent.messages) == 1

    agent.go.clear()
    for body, ready in (
        ("slow", lambda: len(agent.messages) == 2),
        ("ask", lambda: rig.person(questions.decisions)),
    ):
        sent = send(rig, body)
        eventually(ready)
        rig.person(control.cancel, sent.id)
        eventually(lambda: agent.messages[-1].task_id in agent.cancelled)
    assert "remote bot travel" in {one.name for one in rig.person(status).checks if one.ok}
    monkeypatch.delenv("TRAVEL_TOKEN")
    assert diagnose(rig.store)[0].ok
    assert "Traceback" not in rig.log
