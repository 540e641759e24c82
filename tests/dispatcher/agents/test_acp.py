"""The `acp` setting, and the ACP driver with a program that the test plays."""

import json
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bus.base.permissions import PermissionRequest, Verdict
from dispatcher.agents import acp
from dispatcher.agents.contract import Turn
from dispatcher.agents.events import Denied, Ended, Said, Send, ToolCall, Used
from tests.fakes import acp_agent
from tests.fakes.agents import write

TOKENS = {"inputTokens": 100, "outputTokens": 10}
NO_TOKENS = dict.fromkeys(TOKENS, 0)
STEERS = {"_meta": {"steering": {"supported": True}}}
KINDS = ("allow_always", "allow_once", "reject_always", "reject_once")


class Program:
    """Plays the program's side. `events` has all that the driver made of it."""

    def __init__(self, hello=None, opened=None, **settings):
        where = {"folder": Path("/run"), "cwd": Path("/work"), "env": {}, "identity": {}}
        self.driver = acp.drive(Turn(prompt="Do it", tool_server=[], **where, **settings), {})
        self.events = list(self.driver.begin())
        self.respond({"protocolVersion": 1, **(hello or {})})
        if not settings.get("session") and not self.ended:
            self.respond({"sessionId": "s", **(opened or {})})

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def sent(self):
        return self.of(Send)[-1].message

    @property
    def prompt(self):
        return self.sent["params"]["prompt"][0]["text"]

    @property
    def ended(self):
        return next((event[:2] for event in self.of(Ended)), None)

    def write(self, **message):
        self.events += self.driver.receive(message)

    def respond(self, result=None, **error):
        self.write(id=max(self.driver.calls), result=result, **error)

    def update(self, kind, /, **fields):
        self.write(method="session/update", params={"update": {"sessionUpdate": kind, **fields}})

    def say(self, text):
        self.update("agent_message_chunk", content={"type": "text", "text": text})

    def use_tool(self):
        self.update("tool_call", toolCallId="t", title="ls", status="completed")

    def stop(self, text="", usage=TOKENS, reason="end_turn"):
        self.say(text)
        self.write(id=min(self.driver.calls), result={"stopReason": reason, "usage": usage})

    def ask(self, kinds=KINDS, **call):
        options = [{"kind": kind, "optionId": kind} for kind in kinds]
        params = {"toolCall": {"toolCallId": "t", **call}, "options": options}
        self.write(id=0, method="session/request_permission", params=params)
        return self.events[-1]

    def answer(self, request, *verdict):
        self.events += self.driver.answer(request.id, Verdict(*verdict))
        return self.sent["result"]["outcome"].get("optionId")


@settings(max_examples=25, derandomize=True)
@given(st.lists(st.text("ab é\n\u2028")))
def test_the_answer_is_what_follows_the_last_tool(pieces):
    program = Program()
    program.say("Let me look")
    program.use_tool()
    for piece in pieces:
        program.say(piece)
    program.stop()
    assert program.ended == ("answered", "".join(pieces))


@pytest.mark.parametrize(
    ("text", "usage", "outcome"),
    [
        ("Error: 429 Rate limit exceeded", NO_TOKENS, "rate_limited"),
        ("Error: 429 Rate limit exceeded", None, "rate_limited"),
        ("Error: 429 Rate limit exceeded", TOKENS, "answered"),
        ("API call failed after 3 retries: HTTP 429", None, "rate_limited"),
        ("exceeded retry limit, last status: 429 Too Many Requests", None, "rate_limited"),
        ("Sorry, your quota is spent", NO_TOKENS, "rate_limited"),
        ("Error: 401 Unauthorized", NO_TOKENS, "logged_out"),
        ("Error: the roof fell in", NO_TOKENS, "failed"),
        ("Error: that file has a typo", None, "answered"),
        ("HTTP 429 means too many requests", None, "answered"),
        ("My provider counts no tokens", NO_TOKENS, "answered"),
        ("", NO_TOKENS, "failed"),
    ],
)
def test_an_error_is_told_from_an_answer(text, usage, outcome):
    program = Program()
    program.stop(text, usage)
    assert program.ended[0] == outcome


