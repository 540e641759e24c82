"""What is special to Hermes as a bot. The other files here test it beside the other programs."""

import json
import re
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from bus.admin import status
from bus.base.permissions import PermissionRequest, Verdict
from bus.queue import waiting
from bus.work import messages
from dispatcher.agents import hermes_python
from dispatcher.agents.events import Said, ToolCall, ToolResult
from tests.dispatcher.agents.driving import Driver
from tests.fakes import agents
from tests.fakes.model import BAD_REQUEST, LOGGED_OUT, RATE_LIMIT, calls, in_turn
from tests.fakes.model_apis import INPUT_TOKENS, OUTPUT_TOKENS, Call
from tests.rig import PATIENCE

SECRET = "sk-abcdefghijklmnopqrstuvwxyz123456"  # which Hermes masks in what it shows


@pytest.fixture
def hermes(tmp_path, model):
    return Driver("hermes", tmp_path, model)


def script(path, text):
    agents.write(path, text)
    path.chmod(0o700)
    return path


def test_an_error_is_never_an_answer_and_talk_of_one_is(hermes, model):
    too_long = replace(BAD_REQUEST, message="This model's maximum context length is 128000 tokens")
    errors = [
        (replace(RATE_LIMIT, message="Slow down.\nSee the manual."), "rate_limited"),
        (LOGGED_OUT, "logged_out"),
        (BAD_REQUEST, "failed"),
        ("", "failed"),
        (calls("todo", then=lambda _: RATE_LIMIT), "rate_limited"),
        (too_long, "context_full"),
    ]
    with hermes.started(hermes.turn()) as program:
        model.script = talk = "API call failed after 3 retries: HTTP 429: Rate limit exceeded"
        report = program.take_turn("/help")
        assert (report.outcome, report.text) == ("answered", talk)
        assert "/help" in model.requests[0].prompt
        assert "".join(said.text for said in report.of(Said)) == talk
        for model.script, outcome in errors:
            report = program.take_turn()
            assert report.outcome == outcome, report.text


def test_a_session_of_hermes_chat_resumes_and_the_prompt_is_no_argument(hermes, model):
    model.script = "Remembered"
    released = ["hermes", "chat", "-Q", "--source=crossbus-0123456789ab", "-q", "The walrus"]
    done = subprocess.run(released, env=hermes.env, cwd=hermes.cwd, capture_output=True, text=True)
    session = re.search(r"session_id: (\S+)", done.stderr)[1]

    model.script = "Fine"
    prompt = "The carpenter\n" + "and more\n" * 20_000 + "end"
    with hermes.started(hermes.turn(prompt, session=session)) as program:
        for report in (program.take_turn(), program.take_turn("Again")):
            assert (report.outcome, report.session) == ("answered", session)
            assert report.used[:2] == (INPUT_TOKENS, OUTPUT_TOKENS)
        assert "carpenter" not in Path(f"/proc/{program.process.pid}/cmdline").read_text()
    for part in ("The walrus", "Remembered", prompt):
        assert model.requests[-1].text.count(part) == 1


def test_the_profile_and_the_arguments_of_hermes_chat_hold(hermes, model):
    folder = hermes.home / ".hermes/profiles/coder"
    agents.hermes(hermes.home, model.url, "coder", platform_toolsets={"cli": ["file", "memory"]})
    agents.write(folder / "memories/MEMORY.md", "The user likes tea.")
    agents.write(folder / "skills/rhyme/SKILL.md", "---\nname: rhyme\n---\nAlways rhyme.")
    hermes.run(profile="coder")
    request = model.requests[-1]
    assert "likes tea" in request.text
    assert {"read_file", "bus_send", "terminal"} & {*request.tools} == {"read_file", "bus_send"}

    (hermes.cwd / "kept").mkdir()
    model.script = Call("terminal", {"command": "rm -rf ./kept"})  # for ever
    args = ["--yolo", "-t", "terminal,memory", "--skills=rhyme", "--max-turns", "2"]
    report = hermes.run(profile="coder", args=[*args, "--provider=custom"], memory=False)
    request = model.requests[-1]
    assert len(report.of(ToolCall)) == 2
    # It then asks for a summary unstreamed, which the stand-in cannot give.
    assert (report.outcome, report.text[:14]) == ("failed", "I reached the ")
    assert not report.of(PermissionRequest)
    assert not (hermes.cwd / "kept").exists()
    assert "Always rhyme." in request.text
    assert "likes tea" not in request.text
    assert "read_file" not in request.tools
    with pytest.raises(ValueError, match="--image"):
        hermes.run(args=["--image", "cat.png"])


def test_only_a_dangerous_command_is_asked_about_whatever_its_timeout(hermes, model):
    agents.hermes(hermes.home, model.url, approvals={"mode": "manual", "timeout": 0})
    (kept := hermes.cwd / "kept").mkdir()
    command = f"rm -rf ./kept # {SECRET}"
    model.script = in_turn(
        Call("write_file", {"path": ".env", "content": "x"}),
        Call("terminal", {"command": "touch made"}),
        Call("terminal", {"command": command}),
        SECRET,
    )
    with hermes.started(hermes.turn()) as program:
        report = program.take_turn()
        (request,) = report.of(PermissionRequest)
        assert (request.kind, request.targets, report.text) == ("command", (command,), SECRET)
        assert "Not today" in model.requests[-1].results[-1]
        assert {path.name for path in hermes.cwd.iterdir()} == {".env", "made", "kept"}
        titles = [f"Edit: {hermes.cwd / '.env'}", "Bash: touch made"]
        assert [call.title for call in report.of(ToolCall)][:2] == titles
        assert [result.failed for result in report.of(ToolResult)] == [False, False, True]

        model.script = calls("terminal", {"command": command}, lambda _: "Gone")
        assert program.take_turn(decide=lambda _: Verdict(True)).text == "Gone"
        assert not kept.exists()


