"""Real programs as leads of the real daemon, against the stand-in model."""

import json

import pytest

from bus.queue import waiting
from bus.work import control, messages
from tests.dispatcher.agents.test_live import GUARDED
from tests.dispatcher.agents.test_workers import answer, coder, outcomes, send
from tests.fakes.model import in_turn
from tests.fakes.model_apis import INPUT_TOKENS, OUTPUT_TOKENS, Call, Refusal
from tests.rig import PATIENCE

LEADS = ["claude", "codex"]
TOO_LONG = {
    "claude": "prompt is too long: 250000 tokens > 200000 maximum",
    "codex": "Your input exceeds the context window of this model.",
}


def refusal(text):
    return Refusal(400, "invalid_request_error", text)


@pytest.mark.parametrize("agent", GUARDED)
def test_a_lead_is_resumed_with_its_answers_after_the_daemon_was_killed(agent, hire, rig, model):
    project = hire(agent, verify="sh -c 'echo checked >> verified'")
    rig.run("config", "bots.broken.command", json.dumps(["sh", "-c", "echo No disk >&2; exit 1"]))
    rig.run("config", "bots.broken.attempts", "1")
    rig.run("reload")
    model.script = in_turn(
        Call("send", {"to": "alice", "body": "Count the sheep"}),
        Call("send", {"to": "broken", "body": "Count the goats"}),
        Call("send", {"to": "broken", "body": "Sweep up", "reply": False}),
        "I will report when they answer.",
    )
    request = send(rig, "Take stock of the farm")
    rig.until(lambda: rig.show(request.task).waiting_on == ["alice"])
    assert "you are resumed" in model.requests[-1].results[0]
    assert "waiting for alice" in rig.run("board").stdout
    assert "I will report when they answer." in rig.run("show", request.task).stdout
    assert not (project / "verified").exists()

    rig.kill_daemon()
    model.script = "Twelve sheep, and the goats are uncounted."
    rig.agent("alice")(messages.reply, "t2", "There are twelve")
    rig.serve()
    assert answer(rig, request) == model.script
    resumed = model.requests[-1]
    assert "There are twelve" in resumed.prompt
    assert resumed.prompt.count("No disk") == 1
    assert "Take stock" not in resumed.prompt
    assert "I will report when they answer." in resumed.text
    assert outcomes(rig, request) == ["delegated", "answered"]
    assert (project / "verified").read_text() == "checked\n"
    rig.until(lambda: rig.show(request.task).column == "Needs review")  # nobody saw the sweep fail
    assert "2 failed" in rig.run("board").stdout

    delegate = in_turn(Call("send", {"to": "broken", "body": "Try again"}), "Asked again.")
    model.script = lambda request: "Still none." if "No disk" in request.prompt else delegate
    assert answer(rig, send(rig, "And the goats?", task=request.task)) == "Still none."  # warm


@pytest.mark.parametrize("agent", LEADS)
def test_a_task_goes_on_when_its_session_is_lost_or_full(agent, hire, rig, model):
    hire(agent, keep_warm=0, attempts=1)
    model.script = "Red or teal"
    answer(rig, first := send(rig, "Name two colours"))
    rig.run("stop")
    session = rig.show(first.task).runs[0].session
    for file in (rig.folder / "user").glob(f"**/*{session}*.jsonl"):
        file.unlink()
    rig.serve()
    model.script = "Teal it is"
    assert answer(rig, send(rig, "Go with the second", task=first.task)) == "Teal it is"
    assert "Red or teal" in model.requests[-1].prompt

    def is_new(request):
        return all(role != "assistant" for role, _ in request.messages)

    model.script = lambda request: "Painted" if is_new(request) else refusal(TOO_LONG[agent])
    assert answer(rig, send(rig, "Paint it", task=first.task)) == "Painted"
    assert "Teal it is" in model.requests[-1].prompt
    assert outcomes(rig, first)[1:] == ["session_lost", "answered", "context_full", "answered"]

    model.script = lambda request: "Anew" if is_new(request) else "As before"
    assert rig.run("ask", "coder", "And now?", "--task", first.task, "--fresh").stdout == "Anew\n"
    assert "Painted" in model.requests[-1].prompt

    model.script = refusal(TOO_LONG[agent])
    failed = rig.person.block(waiting.wait, send(rig, "A whole book").id, PATIENCE)
    assert "too long for the model by itself" in failed.error


@pytest.mark.parametrize("agent", LEADS)
def test_a_closed_account_pauses_the_bot_and_keeps_its_queue(agent, hire, rig, model):
    hire(agent, attempts=1, retry_delay=0)
    model.script = refusal("This organization has been disabled.")
    lone = send(rig, "Hello")
    rig.until(lambda: coder(rig).paused)
    rig.person(control.cancel, lone.id)
    rig.person(control.resume, "coder")

    model.script = refusal("Your contract has lapsed.")  # in words that the bus does not know
    sent = rig.person(messages.send_many, [messages.Draft("coder", f"<{one}>") for one in "abcd"])
    rig.until(lambda: coder(rig).paused)
    assert "lapsed" in coder(rig).reason
    assert (coder(rig).queued, coder(rig).failed) == (4, 0)

    rig.person(control.cancel, sent.pop().id)
    model.script = lambda request: refusal("Bad image") if "\n<a>" in request.text else "Back"
    rig.person(control.resume, "coder")
    ended = [rig.person.block(waiting.wait, one.id, PATIENCE).status for one in sent]
    assert ended == ["failed", "done", "done"]
    assert not coder(rig).paused


@pytest.mark.parametrize("agent", LEADS)
def test_a_trace_follows_a_lead_through_what_it_delegates(agent, hire, rig, model):
    hire(agent)
    delegate = in_turn(Call("send", {"to": "alice", "body": "Count the sheep"}), "I have asked.")
    model.script = lambda request: "Twelve." if "twelve" in request.prompt else delegate
    request = send(rig, "Take stock")
    rig.until(lambda: rig.show(request.task).waiting_on == ["alice"])
    rig.agent("alice")(messages.reply, "t2", "There are twelve")
    answer(rig, request)

    root, (cost,) = rig.json("trace", request.id), rig.json("costs")
    assert [(one["to_bot"], one["status"]) for one in root["children"]] == [("alice", "done")]
    assert [span["outcome"] for span in root["spans"] if span["activity"] == "running"] == [
        "delegated",
        "answered",
    ]
    assert root["tokens"] == cost["tokens"] == 3 * (INPUT_TOKENS + OUTPUT_TOKENS)
    assert root["cost_usd"] == cost["cost_usd"]
    assert (cost["cost_usd"] is None) == (agent == "codex")