@pytest.mark.parametrize(("usage", "outcome"), [(NO_TOKENS, "rate_limited"), (TOKENS, "answered")])
def test_an_error_after_some_work_is_checked_with_another_prompt(usage, outcome):
    program = Program()
    program.use_tool()
    program.stop("Error: 429")
    assert not program.ended
    program.stop("Error: 429", usage)
    assert program.ended == (outcome, "Error: 429")


def test_a_rate_limit_that_keeps_following_some_work_is_no_answer():
    program = Program()
    while not program.ended:
        program.use_tool()
        program.stop("Error: 429")
    assert program.ended[0] == "rate_limited"


@pytest.mark.parametrize("reason", ["max_tokens", "max_turn_requests", "refusal", "cancelled"])
def test_a_turn_that_stops_early_fails_with_what_was_said(reason):
    program = Program()
    program.stop("Half of", reason=reason)
    assert program.ended[0] == "failed"
    assert program.ended[1].endswith("\n\nHalf of")


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        ({"code": -32000, "message": "Who are you?"}, "logged_out"),
        ({"code": 429, "message": "Later"}, "rate_limited"),
        ({"code": -32603, "message": "Oops", "data": {"errorKind": "rate_limit"}}, "rate_limited"),
        ({"code": -32603, "message": "Prompt is too long"}, "context_full"),
        ({"code": -32603, "message": "Oops"}, "failed"),
    ],
)
def test_an_error_response_is_classified(error, outcome):
    program = Program()
    program.respond(error=error)
    assert program.ended[0] == outcome
    assert error["message"] in program.ended[1]


def test_another_version_of_the_protocol_is_refused():
    assert "version 2" in Program({"protocolVersion": 2}).ended[1]


def test_an_unknown_request_is_refused_and_an_unknown_notification_is_ignored():
    program = Program()
    program.write(id="x", method="terminal/create", params={})
    program.write(method="_news", params={})
    program.write(id=99, result={})
    assert (program.sent["id"], program.sent["error"]["code"]) == ("x", -32601)
    assert not program.ended


def test_loading_discards_the_history_and_a_failure_loses_the_session():
    program, lost = (
        Program({"agentCapabilities": {"loadSession": True}}, session="s") for _ in "ab"
    )
    program.say("An old answer")
    program.respond(None)
    program.stop("New")
    assert (program.ended, program.of(Said)) == (("answered", "New"), [Said("New")])
    lost.respond(error={"code": -32603, "message": "Service failure"})
    assert lost.ended[0] == "session_lost"


def test_a_model_is_chosen_or_the_run_fails():
    assert Program(model="big", opened={"models": {"x": 1}}).sent["params"]["modelId"] == "big"
    assert "no choice of model" in Program(model="big").ended[1]


def test_cached_tokens_and_dollars_are_counted():
    program = Program()
    program.update("usage_update", cost={"amount": 0.5, "currency": "USD"})
    program.stop("Done", TOKENS | {"cachedReadTokens": 900, "totalTokens": 1010})
    assert program.of(Used)[-1] == Used(1000, 10, 0.5, frozenset({"cost_usd"}))


def test_a_permission_is_only_ever_given_once():
    program = Program()
    assert program.answer(program.ask(), True) == "allow_once"
    assert program.answer(program.ask(), False) == "reject_once"


def test_what_cannot_be_allowed_once_is_denied_with_that_reason_and_nobody_is_asked():
    program = Program()
    assert isinstance(program.ask(["allow_always", "reject_once"]), Denied)
    assert program.sent["result"]["outcome"]["optionId"] == "reject_once"
    assert not program.of(PermissionRequest)
    program.stop()
    assert "no way to allow it only once" in program.prompt


