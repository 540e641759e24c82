"""What is particular to Codex: the real program through its driver, then the driver alone."""

import base64
import json
import shlex
import subprocess
import sys
from dataclasses import replace

import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from bus.base.home import bus_command
from bus.base.permissions import PermissionRequest, Verdict
from dispatcher.agents import codex, codex_items, codex_options
from dispatcher.agents.contract import Turn
from dispatcher.agents.events import Denied, Ended, Said, Send, ToolCall, ToolResult, Used
from tests.adapters.hooks.terminal import Terminal
from tests.dispatcher.agents.driving import Driver
from tests.dispatcher.agents.test_drivers import quickly, shell_text
from tests.dispatcher.agents.test_live import answer, send
from tests.fakes import agents, tool_server
from tests.fakes.model import RATE_LIMIT, Handler, calls, in_turn
from tests.fakes.model_apis import INPUT_TOKENS, OUTPUT_TOKENS, Call, Refusal

LEAVE = {"sandbox_permissions": "require_escalated", "justification": "To write"}
OTHER = tomlkit.inline_table()
OTHER.update(command=sys.executable, args=[tool_server.__file__], required=True)
OTHER_SERVER = f"--config=mcp_servers.other={OTHER.as_string()}"
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


@pytest.fixture
def driver(tmp_path, model):
    return Driver("codex", tmp_path, model)


def allow(request):
    return Verdict(True)


def replies(count):
    return Used(count * INPUT_TOKENS, count * OUTPUT_TOKENS)


def patch(*lines):
    text = "\n".join(["apply_patch <<'END'", "*** Begin Patch", *lines, "*** End Patch", "END"])
    return Call("exec_command", {"cmd": text})


def test_each_kind_of_request_is_denied_with_words_and_then_allowed(driver, model):
    old, new, gone, moved = (driver.cwd / name for name in ("old", "new", "gone", "moved"))
    old.write_text("a\nb\n")
    gone.write_text("z\n")
    args = [OTHER_SERVER, "--enable", "request_permissions_tool"]
    command = "touch 'a b' && echo $HOME"
    edits = ["*** Update File: old", "*** Move to: moved", "@@", "-a", "+c"]
    model.script = in_turn(
        Call("exec_command", {"cmd": command, **LEAVE}),
        patch("*** Add File: new", "+x", "*** Delete File: gone", *edits),
        Call("mcp__other.whoami", {"after": 0}),
        Call("permissions.request_permissions", {"permissions": {"network": {"enabled": True}}}),
        Call("whoami"),
        "Done",
    )
    with driver.started(driver.turn(read_only=True, args=args)) as program:
        report = program.take_turn()
        assert (report.outcome, report.text, report.used) == ("answered", "Done", replies(6))
        assert [each.prompt.count("Not today") for each in model.requests] == [0, 1, 2, 3, 4, 4]
        assert set(driver.cwd.iterdir()) == {old, gone}
        run, edit, tool, more = report.denied
        assert (run.tool, run.kind, run.targets) == ("Bash", "command", (command,))
        assert run.detail.startswith(f"To write\nIn {driver.cwd}")
        assert (edit.kind, edit.targets) == ("edit", tuple(map(str, (gone, new, old, moved))))
        assert edit.detail == (
            f"--- {gone}\n+++ /dev/null\n-z\n--- /dev/null\n+++ {new}\n+x\n"
            f"--- {old}\n+++ {moved}\n@@ -1,2 +1,2 @@\n-a\n+c\n b\n"
        )
        assert (tool.tool, json.loads(tool.detail)) == ("mcp__other__whoami", {"after": 0})
        assert json.loads(more.detail)["network"] == {"enabled": True}

        report = program.take_turn("Again", allow)
    assert (report.text, report.used, report.denied) == ("Done", replies(6), [])
    assert {path.name for path in driver.cwd.iterdir()} == {"a b", "new", "moved"}
    assert '"enabled":true' in model.requests[-1].results[3]
    assert report.of(ToolCall)[0] == ToolCall(f"Bash: {command}")
    assert report.of(ToolResult)[0].text.endswith(f"{driver.home}\n")
    assert [result.failed for result in report.of(ToolResult)] == [False] * 4
    assert report.of(Said) == [Said("Done\n")]
    assert report.of(Ended)[0].reusable


