"""The real Copilot, Gemini and opencode (as `acp`) through the ACP driver."""

import os
import re
import subprocess

import pytest

from bus.base.permissions import Verdict
from dispatcher.agents.contract import Launch
from dispatcher.agents.events import ToolCall, ToolResult
from tests.dispatcher.agents.driving import Driver
from tests.fakes.model import BAD_REQUEST, LOGGED_OUT, in_turn
from tests.fakes.model_apis import INPUT_TOKENS, Call


@pytest.fixture(params=["acp", "copilot", "gemini"])
def driver(request, tmp_path, model):
    return Driver(request.param, tmp_path, model)


def only(*names):
    return pytest.mark.parametrize("driver", names, indirect=True)


def runs(driver, command):
    tool = "run_shell_command" if driver.name == "gemini" else "bash"
    return Call(tool, {"command": command, "description": "Something harmless"})


def writes(driver, path):
    return {
        "acp": Call("write", {"filePath": path.name, "content": "new"}),
        "copilot": Call("create", {"path": str(path), "file_text": "new"}),
        "gemini": Call("write_file", {"file_path": path.name, "content": "new"}),
    }[driver.name]


def allow(request):
    return Verdict(True)


def test_requests_are_exact_and_steering_waits_for_the_running_tool(driver, model):
    command, file, asked = 'touch made && echo "o"  k', driver.cwd / "file", []
    with driver.started(driver.turn()) as program:
        model.script = in_turn(runs(driver, command), writes(driver, file), "Done")
        report = program.take_turn(decide=lambda request: asked.append(request) or Verdict(True))
        assert report.text == "Done"
        assert [one[1:4] for one in asked] == [
            ("Bash", "command", (command,)),
            ("Edit", "edit", (str(file),)),
        ]
        assert "+new" in asked[1].detail
        assert [call.title for call in report.of(ToolCall)] == [f"Bash: {command}", f"Edit: {file}"]
        assert "o k" in report.of(ToolResult)[0].text

        os.mkfifo(gate := driver.cwd / "gate")
        slow = runs(driver, "tr a-z A-Z < gate")

        def script(request):
            if "teal" in request.text:
                return "Teal it is"
            return runs(driver, "echo more") if request.results else slow

        model.script, asked = script, []
        program.begin("Paint it", lambda request: asked.append(request) or Verdict(True))
        program.read_until(lambda: asked)
        with gate.open("w") as feed:  # returns once the tool is running
            program.steer("Make it teal")
            feed.write("finished")
        assert program.read_until(lambda: False).text == "Teal it is"
        told = model.requests[-1].text
        assert "Paint it" in told
        assert "FINISHED" in told
        assert told.count("Make it teal") == 1


def test_an_error_after_a_tool_is_no_answer_but_the_models_account_of_one_is(driver, model):
    step = runs(driver, "echo hello")
    with driver.started(driver.turn()) as program:
        for words in ("Error: 429 Rate limit exceeded", "Info: nothing to do"):
            model.script = words
            report = program.take_turn()
            assert (report.outcome, report.text) == ("answered", words)
            assert report.used.input_tokens == INPUT_TOKENS

        for refusal, outcome in ((BAD_REQUEST, "failed"), (LOGGED_OUT, "logged_out")):
            replies = iter([step])
            model.script = lambda _, replies=replies, refusal=refusal: next(replies, refusal)
            report = program.take_turn(decide=allow)
            assert report.outcome == outcome
            assert refusal.message in report.text or "401" in report.text

        model.script = ""
        report = program.take_turn()
        assert report.outcome == "failed" or not report.text


@only("copilot", "gemini")
def test_a_session_of_the_one_shot_program_is_loaded(driver, model):
    model.script = "An old answer"
    argv = [driver.name, "--output-format=json", "--prompt=Remember the walrus"]
    argv += ["--skip-trust"] if driver.name == "gemini" else []
    with driver.process(Launch(argv), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        session = re.search(rb'"session_?[iI]d": ?"(.+?)"', process.stdout.read())[1].decode()

    model.script = "A new one"
    report = driver.run(session=session)
    assert (report.text, report.session) == ("A new one", session)
    assert report.used.input_tokens == INPUT_TOKENS
    assert "walrus" in model.requests[-1].text


@only("copilot", "gemini")
def test_a_rule_for_one_command_neither_allows_nor_denies_others(driver, model):
    rule = "shell({}:*)" if driver.name == "copilot" else "run_shell_command({})"
    commands, asked = ["git init", "git init && touch made", "mkdir folder"], []
    steps = [*commands, "cd . && rm made"]
    model.script = in_turn(*(runs(driver, command) for command in steps), "Done")
    report = driver.run(
        allowed_tools=[rule.format("git")],
        denied_tools=[rule.format("rm")],
        decide=lambda request: asked.extend(request.targets) or Verdict(True),
    )
    assert asked[-2:] == commands[1:]
    assert report.denied_tools == ["Bash"]
    assert (driver.cwd / "made").exists()


@only("copilot", "gemini")
def test_its_own_name_for_editing_allows_it_except_when_read_only(driver, model):
    tool, file = "write" if driver.name == "copilot" else "write_file", driver.cwd / "file"
    model.script = in_turn(writes(driver, file), "Done")
    assert driver.run(allowed_tools=[tool], read_only=True, decide=allow).text == "Done"
    assert not file.exists()
    assert driver.run(allowed_tools=[tool]).text == "Done"
    assert file.exists()


def test_the_work_goes_on_after_a_denial_even_a_repeated_one(driver, model):
    replies = iter([runs(driver, "touch made")] * 2)
    model.script = lambda _: next(replies, "Done")
    assert driver.run().text == "Done"
    assert ["Not today" in request.text for request in model.requests] == [False, True, True]


def test_a_first_turn_that_fails_names_no_session_that_is_not_there(driver, model):
    model.script = BAD_REQUEST
    session = driver.run().session
    model.script = "Fine"
    assert driver.run(session=session).outcome == "answered"
