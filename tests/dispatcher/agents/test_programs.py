"""Each real program, through its driver, against the stand-in model."""

import re
import sys
from dataclasses import replace
from uuid import uuid4

import pytest

from bus.agents import REPORTS_COST, SETTINGS
from dispatcher.agents import AGENTS
from tests.dispatcher.agents.driving import IDENTITY, Driver
from tests.fakes import agents, tool_server
from tests.fakes.model import BAD_REQUEST, HANG, LOGGED_OUT, RATE_LIMIT, calls
from tests.fakes.model import model as model
from tests.fakes.model_apis import INPUT_TOKENS, OUTPUT_TOKENS

AWKWARD = "/help --version\n  Read @secret.txt, $HOME, !{ls}, {{args}} and é\u2028🚌.\n\nEnd"
SHELL = {
    "claude": ("Bash", "Bash(touch *)", calls("Bash", {"command": "touch made"})),
    "copilot": (
        "shell",
        "shell(touch)",
        calls("bash", {"command": "touch made", "description": "Make a file"}),
    ),
    "gemini": (
        "run_shell_command",
        "run_shell_command(touch)",
        calls("run_shell_command", {"command": "touch made"}),
    ),
}


@pytest.fixture(params=AGENTS)
def driver(request, tmp_path, model):
    return Driver(request.param, tmp_path, model)


def only(*names):
    return pytest.mark.parametrize("driver", names, indirect=True)


def honouring(setting):
    return only(*(name for name, settings in SETTINGS.items() if setting in settings))


def test_every_agent_has_its_settings_and_a_stand_in():
    assert set(AGENTS) == set(SETTINGS) == set(agents.NAMES) >= REPORTS_COST


def test_a_conversation(driver, model):
    (driver.cwd / "secret.txt").write_text("Not for the model")
    model.script = answer = "HTTP 429 and /login are only words here.\n\n  é\u2028🚌"
    first = driver.run(AWKWARD, model="chosen", persona='Be a "pirate".\nAlways.')
    request = model.requests[-1]
    assert (first.outcome, first.text, list(first.denied_tools)) == ("answered", answer, [])
    assert (first.input_tokens, first.output_tokens) == (INPUT_TOKENS, OUTPUT_TOKENS)
    assert (first.cost_usd > 0) == (driver.name in REPORTS_COST)
    assert request.model == "chosen"
    assert AWKWARD in request.prompt
    assert 'Be a "pirate".\nAlways.' in request.text
    assert "Not for the model" not in request.text

    model.script = "Second answer"
    second = driver.run("-x", model="chosen", persona="Be a poet.", session=first.session)
    request = model.requests[-1]
    assert (second.outcome, second.text) == ("answered", "Second answer")
    assert second.session == first.session
    assert AWKWARD in request.text
    assert "Be a poet." in request.text
    for figure in ("input_tokens", "output_tokens", "cost_usd"):
        turns = 2 if figure in second.running_totals else 1
        assert getattr(second, figure) == pytest.approx(turns * getattr(first, figure))


@only("claude", "codex", "copilot", "gemini")
def test_the_tools_of_a_slow_server_work_even_when_read_only(driver, model):
    before = {path: path.read_bytes() for path in driver.home.rglob("*") if path.is_file()}
    model.script = calls("whoami")
    report = driver.run(tool_server=[sys.executable, tool_server.__file__, "3"], read_only=True)
    assert report.outcome == "answered"
    assert all(f"{name}={value}" in report.text for name, value in IDENTITY.items())
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize(
    ("refusal", "outcome"),
    [(RATE_LIMIT, "rate_limited"), (LOGGED_OUT, "logged_out"), (BAD_REQUEST, "failed")],
    ids=["429", "401", "400"],
)
def test_a_refusal_by_the_model(driver, model, refusal, outcome):
    model.script = refusal
    report = driver.run()
    assert report.outcome == outcome
    assert str(refusal.status) in report.text or refusal.message in report.text


def test_never_logged_in(driver):
    kept = ("PATH", "COPILOT_CACHE_HOME")
    driver.env = {name: value for name, value in driver.env.items() if name in kept}
    driver.env["HOME"] = str(driver.cwd)
    assert driver.run().outcome == "logged_out"


@only("hermes")
def test_hermes_fails_on_an_empty_reply_or_an_error_of_several_lines(driver, model):
    model.script = ""
    assert driver.run().outcome == "failed"
    model.script = replace(RATE_LIMIT, message="Slow down.\nSee the manual.")
    assert driver.run().outcome == "rate_limited"


def test_a_session_that_is_gone(driver, model):
    assert driver.run(session=str(uuid4())).outcome == "session_lost"
    assert not model.requests


def test_a_killed_turn_is_resumed(driver, model):
    model.script = HANG
    turn = driver.turn("Remember the walrus")
    with driver.running(turn):
        model.wait_for()
    session = driver.report(turn, None).session
    assert session

    model.script = "Carried on"
    report = driver.run("Go on", session=session)
    # A program may not have saved the session by the time that it is killed.
    if report.outcome != "session_lost":
        assert (report.outcome, report.text, report.session) == ("answered", "Carried on", session)


