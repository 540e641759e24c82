import os
import subprocess
import sys

import pytest

from bus.base import processes, session_files
from bus.base.actor import bot_name, identify
from bus.base.home import Home
from bus.base.session_files import SessionFile
from bus.errors import Invalid


@pytest.fixture
def set_env(monkeypatch):
    return lambda **variables: [monkeypatch.setenv(*pair) for pair in variables.items()]


def opened(id, host, at=1, process=None, event="prompted"):
    """A session in the process above this one."""
    pid, born, *_ = process or next(processes.ancestors())
    Home().make()
    session_files.save(Home(), SessionFile(id, host, pid, born, processes.namespace(), event, at))


def test_names_ignore_case_and_an_at_sign():
    assert bot_name(" @Coder ") == "coder"
    with pytest.raises(Invalid, match="is not a name"):
        bot_name("two words")


def test_with_no_sign_of_an_agent_it_is_the_person():
    opened("one", "gemini")
    assert identify().person
    assert not identify("alice").person


@pytest.mark.parametrize(
    ("variables", "name", "thread"),
    [
        ({"CLAUDECODE": "1", "CLAUDE_CODE_SESSION_ID": "s"}, "claude", "s"),
        ({"CODEX_THREAD_ID": "helper", "CODEX_SESSION_ID": "s"}, "codex", "s"),
        ({"CODEX_THREAD_ID": "s", "CLAUDE_CODE_SESSION_ID": "outer"}, "codex", "s"),
        ({"COPILOT_AGENT_SESSION_ID": "s"}, "copilot", "s"),
        ({"GEMINI_CLI": "1"}, "gemini", None),
        ({"BB_THREAD_ID": "thr", "CLAUDE_CODE_SESSION_ID": "s"}, "bb", "thr"),
        ({"HERMES_SESSION_ID": "s"}, "default", "s"),
        ({"HERMES_SESSION_ID": "s", "HERMES_HOME": "/h/profiles/coder"}, "coder", "s"),
        ({"CROSSBOT_BOT_NAME": "Bravo", "HERMES_SESSION_ID": "s"}, "bravo", "s"),
        ({"BUS_BOT": "coder", "BUS_RUN": "1-x", "CLAUDE_CODE_SESSION_ID": "s"}, "coder", None),
    ],
)
def test_a_hosts_variables_make_it_an_agent(set_env, variables, name, thread):
    set_env(**variables)
    actor = identify()
    assert (actor.name, actor.thread, actor.person) == (name, thread, False)
    assert not identify("operator").person


def test_the_nearest_process_with_a_session_beats_stale_or_inherited_variables(set_env):
    set_env(CLAUDE_CODE_SESSION_ID="cleared", GEMINI_CLI="1")
    opened("cleared", "claude", at=3, event="ended")
    opened("earlier", "gemini", at=1)
    opened("current", "gemini", at=2)
    opened("unrelated", "gemini", at=9, process=processes.find(os.getpid()))
    assert identify()[:4] == ("gemini", False, None, "current")


def test_among_the_sessions_of_one_process_it_is_never_guessed_for_codex(set_env):
    opened("one", "codex", at=1)
    opened("two", "codex", at=2)
    assert identify(thread="one").thread == "one"
    set_env(CODEX_SESSION_ID="without hooks")
    assert identify().thread == "without hooks"


def test_a_reused_pid_is_not_the_session(set_env):
    set_env(GEMINI_CLI="1")
    opened("old", "gemini", process=next(processes.ancestors())._replace(born="long ago"))
    assert identify().thread is None
    assert session_files.load(Home(), "old").is_over


def test_a_session_in_another_pid_namespace_is_not_taken_for_dead():
    assert not SessionFile("s", "gemini", 2**30, "", "pid:[1]", "prompted", 0).is_over


@pytest.mark.parametrize("has_proc", [True, False])
def test_a_process_is_found_until_it_exits(has_proc, monkeypatch, tmp_path):
    if not has_proc:
        monkeypatch.setattr(processes, "PROC", tmp_path)
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        found = processes.find(child.pid)
        assert (found.parent, found.born) == (os.getpid(), processes.find(child.pid).born)
        child.kill()
        if hasattr(os, "waitid"):
            os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
            assert processes.find(child.pid) is None
    assert processes.find(child.pid) is None
