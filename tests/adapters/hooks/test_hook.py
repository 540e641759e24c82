"""`bus hook` as a process, fed what the programs feed it."""

import json
import os
import socket
import subprocess
import sys

import pytest

from adapters.hooks import dialects
from bus.base import session_files
from bus.base.home import bus_command
from bus.board import listing, threads
from bus.errors import NotFound
from bus.work import messages
from tests.rig import PATIENCE, eventually

PATIENT = {"CROSSBUS_HOOK_SECONDS": str(PATIENCE)}
# Plays the program: it runs the hook for one event, and lives until it is killed.
PROGRAM = """
import subprocess, sys
subprocess.run(sys.argv[2:], input=sys.argv[1].encode())
sys.stdin.read()
"""


def event(name, session="one", **more):
    return json.dumps({"session_id": session, "hook_event_name": name, **more})


def hook(rig, name, session="one", env=PATIENT, **more):
    return rig.run("hook", "claude", input=event(name, session, **more), env=env)


def becomes(rig, id, column, state):
    def has_become():
        try:
            return (rig.show(id).column, rig.show(id).state) == (column, state)
        except NotFound:
            return False

    rig.until(has_become)


def working_program(rig):
    command = [sys.executable, "-c", PROGRAM, event("UserPromptSubmit", "doomed", prompt="Go")]
    program = subprocess.Popen([*command, *bus_command(), "hook", "claude"], stdin=subprocess.PIPE)
    becomes(rig, "doomed", "In progress", "running")
    return program


def test_with_a_daemon_news_is_injected_once_and_a_kill_is_noticed(rig):
    rig.configure().serve()
    with working_program(rig) as program:
        program.kill()
    becomes(rig, "doomed", "Needs review", "failed")
    eventually(lambda: session_files.load_all(rig.home) == [])

    def prompt():
        return hook(rig, "UserPromptSubmit", prompt="Go")

    hook(rig, "SessionStart")
    becomes(rig, "one", "Backlog", "idle")
    rig.person(messages.send, rig.show("one").handle, "Hello there")
    output = json.loads(prompt().stdout)["hookSpecificOutput"]
    assert output["hookEventName"] == "UserPromptSubmit"
    assert "Hello there" in output["additionalContext"]
    assert prompt().stdout == ""

    for name, state in (("PermissionRequest", "waiting"), ("PostToolUse", "running")):
        hook(rig, name, tool_name="Bash")
        becomes(rig, "one", "In progress", state)
    hook(rig, "SessionEnd")
    becomes(rig, "one", "Needs review", "idle")
    hook(rig, "SessionStart", source="resume")
    assert prompt().stdout == ""


@pytest.mark.parametrize("next_call", ["hook", "board"])
def test_with_no_daemon_the_next_call_notices_a_kill(rig, next_call):
    rig.configure()
    with working_program(rig) as program:
        program.kill()
    hook(rig, "SessionStart") if next_call == "hook" else rig.run("board")
    becomes(rig, "doomed", "Needs review", "failed")


def test_a_session_under_a_bots_name_is_told_that_bots_messages(rig):
    rig.configure("[bots.alice]")
    rig.person(messages.send, "alice", "For Alice")
    told = hook(rig, "UserPromptSubmit", env=PATIENT | {"BUS_BOT": "alice"}).stdout
    assert "message 1" in told
    assert rig.show("one").handle is None


def test_a_worker_gets_no_card(rig):
    rig.configure()
    hook(rig, "UserPromptSubmit", env={"BUS_BOT": "coder", "BUS_RUN": "1-secret"})
    assert not session_files.load_all(rig.home)
    assert not any(column.tasks for column in rig.person(listing.board).columns)


def test_an_absent_bus_is_not_made(rig):
    done = hook(rig, "UserPromptSubmit")
    assert (done.stdout, "There is no bus" in done.stderr) == ("", True)
    assert not rig.home.path.exists()


def test_it_gives_up_on_a_silent_daemon(rig):
    rig.configure()
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(str(rig.home.socket))
        silent.listen()
        done = hook(rig, "UserPromptSubmit", env={})
    assert (done.stdout, "Gave up" in done.stderr) == ("", True)


def test_a_hook_that_gave_up_still_moves_the_card_and_loses_no_news(rig):
    rig.configure("[bots.alice]\n[bots.bob]")
    rig.agent("bob")(messages.reply, rig.agent("alice")(messages.send, "bob", "Ready?").id, "Yes")
    # The hook runs while this transaction holds the turn to write.
    late = rig.system(lambda _: hook(rig, "UserPromptSubmit", env={"BUS_BOT": "alice"}))
    assert (late.stdout, "Gave up" in late.stderr) == ("", True)
    becomes(rig, "one", "In progress", "running")
    assert "Yes" in hook(rig, "UserPromptSubmit", env=PATIENT | {"BUS_BOT": "alice"}).stdout


def test_a_session_in_a_bb_thread_shares_its_card(rig):
    rig.configure().person(threads.thread, "created", "thr_1", title="From bb", source="bb")
    hook(rig, "UserPromptSubmit", env=PATIENT | {"BB_THREAD_ID": "thr_1"}, prompt="Go")
    cards = [card for column in rig.person(listing.board).columns for card in column.tasks]
    assert [(card.title, card.column) for card in cards] == [("From bb", "In progress")]


def test_it_gives_up_on_input_that_never_ends(rig):
    assert rig.start("hook", "claude", stdin=subprocess.PIPE).wait(PATIENCE) == 0


@pytest.mark.parametrize(
    ("words", "given", "reason"),
    [
        (["claude"], "", "Expecting value"),
        (["claude"], "[1]", "names no session"),
        (["cloude", "--what", "else"], "{}", "HOST is one of"),
    ],
)
def test_bad_input_is_explained_and_still_exits_well(rig, words, given, reason):
    done = rig.run("hook", *words, input=given)
    assert (done.stdout, reason in done.stderr) == ("", True)


def test_nothing_heavy_is_imported():
    check = "import sys, adapters.cli.hook; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", check], env=os.environ, text=True)
    assert not {"sqlalchemy", "pydantic", "tomlkit", "anyio"} & set(loaded.split())


@pytest.mark.parametrize(
    ("host", "payload", "heard"),
    [
        ("claude", {"hook_event_name": "SessionStart", "source": "compact"}, ("compacted", "")),
        ("claude", {"hook_event_name": "StopFailure", "error": "rate"}, ("failed", "rate")),
        ("claude", {"hook_event_name": "Notification", "notification_type": "auth"}, None),
        ("claude", {"hook_event_name": "SubagentStop"}, None),
        ("codex", {"hook_event_name": "Interrupt"}, ("idle", "")),
        ("gemini", {"hook_event_name": "BeforeAgent", "prompt": "\ud83d\0"}, ("prompted", "?")),
        ("copilot", {"source": "new", "initialPrompt": "Go"}, ("opened", "")),
        ("copilot", {"error": {"message": "429"}, "recoverable": False}, ("failed", "429")),
        ("copilot", {"error": {}, "recoverable": True, "errorContext": "tool_execution"}, None),
        ("copilot", {"prompt": "Help", "parentAgentId": "two"}, None),
        ("codex", {"hook_event_name": "UserPromptSubmit", "agent_id": "two"}, None),
        ("copilot", {"reason": "complete"}, ("ended", "")),
    ],
)
def test_what_each_programs_events_mean(host, payload, heard):
    found = dialects.parse(host, {"session_id": "one", **payload})
    assert (found and (found.event, found.text)) == heard
