"""Each real program, through its driver, against the stand-in model.

What test_workers.py shows through the daemon is not repeated here.
"""

import re
import sys
from uuid import uuid4

import pytest

from bus.base.agents import PROGRAMS
from dispatcher.agents import AGENTS
from tests.dispatcher.agents.driving import IDENTITY, Driver
from tests.fakes import agents, tool_server
from tests.fakes.model import BAD_REQUEST, HANG, LOGGED_OUT, calls, in_turn
from tests.fakes.model_apis import Call


@pytest.fixture(params=AGENTS)
def driver(request, tmp_path, model):
    return Driver(request.param, tmp_path, model)


def only(*names):
    return pytest.mark.parametrize("driver", names, indirect=True)


def test_every_agent_has_its_settings_and_a_stand_in():
    assert set(PROGRAMS) == set(agents.NAMES)


@only("claude", "codex", "copilot", "gemini")
def test_the_tools_of_a_slow_server_work_even_when_read_only(driver, model):
    before = {path: path.read_bytes() for path in driver.home.rglob("*") if path.is_file()}
    model.script = calls("whoami")
    report = driver.run(tool_server=[sys.executable, tool_server.__file__, "3"], read_only=True)
    assert report.outcome == "answered"
    assert all(f"{name}={value}" in report.text for name, value in IDENTITY.items())
    assert {path: path.read_bytes() for path in before} == before


def test_a_login_that_is_refused(driver, model):
    model.script = LOGGED_OUT
    report = driver.run()
    assert report.outcome == "logged_out"
    assert "401" in report.text or LOGGED_OUT.message in report.text


@only("claude")  # the others fail on a huge prompt or an empty reply, below
def test_any_other_refusal_is_a_failure(driver, model):
    model.script = BAD_REQUEST
    report = driver.run()
    assert report.outcome == "failed"
    assert BAD_REQUEST.message in report.text


@only("claude", "codex", "copilot", "gemini", "hermes")  # opencode has models that need no login
def test_never_logged_in(driver):
    kept = ("PATH", "COPILOT_CACHE_HOME")
    driver.env = {name: value for name, value in driver.env.items() if name in kept}
    driver.env["HOME"] = str(driver.cwd)
    assert driver.run().outcome == "logged_out"


def test_a_session_that_is_gone(driver, model):
    assert driver.run(session=str(uuid4())).outcome == "session_lost"
    assert not model.requests


@only("codex", "copilot", "gemini", "hermes")
def test_a_killed_turn_is_resumed(driver, model):
    model.script = HANG
    with driver.started(driver.turn("Remember the walrus")) as program:
        program.begin()
        session = program.read_until(lambda: program.report.session).session
        model.wait_for()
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
        assert report.outcome in ("failed", "context_full")
        assert re.search("too long|exceeds", report.text[:200])


@only("claude")
def test_a_tool_is_denied_until_it_is_allowed_and_denying_beats_allowing(driver, model):
    shell, write, rule = "Bash", "Write", "Bash({} *)"
    model.script = in_turn(
        Call(shell, {"command": "touch touched"}),
        Call(shell, {"command": "mkdir folder"}),
        Call(write, {"file_path": str(driver.cwd / "written"), "content": "x"}),
        "Done",
    )
    report = driver.run(allowed_tools=[write], read_only=True)
    assert report.outcome == "answered"
    assert shell in report.denied_tools
    assert not any(driver.cwd.iterdir())

    allowed = [rule.format("touch"), rule.format("mkdir"), write]
    report = driver.run(allowed_tools=allowed, denied_tools=[rule.format("mkdir")])
    assert report.denied_tools == [shell]
    assert {path.name for path in driver.cwd.iterdir()} == {"touched", "written"}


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
    assert driver.run(read_only=True).denied_tools == ["Bash"]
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