def test_it_asks_about_denied_tools_whatever_its_arguments_say(driver, model):
    model.script = in_turn(
        Call("exec_command", {"cmd": "touch made"}), patch("*** Add File: new", "+x"), "Done"
    )
    report = driver.run(denied_tools=["Bash(touch *)"], args=["--yolo"])
    assert (report.text, report.denied_tools) == ("Done", ["Bash", "Edit"])
    assert not any(driver.cwd.iterdir())

    model.script = in_turn(Call("exec_command", {"cmd": "ls"}), Call("mcp__other.whoami"), "Done")
    report = driver.run(denied_tools=["mcp__other"], args=["--yolo", OTHER_SERVER])
    assert report.denied_tools == ["mcp__other__whoami"]


def test_a_message_joins_at_any_moment(driver, model):
    model.script = lambda request: f"Heard {request.messages[-1][1]}"
    with driver.started(driver.turn("one")) as program:
        program.begin()
        program.steer("early")
        assert program.read_until(lambda: False).text.endswith("Heard early")

        program.begin("two")
        report = program.read_until(lambda: program.report.of(Said))
        program.steer("late")
        assert program.read_until(lambda: False).text == "Heard two\n\nHeard late"
        assert report.used == replies(2)

        # Codex has ended its turn, but the driver has yet to hear of that.
        program.begin("three")
        unread = [json.loads(program.process.stdout.readline())]
        while unread[-1].get("method") != "turn/completed":
            unread.append(json.loads(program.process.stdout.readline()))
        program.steer("later")
        for message in unread:
            program.handle(program.driver.receive(message))
        assert program.read_until(lambda: False).text == "Heard three\n\nHeard later"
        assert model.requests[-1].messages.count(("user", "early")) == 1

        model.script = "Read"
        program.begin("four")
        program.steer("§" * (codex.LONGEST_INPUT + 1))
        assert program.read_until(lambda: False).outcome == "answered"
        assert model.requests[-1].text.endswith("§")


def test_a_session_of_codex_exec_resumes_with_todays_settings(driver, model):
    argv = ["codex", "exec", "--json", "--skip-git-repo-check", "--add-dir=/srv/old", "The walrus"]
    shown = subprocess.check_output(argv, cwd=driver.home, env=driver.env, stdin=subprocess.DEVNULL)
    session = json.loads(shown.split(b"\n")[0])["thread_id"]
    model.script = calls("exec_command", {"cmd": "touch made", **LEAVE}, lambda _: "Made")
    with driver.started(driver.turn(session=session, model="newer")) as program:
        report = program.take_turn(decide=allow)
        assert (report.text, report.session, report.used) == ("Made", session, replies(2))
        assert (driver.cwd / "made").exists()
        assert model.requests[-1].model == "newer"
        assert "The walrus" in model.requests[-1].text
        assert "`workspace-write`" in model.requests[-1].prompt

        too_long = Refusal(400, "context_length_exceeded", "Your input is too long")
        for model.script, outcome in (RATE_LIMIT, "rate_limited"), (too_long, "context_full"):
            report = program.take_turn("More")
            assert (report.outcome, report.used) == (outcome, replies(0))


def test_the_arguments_of_codex_exec_keep_their_meaning(driver, model, monkeypatch):
    folder, inner = driver.home / ".codex", driver.cwd / "inner"
    agents.write(inner / "AGENTS.md", "Inner rules")
    subprocess.run(["git", "init", "-q"], cwd=inner, check=True)
    agents.write(driver.cwd / "schema.json", '{"type": "object", "title": "Shape"}')
    (driver.cwd / "pixel.png").write_bytes(base64.b64decode(PIXEL))
    agents.write(folder / "base.md", "Base instructions")
    profile = 'model_instructions_file = "base.md"\nmodel_reasoning_effort = "low"\nmodel = "its"'
    agents.write(folder / "mine.config.toml", profile)
    hook = {"type": "command", "command": f"touch {driver.cwd / 'hooked'}"}
    agents.write(folder / "hooks.json", json.dumps({"hooks": {"Stop": [{"hooks": [hook]}]}}))
    config = (folder / "config.toml").read_text() + "requires_openai_auth = true\n"
    agents.write(folder / "config.toml", config)
    driver.env["CODEX_API_KEY"], keys = "the-key", []
    monkeypatch.setattr(Handler, "log_request", lambda self, *_: keys.append(str(self.headers)))

    args = "-p mine -m chosen -c model_reasoning_effort=high --disable view_image --full-auto"
    args += " --cd inner --add-dir extra --output-schema schema.json -i pixel.png"
    args += " --dangerously-bypass-hook-trust --strict-config --skip-git-repo-check"
    assert driver.run(args=args.split(), memory=False).outcome == "answered"
    (request,) = model.requests
    assert (request.model, request.body["reasoning"]["effort"]) == ("chosen", "high")
    for part in ("Base instructions", "Inner rules", "`workspace-write`", f"{driver.cwd}/extra"):
        assert part in request.text
    assert not {"view_image", "goals.create_goal"} & set(request.tools)
    assert request.body["text"]["format"]["schema"]["title"] == "Shape"
    assert "data:image/png" in str(request.body["input"])
    assert (driver.cwd / "hooked").exists()
    assert "Bearer the-key" in keys[-1]
    assert not (folder / "auth.json").exists()
    assert (folder / "config.toml").read_text() == config  # it has trusted no project


