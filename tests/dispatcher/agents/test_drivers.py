"""What the drivers do without a program to run."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dispatcher.agents import AGENTS, common
from dispatcher.agents.contract import Turn
from tests.fakes.agents import write

each_agent = pytest.mark.parametrize("agent", AGENTS.values(), ids=AGENTS)
quickly = settings(
    max_examples=25,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
shell_text = st.text(st.characters(codec="utf-8", exclude_characters="\0"))


@pytest.fixture
def turn(tmp_path):
    return Turn(
        prompt="Say hello",
        folder=tmp_path / "run",
        cwd=tmp_path,
        env={"HOME": str(tmp_path)},
        identity={"BUS_RUN": "the-token"},
        tool_server=["bus", "mcp"],
    )


def exits_at_once(agent, turn, status, stderr):
    agent.launch(turn)
    driver = agent.drive(turn, {})
    list(driver.begin())
    return driver.exited(status, stderr)


@each_agent
def test_silence_is_no_answer(agent, turn):
    ended = exits_at_once(agent, turn, 0, "")
    assert ended.outcome == "failed"
    assert "gave no answer" in ended.text


@each_agent
def test_a_crash_is_reported_in_the_programs_words(agent, turn):
    ended = exits_at_once(agent, turn, 2, "error: unknown option '--nope'\n")
    assert (ended.outcome, ended.text) == ("failed", "error: unknown option '--nope'")


@each_agent
def test_the_users_arguments_are_passed_and_the_identity_is_not_among_them(agent, turn):
    argv = agent.launch(replace(turn, args=["--config=mine=1"])).argv
    assert "--config=mine=1" in argv
    assert "the-token" not in " ".join(argv)


@pytest.mark.parametrize("name", sorted(AGENTS.keys() - {"acp"}))
def test_a_chat_resumes_the_session(name, turn):
    launch = AGENTS[name].chat(replace(turn, session="earlier"))
    assert "resume earlier" in " ".join(launch.argv).replace("=", " ")


@quickly
@given(value=shell_text, argument=shell_text)
def test_the_tool_server_gets_its_identity_and_arguments_unchanged(turn, value, argument):
    show = ["/bin/sh", "-c", 'printf "%s|%s" "$BUS_FROM" "$1"', "show", argument]
    server = common.tool_server(replace(turn, identity={"BUS_FROM": value}, tool_server=show))
    shown = subprocess.check_output([server["command"], *server["args"]], env={})
    assert shown.decode() == f"{value}|{argument}"


def test_a_missing_codex_profile_is_refused(turn):
    with pytest.raises(ValueError, match=r"no profile 'nope'.*nope\.config\.toml"):
        AGENTS["codex"].launch(replace(turn, profile="nope"))


def test_gemini_settings_may_have_comments(turn, tmp_path):
    text = '\ufeff{ // mine\r\n "mcpServers": {"web": /* "x" */ {"url": "http://localhost/*"}}}'
    write(tmp_path / ".gemini/settings.json", text)
    home = Path(AGENTS["gemini"].chat(turn).env["GEMINI_CLI_HOME"])
    servers = json.loads((home / ".gemini/settings.json").read_text())["mcpServers"]
    assert set(servers) == {"web", "bus"}
    assert servers["web"] == {"url": "http://localhost/*"}


def test_broken_gemini_settings_are_named(turn, tmp_path):
    write(tmp_path / ".gemini/settings.json", "{oops")
    with pytest.raises(ValueError, match=r"settings\.json is not valid JSON"):
        AGENTS["gemini"].launch(turn)


def test_hermes_is_no_part_of_the_run_that_started_the_daemon(turn):
    inherited = {"HERMES_KANBAN_TASK": "t_1", "HERMES_SESSION_CHAT_ID": "5"}
    env = AGENTS["hermes"].launch(replace(turn, env={**turn.env, **inherited})).env
    assert env == dict.fromkeys(inherited)


def test_hermes_stays_under_its_administrators_settings(turn):
    managed = replace(turn, env={**turn.env, "HERMES_MANAGED_DIR": "theirs"}, memory=False)
    assert "HERMES_MANAGED_DIR" not in AGENTS["hermes"].launch(managed).env