def test_a_title_is_not_taken_for_the_command_or_for_a_tool_of_the_bus():
    request = Program().ask(kind="execute", title="bus_send")
    assert (request.kind, request.targets, request.detail) == ("command", (), "bus_send")
    assert isinstance(Program().ask(title="bus_depot_close"), PermissionRequest)
    assert Program().ask(title="mcp__bus__send").message["result"]["outcome"]["optionId"]


def test_a_request_has_every_path_of_its_call():
    program = Program()
    program.update("tool_call", toolCallId="t", kind="move", locations=[{"path": "a/../b"}])
    request = program.ask(content=[{"type": "diff", "path": "/c", "newText": "new"}])
    assert (request.kind, request.targets) == ("edit", ("/work/b", "/c"))
    assert "+new" in request.detail
    assert program.of(ToolCall) == [ToolCall("Edit: /work/b, /c")]


def test_a_denial_that_cancels_the_prompt_does_not_end_the_turn():
    program = Program()
    program.answer(program.ask(kind="execute", rawInput={"command": ["rm", "a b"]}), False, "No!")
    program.stop(reason="cancelled")
    assert "rm 'a b'\nNo!" in program.prompt
    program.stop("Kept")
    assert program.ended == ("answered", "Kept")


def test_a_request_that_the_program_gives_up_is_closed():
    program = Program()
    request = program.ask()
    program.update("tool_call_update", toolCallId="t", status="failed")
    assert program.of(Denied) == [Denied(request)]
    assert not list(program.driver.answer(request.id, Verdict(True)))


@pytest.mark.parametrize("outcome", ["injected", "promptRequired"])
def test_steering_is_used_where_it_is_advertised(outcome):
    assert not Program().driver.can_steer
    program = Program(STEERS)
    assert program.driver.can_steer
    program.events += program.driver.steer("Make it teal")
    assert (program.sent["method"], program.prompt) == ("_session/steering", "Make it teal")
    program.stop("Painted")
    assert not program.ended
    program.respond({"outcome": outcome})
    if outcome != "injected":
        assert (program.sent["method"], program.prompt) == ("session/prompt", "Make it teal")
        program.stop("Repainted")
    assert program.ended[1] == ("Painted" if outcome == "injected" else "Painted\n\nRepainted")


def test_a_program_is_a_bot_in_one_line(rig):
    command = json.dumps([sys.executable, acp_agent.__file__])
    rig.configure(
        f'[bots.echo]\nacp = {command}\nargs = ["-x"]\npersona = "Be brief."\nkeep_warm = 0'
    )
    rig.serve()
    answer = rig.run("ask", "echo", "The walrus").stdout
    assert all(part in answer for part in ("Be brief.", "The walrus", "['-x']"))
    assert "acp" in rig.run("peers").stdout
    assert sys.executable in rig.run("doctor", status=None).stdout
    assert "program's own command" in rig.run("chat", "t1", status=1).stderr

    # It cannot resume, so a new session is given the conversation so far.
    assert "The walrus" in rig.run("ask", "echo", "And then?", "--task", "t1").stdout


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ('acp = ["x"]\nagent = "claude"', "only one of"),
        ('acp = ["x"]\ncommand = ["x"]', "only one of"),
        ('acp = ["x"]\nprofile = "p"', "no way to honour profile"),
        ('acp = ["x"]\ndaily_budget_usd = 1', "reports no cost"),
        ('agent = "acp"', "name the program"),
        ("acp = []", "bots.other.acp"),
    ],
)
def test_what_it_cannot_honour_is_refused(rig, lines, reason):
    write(rig.home.path / "bus.toml", f"[bots.other]\n{lines}")
    assert reason in rig.run("peers", status=None).stderr


def test_its_command_is_hidden_from_other_workers(rig):
    rig.env["BUS_BOTS__OTHER__ACP"] = '["agent", "--key=secret"]'
    rig.configure('[bots.nosy]\ncommand = ["printenv", "BUS_BOTS"]').serve()
    assert json.loads(rig.run("ask", "nosy", "Hi").stdout) == {"other": {"acp": ["hidden"]}}