def test_a_subagent_is_asked_about_and_counted_but_does_not_answer(driver, model):
    def script(request):
        if "Delegate" not in request.text:
            return calls("exec_command", {"cmd": "touch made", **LEAVE}, lambda _: "Child")
        if not request.results:
            return Call("multi_agent_v1.spawn_agent", {"message": "Work"})
        child = json.loads(request.results[0])["agent_id"]
        wait = Call("multi_agent_v1.wait_agent", {"targets": [child]})
        return "Parent" if request.results[1:] else wait

    model.script = script
    report = driver.run("Delegate")
    assert (report.text, report.denied_tools) == ("Parent", ["Bash"])
    assert report.used == replies(len(model.requests))
    assert any("Not today" in each.text and "Delegate" not in each.text for each in model.requests)
    assert not report.of(Ended)[0].reusable


def test_a_process_with_a_command_still_running_is_not_reused(driver, model):
    model.script = calls("exec_command", {"cmd": "sleep 60", "yield_time_ms": 1}, lambda _: "Off")
    assert driver.run(args=["--yolo"]).of(Ended) == [Ended("answered", "Off", reusable=False)]


def test_a_chat_takes_the_session_from_a_warm_process_and_hands_it_back(hire, rig, model):
    project = hire("codex")
    with (rig.folder / "user/.codex/config.toml").open("a") as config:
        config.write(f'\n[projects."{project}"]\ntrust_level = "trusted"\n')
    answer(rig, first := send(rig, "Remember the walrus"))
    model.script = calls("note", {"text": "Chatting"}, lambda _: "Chatted")
    with Terminal([*bus_command(), "chat", first.task], rig.env, project) as terminal:
        terminal.expect("Remember the walrus")
        terminal.enter("Seahorse")
        terminal.expect("Chatted")
        terminal.process.terminate()
        terminal.process.wait()
    assert rig.show(first.task).note == "Chatting"
    model.script = "Going on"
    assert answer(rig, send(rig, "Go on", task=first.task)) == "Going on"
    assert "Seahorse" in model.requests[-1].text


@pytest.fixture
def turn(tmp_path):
    where = {"folder": tmp_path / "run", "cwd": tmp_path, "env": {"HOME": str(tmp_path)}}
    return Turn(prompt="Say hello", **where, identity={}, tool_server=["bus", "mcp"])


def settings(turn, args, **changes):
    turn = replace(turn, args=shlex.split(args), **changes)
    return codex_options.thread_settings(turn, codex_options.parse(turn))


@pytest.mark.parametrize(
    ("args", "read_only", "expected"),
    [
        ("", False, (None, "on-request", "user")),
        ("-sread-only -c approval_policy=never", False, ("read-only", "never", "user")),
        ("--approve-for-me", False, ("workspace-write", "on-request", "auto_review")),
        ("--sandbox=workspace-write", True, ("read-only", "on-request", "user")),
        ("--yolo", True, ("danger-full-access", "never", "user")),
    ],
)
def test_the_sandbox_and_who_is_asked(turn, args, read_only, expected):
    found = settings(turn, args, read_only=read_only)
    assert (found["sandbox"], found["approvalPolicy"], found["approvalsReviewer"]) == expected