@only("claude", "codex", "copilot", "gemini")
def test_a_huge_prompt_arrives_whole_or_fails_with_the_reason(driver, model):
    prompt = "word " * 1_400_000 + "end"
    report = driver.run(prompt)
    if report.outcome == "answered":
        assert prompt in model.requests[-1].prompt
    else:
        assert report.outcome == "failed"
        assert re.search("too long|exceeds", report.text[:200])


@honouring("allowed_tools")
def test_a_tool_is_denied_until_it_is_allowed(driver, model):
    name, narrowed, model.script = SHELL[driver.name]
    report = driver.run()
    assert (report.outcome, report.denied_tools) == ("answered", [name])
    assert not (driver.cwd / "made").exists()

    assert not driver.run(allowed_tools=[narrowed]).denied_tools
    assert (driver.cwd / "made").exists()


@honouring("denied_tools")
def test_denying_beats_allowing(driver, model):
    name, narrowed, model.script = SHELL[driver.name]
    assert driver.run(allowed_tools=[name], denied_tools=[narrowed]).denied_tools == [name]
    assert not (driver.cwd / "made").exists()


@honouring("allowed_tools")
def test_read_only_beats_allowing(driver, model):
    path = driver.cwd / "made"
    allowed, tool, arguments = {
        "claude": ("Write", "Write", {"file_path": str(path), "content": "x"}),
        "copilot": ("write", "create", {"path": str(path), "file_text": "x"}),
        "gemini": ("write_file", "write_file", {"file_path": str(path), "content": "x"}),
    }[driver.name]
    model.script = calls(tool, arguments)
    assert driver.run(allowed_tools=[allowed], read_only=True).outcome == "answered"
    assert not path.exists()
    driver.run(allowed_tools=[allowed])
    assert path.exists()


@only("claude")
def test_claude_without_memory(driver, model):
    driver.run()
    driver.run(memory=False)
    assert ["MEMORY.md" in request.text for request in model.requests] == [True, False]


@only("codex")
def test_codex_with_a_profile_and_a_model_that_would_hide_tools(driver, model):
    (driver.home / ".codex/new.config.toml").write_text('model = "gpt-6.3-astra"')
    model.script = calls("whoami")
    assert "BUS_RUN=7" in driver.run(profile="new").text
    assert model.requests[-1].model == "gpt-6.3-astra"


@only("codex")
def test_codex_may_not_leave_a_read_only_sandbox(driver, model):
    leave = {"sandbox_permissions": "require_escalated", "justification": "To write"}
    model.script = calls("exec_command", {"cmd": "touch made", **leave})
    assert driver.run(read_only=True).denied_tools == ["exec_command"]
    assert "`read-only`" in model.requests[0].text
    assert not (driver.cwd / "made").exists()


@only("gemini")
def test_gemini_keeps_the_users_instructions_and_policies(driver, model):
    rule = '[[rule]]\ntoolName = "glob"\ndecision = "deny"\npriority = 1'
    agents.write(driver.home / ".gemini/policies/mine.toml", rule)
    agents.write(driver.home / ".gemini/GEMINI.md", "I like tea.")
    driver.run(persona="Be a poet.")
    assert "I like tea." in model.requests[0].text
    assert "glob" not in model.requests[0].tools
    assert "enter_plan_mode" not in model.requests[0].tools  # leaving it would approve everything


@only("hermes")
def test_hermes_answers_without_its_noise_and_reports_a_denial(driver, model):
    approvals = {"mode": "manual", "timeout": 1}
    agents.hermes(driver.home, model.url, profile="coder", approvals=approvals)
    (driver.cwd / "kept").mkdir()
    answer = "I may not.\nIts record masks this: sk-abcdefghijklmnopqrstuvwxyz123456"
    model.script = calls("terminal", {"command": "rm -rf ./kept"}, then=lambda _: answer)
    report = driver.run(profile="coder")
    assert (report.text, report.denied_tools) == (answer, ["terminal"])
    assert (driver.cwd / "kept").exists()
    assert (driver.home / ".hermes/profiles/coder/state.db").exists()


@only("hermes")
def test_hermes_without_memory(driver, model):
    agents.write(driver.home / ".hermes/memories/MEMORY.md", "The user likes tea.")
    driver.run()
    driver.run(memory=False)
    assert ["likes tea" in request.text for request in model.requests] == [True, False]


@only("hermes")
def test_hermes_reads_a_long_prompt_from_a_file(driver, model):
    def read_it(request):
        return calls("read_file", {"path": re.search(r"the file (.*\.txt)", request.prompt)[1]})

    model.script = read_it
    turn = driver.turn(prompt := "The walrus\n" + "and more\n" * 300_000)
    with driver.running(turn) as process:
        status = process.wait()
    assert "The walrus" in driver.report(turn, status).text
    assert (turn.folder / "message.txt").read_text() == prompt