def test_a_screened_patch_names_every_file_where_the_terminal_is(hermes, model):
    patch = "*** Begin Patch\n*** Move File: a -> b\n*** Add File: c\n+x\n*** End Patch"
    model.script = in_turn(
        Call("terminal", {"command": "mkdir sub && cd sub"}),
        Call("patch", {"mode": "patch", "patch": patch}),
        "Done",
    )
    decide = lambda request: Verdict(request.kind != "edit", "No edits")  # noqa: E731
    report = hermes.run(denied_tools=["Edit"], decide=decide)
    assert [request.routine for request in report.of(PermissionRequest)] == [True, True]
    assert report.denied[0].targets == tuple(str(hermes.cwd / "sub" / name) for name in "abc")
    assert "No edits" in model.requests[-1].results[-1]
    assert report.text == "Done"
    assert not any((hermes.cwd / "sub").iterdir())


def test_denied_tools_stop_what_hermes_would_not_ask_about(hire, rig, model):
    project = hire("hermes", denied_tools=["Bash(mkdir *)"])
    model.script = in_turn(
        *(Call("terminal", {"command": one}) for one in ("mkdir a", "touch b")), "Done"
    )
    sent = rig.person(messages.send, "coder", "Make both")
    assert rig.person.block(waiting.wait, sent.id, 2 * PATIENCE).response.startswith("Done")
    assert "denied_tools" in model.requests[-1].results[0]
    assert [path.name for path in project.iterdir()] == ["b"]


def test_steering_arrives_once_however_early_or_late(hermes, model):
    def steer_while_it_thinks(prompt, text, reply):
        proceed = threading.Event()
        model.script = lambda _: proceed.wait(PATIENCE) and reply
        program.begin(prompt)
        model.wait_for(lambda request: prompt in request.prompt)
        program.steer(text)
        program.read_until(lambda: len(program.driver.calls) == 1)  # Hermes has it
        proceed.set()
        return program.read_until(lambda: False).text

    with hermes.started(hermes.turn()) as program:
        program.begin("Paint the shed")
        program.steer("/reset in the handshake")
        assert program.read_until(lambda: False).outcome == "answered"

        with_a_tool = calls("todo", then=lambda result: str("Before a tool" in result))
        assert steer_while_it_thinks("Sand the gate", "Before a tool", with_a_tool) == "True"
        assert steer_while_it_thinks("Oil the gate", "After the last", "Done") == "Done\n\nDone"

        model.script = "Over"
        program.begin("Finish")
        lines = iter(program.process.stdout.readline, b"")
        unread = [next(line for line in lines if b"stopReason" in line)]
        program.steer("Too late")
        program.handle(program.driver.receive(json.loads(*unread)))
        assert program.read_until(lambda: False).text == "Over\n\nOver"
    for text in ("/reset in the handshake", "Before a tool", "After the last", "Too late"):
        assert model.requests[-1].text.count(text) == 1, text


@pytest.mark.parametrize(
    "launcher",
    [
        "#!{python}\nimport sys",
        "#!/bin/sh\n'''exec' \"{python}\" \"$0\" \"$@\"\n' '''",
        '#!/usr/bin/env bash\nunset PYTHONPATH\nexec "{script}" "$@"',
        '#!/bin/sh\nexec "{python}" "/opt/hermes-agent/hermes" "$@"',
        '#!/bin/sh\nBIN="$HOME/a venv/bin/hermes"\nexec "$BIN" "$@"',
        None,  # a link
    ],
)
def test_its_python_is_found_behind_any_launcher(tmp_path, launcher):
    python = script(tmp_path / "a venv/bin/python", "")
    real = script(python.with_name("hermes"), "#!/usr/bin/env python3\n")
    if launcher:
        script(tmp_path / "hermes", launcher.format(python=python, script=real))
    else:
        (tmp_path / "hermes").symlink_to(real)
    found, *_ = hermes_python.worker_command(str(tmp_path / "hermes"), {"HOME": str(tmp_path)})
    assert found == str(python)


def test_a_hermes_that_cannot_be_driven_pauses_its_bot_and_doctor_says_why(rig, tmp_path):
    script(tmp_path / "bin/hermes", "#!/bin/sh\n")
    agents.write(tmp_path / "site/hermes_cli/__init__.py", "__version__ = '9.0'")
    python = script(
        tmp_path / "python", f'#!/bin/sh\nPYTHONPATH={tmp_path}/site exec {sys.executable} "$@"'
    )
    path = f"PATH = '{tmp_path}/bin'"
    rig.configure(
        f"[bots.lost]\nagent = 'hermes'\nenv = {{ {path} }}\n"
        f"[bots.new]\nagent = 'hermes'\nenv = {{ {path}, HERMES_PYTHON = '{python}' }}\n"
    )
    doctor = rig.run("doctor", status=1).stdout
    assert re.search("✗ bot lost .*set HERMES_PYTHON", doctor)
    assert re.search("✗ bot new .*Hermes 9.0, as hermes_cli.main:main", doctor)

    rig.serve()
    sent = rig.person(messages.send_many, [messages.Draft("new", body) for body in "ab"])
    (alert,) = rig.until(lambda: rig.person(status.status).alerts)
    assert re.search("new is paused.*Hermes 9.0", alert.text)
    assert rig.person(status.status).messages["pending"] == len(sent)