def test_a_read_only_stage_can_run_commands_though_one_is_denied(turn):
    found = settings(turn, "", read_only=True, denied_tools=["Bash(git push *)"])
    assert (found["sandbox"], found["approvalPolicy"]) == ("read-only", "on-request")


def test_a_local_model_and_no_memory(turn):
    agents.write(turn.cwd / ".codex/config.toml", 'oss_provider = "lmstudio"')
    assert settings(turn, "--oss")["config"]["model_provider"] == "lmstudio"
    found = settings(turn, "--oss --local-provider ollama", memory=False)
    assert (found["model"], found["config"]["model_provider"]) == ("gpt-oss:20b", "ollama")
    assert found["config"]["features"]["memories"] is False


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        ("--ignore-rules", "--ignore-rules"),
        ("-o answer.txt", "-o answer.txt"),
        ("-s none", "read-only"),
        ("-c model", "KEY=VALUE"),
        ("--oss", "--local-provider"),
        ("--output-schema nope.json", "nope.json"),
        ("-p broken", r"broken\.config\.toml is not valid"),
    ],
)
def test_arguments_that_cannot_work_are_refused(turn, args, reason):
    agents.write(turn.cwd / ".codex/broken.config.toml", "[oops")
    with pytest.raises(ValueError, match=reason):
        codex.launch(replace(turn, args=args.split()))


def test_secrets_stay_off_the_command_line(turn):
    agents.write(turn.cwd / ".codex/mine.config.toml", 'mcp_servers.web.env.KEY = "secret"')
    env = {**turn.env, "CODEX_API_KEY": "secret"}
    launch = codex.launch(replace(turn, profile="mine", persona="secret", env=env))
    assert "secret" not in " ".join(launch.argv)


@quickly
@given(value=st.integers(0, 1000) | st.booleans() | shell_text | st.lists(shell_text))
def test_an_override_keeps_its_value_and_its_neighbours(turn, value):
    override = shlex.quote(f"mcp_servers.bus.x={tomlkit.item(value).as_string()}")
    server = settings(turn, f"-c {override}")["config"]["mcp_servers"]["bus"]
    assert (server["x"], server["required"]) == (value, True)


@quickly
@given(script=shell_text)
def test_only_a_system_shell_is_taken_off_a_command(script):
    for shell in ("/bin/bash", "/tmp/bin/bash"):
        command = shlex.join([shell, "-lc", script])
        (target,) = codex_items.request("1", {"command": command}).targets
        assert target == (script if shell == "/bin/bash" else command)


@pytest.fixture
def warm(turn):
    codex.launch(turn)
    return codex.drive(turn, {"thread": "t"})


def notify(driver, method, **params):
    return list(driver.receive({"method": method, "params": {"threadId": "t", **params}}))


@pytest.mark.parametrize(
    ("method", "part"),
    [
        ("mcpServer/elicitation/request", "decline"),
        ("item/tool/requestUserInput", "answers"),
        ("item/fileChange/requestApproval", "decline"),  # of changes that it never showed
        ("something/new", "error"),
    ],
)
def test_no_request_is_left_waiting(warm, method, part):
    (sent,) = warm.receive({"id": 0, "method": method, "params": {}})
    assert isinstance(sent, Send)
    assert sent.message["id"] == 0
    assert part in str(sent.message)


def test_streamed_words_are_shown_once(warm):
    assert notify(warm, "item/agentMessage/delta", itemId="m", delta="Hi") == [Said("Hi")]
    item = {"type": "agentMessage", "id": "m", "text": "Hi"}
    assert notify(warm, "item/completed", item=item) == [Said("\n")]


def test_a_request_that_codex_drops_or_refuses_by_itself_is_denied(warm):
    network = {"networkApprovalContext": {"host": "example.com", "protocol": "https"}}
    asked = {"id": 3, "method": "item/commandExecution/requestApproval", "params": network}
    request = PermissionRequest("3", "WebFetch", "fetch", ("https://example.com",))
    assert list(warm.receive(asked)) == [request]
    assert notify(warm, "serverRequest/resolved", requestId=3) == [Denied(request)]

    item = {"type": "commandExecution", "id": "c", "command": "make", "status": "declined"}
    notify(warm, "item/started", item=item)
    assert notify(warm, "item/completed", item=item)[-1].request.targets == ("make",)
