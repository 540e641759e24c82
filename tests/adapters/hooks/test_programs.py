"""The real programs on a terminal, with the bus installed, against the stand-in model."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import tomllib
from contextlib import ExitStack
from importlib import import_module
from unittest import mock

import pytest

from bus.base import processes, session_files
from bus.base.home import bus_command
from bus.board import listing
from bus.integrations.waking import is_wake
from bus.work import messages
from tests.adapters.hooks.terminal import Terminal
from tests.fakes import agents
from tests.fakes.model import BAD_REQUEST, HANG, calls
from tests.fakes.model import model as model
from tests.fakes.model_apis import Call
from tests.rig import PATIENCE

pytestmark = pytest.mark.timeout(400)

HOSTS = ("claude", "codex", "copilot", "gemini")
COMMANDS = {
    "claude": ["claude", "--permission-mode=default"],
    "codex": ["codex"],
    "copilot": ["copilot", "--allow-tool=bus", "--allow-all-paths"],
    "gemini": ["gemini"],
}
HEADLESS = {
    "claude": ["claude", "-p"],
    "codex": ["codex", "exec", "--skip-git-repo-check", "--dangerously-bypass-hook-trust"],
    "copilot": ["copilot", "--experimental", "-p"],
    "gemini": ["gemini", "-p"],
}
READY = {
    "claude": "for shortcuts",
    "codex": "stand-in",
    "copilot": "/ commands",
    "gemini": "Type your message",
}


def shell(host, command):
    """A script that runs a command, which every program asks leave for."""
    if host == "codex":  # whose sandbox keeps commands from the bus
        more = {"sandbox_permissions": "require_escalated", "justification": "To reach the bus"}
        return calls("exec_command", {"cmd": command, **more})
    tool = {"claude": "Bash", "copilot": "bash", "gemini": "run_shell_command"}[host]
    return calls(tool, {"command": command, "description": "Reach the bus"})


def skip_claudes_first_run(user, project):
    state = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": ["stand-in"]},
        "projects": {str(project): {"hasTrustDialogAccepted": True}},
    }
    agents.write(user / ".claude.json", json.dumps(state))


class Desk(ExitStack):
    """A person who has installed the bus into all four programs, and works in one project."""

    def __init__(self, rig, model, host):
        super().__init__()
        self.rig, self.model, self.host = rig, model, host
        self.user, self.project = rig.folder / "user", rig.folder / "app"
        self.env = agents.environment(*HOSTS, home=self.user, model=model)
        self.env["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
        self.env["CROSSBUS_HOOK_SECONDS"] = str(PATIENCE)  # for a machine that is very busy
        agents.write(self.project / ".git/HEAD", "ref: refs/heads/main\n")
        self._get_past_first_run()
        with mock.patch.dict(os.environ, self.env, clear=True):
            for name in HOSTS:
                import_module(f"adapters.hooks.{name}").install(rig.home.path)
        self.env["BUS_HOME"] = str(rig.home.path)
        self.callback(self._stop_codex_server)

    def open(self, *options):
        argv = [*COMMANDS[self.host], *options]
        terminal = self.enter_context(Terminal(argv, self.env, self.project))
        if self.host == "codex" and not self._codex_trusts_hooks():
            terminal.expect("Trust all and continue")
            terminal.choose("2")
            self.rig.until(self._codex_trusts_hooks)
        else:
            terminal.expect(READY[self.host])
        return terminal

    def run_headless(self, prompt, **env):
        return subprocess.run(
            [*HEADLESS[self.host], prompt],
            env=self.env | env,
            cwd=self.project,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE,
        )

    def turn(self, terminal, prompt, script="Fine"):
        """Type a prompt, and give the request that the model gets for it."""
        self.model.script = script
        terminal.enter(prompt)
        return self.model.wait_for(lambda request: prompt in request.prompt)

    def use_tool(self, terminal, title, tool, **arguments):
        """The programs do not wait for a tool server to start, so this asks until it has."""
        for attempt in range(20):
            request = self.turn(terminal, f"Use {tool}, take {attempt}.", calls(tool, arguments))
            self.card(title, state="idle")
            if Call(tool).among(request.tools).tool != tool:
                return
        pytest.fail("The bus's tools never came")

    def cards(self):
        columns = self.rig.person(listing.board).columns
        return [card for column in columns for card in column.tasks if card.thread]

    def card(self, title, **wanted):
        """The card, once it looks as wanted."""

        def fits(card):
            return all(getattr(card, key) == value for key, value in wanted.items())

        return self.rig.until(
            lambda: next((c for c in self.cards() if c.title == title and fits(c)), None)
        )

    def process_of(self, card):
        return session_files.load(self.rig.home, card.thread).pid

    def _get_past_first_run(self):
        folder = str(self.project)
        skip_claudes_first_run(self.user, self.project)
        agents.write(self.user / ".copilot/config.json", json.dumps({"trustedFolders": [folder]}))
        with (self.user / ".codex/config.toml").open("a") as config:
            config.write(f'\n[projects."{folder}"]\ntrust_level = "trusted"\n')

    def _codex_trusts_hooks(self):
        return "hooks" in tomllib.loads((self.user / ".codex/config.toml").read_text())

    def _stop_codex_server(self):
        """It outlives the terminal that started it."""
        for file in self.user.glob(".codex/app-server-daemon/*.pid"):
            server = json.loads(file.read_text())
            process = processes.find(server["pid"])
            if process and process.born == str(server["processIdentity"]["startTicks"]):
                os.kill(process.pid, signal.SIGKILL)
        shutil.rmtree(self.user / ".codex/packages", ignore_errors=True)  # a copy of Codex itself


@pytest.fixture(params=HOSTS)
def desk(request, rig, model):
    with Desk(rig, model, request.param) as desk:
        rig.configure(f"""
            [bots.shout]
            command = ["tr", "a-z", "A-Z"]
            [bots.worker]
            agent = "{desk.host}"
            args = {json.dumps(["--dangerously-bypass-hook-trust"] * (desk.host == "codex"))}
        """)
        rig.serve(env=desk.env)
        yield desk


def test_two_sessions_in_one_folder_each_have_their_own_card_name_and_answers(desk, rig):
    rig.run("config", "sessions.wake", "off")
    rig.run("reload")
    first, second = desk.open(), desk.open()
    assert "crossbus" in desk.turn(first, "Mend the roof", "Roof mended").text  # the skill
    roof = desk.card("Mend the roof", column="Needs review", state="idle")
    desk.turn(second, "Dig the well")
    well = desk.card("Dig the well", column="Needs review")
    assert (roof.board, roof.branch, roof.source) == ("app", "main", desk.host)
    assert roof.handle != well.handle

    # The first acts through a tool, though the second was the last to be active.
    desk.use_tool(first, "Mend the roof", "send", to="shout", body="red tiles")
    (sent,) = rig.until(lambda: [m for m in rig.person(messages.history) if m.response])
    assert sent.from_bot == roof.handle
    rig.person(messages.send, well.handle, "How deep is it?")

    # The second acts through a command, which needs a person's leave.
    command = shlex.join([*bus_command(), "note", "struck water"])
    told = desk.turn(second, "Take a note", shell(desk.host, command)).text
    assert "How deep is it?" in told
    assert "RED TILES" not in told
    desk.card("Dig the well", column="In progress", state="waiting", waits_for="person")
    second.expect("1.")
    second.choose()
    desk.card("Dig the well", column="Needs review", state="idle", note="struck water")

    told = desk.turn(first, "Any news", HANG).text
    assert "RED TILES" in told
    assert "How deep is it?" not in told
    os.kill(desk.process_of(desk.card("Mend the roof", column="In progress")), signal.SIGKILL)
    desk.card("Mend the roof", column="Needs review", state="failed", note=None)
    assert len(desk.cards()) == 2


def test_broken_off_turns_clearing_and_workers_leave_the_right_cards(desk, model):
    terminal = desk.open()
    desk.turn(terminal, "Mend the roof", shell(desk.host, "touch ../roof"))
    desk.card("Mend the roof", state="waiting")
    terminal.expect("1.")
    terminal.settle()
    terminal.press("\x1b")
    desk.card("Mend the roof", column="Needs review", state="idle")

    desk.turn(terminal, "Try again", BAD_REQUEST)
    ending = "idle" if desk.host == "gemini" else "failed"  # its hooks do not tell the two apart
    desk.card("Mend the roof", column="Needs review", state=ending)

    terminal.enter("/clear")
    if desk.host == "gemini":  # which drops what is typed until it has cleared
        desk.card("New session", column="Backlog")
        terminal.expect(READY["gemini"])
    desk.turn(terminal, "Dig the well")
    desk.card("Dig the well", column="Needs review")
    desk.use_tool(terminal, "Dig the well", "note", text="struck water")
    desk.card("Dig the well", note="struck water")
    assert desk.card("Mend the roof").note is None

    model.script = "Hello"
    assert desk.rig.run("ask", "worker", "Say hello").stdout == "Hello\n"
    assert len(desk.cards()) == 2  # a spawned worker has the hooks too, and got no card from them


def test_news_wakes_a_session_once_and_spares_typing_and_headless_runs(desk, rig, model):
    def woken_by(text):
        request = model.wait_for(lambda request: text in request.prompt)
        desk.card("Mend the roof", column="Needs review", state="idle")
        return is_wake(request.prompt)

    def while_busy(act):
        def script(_):
            model.script = "Seen"
            act()
            return "Mended"

        return script

    def write_to(title, text):
        return lambda: rig.person(messages.send, desk.card(title).handle, text)

    terminal = desk.open(*["--experimental"] * (desk.host == "copilot"))
    desk.turn(terminal, "Mend the roof", while_busy(write_to("Mend the roof", "Use slate")))
    assert woken_by("Use slate")

    terminal.settle()
    terminal.press("Half typ")
    terminal.settle()
    rig.kill_daemon()
    rig.serve(env=desk.env)
    card = desk.card("Mend the roof", state="idle")
    rig.agent(card.handle, thread=card.thread)(messages.send, "shout", "red tiles")
    if desk.host == "gemini":  # which nothing can wake when it is idle
        rig.until(lambda: any(one.response for one in rig.person(messages.history)))
    else:
        assert woken_by("RED TILES")
    terminal.choose("ed")
    told = model.wait_for(lambda request: "Half typed" in request.prompt).text
    assert (told.count("Use slate"), told.count("RED TILES")) == (1, 1)
    desk.card("Mend the roof", state="idle")

    # As when a session runs it from its shell, which hands this variable down.
    model.script = while_busy(write_to("Dig the well", "How deep?"))
    done = desk.run_headless("Dig the well", CLAUDE_CODE_SESSION_ATTENDED="1")
    assert (done.returncode, "Mended" in done.stdout) == (0, True), done.stderr
    assert len(model.requests) == (4 if desk.host == "gemini" else 5)


@pytest.mark.parametrize("desk", ["claude"], indirect=True)
def test_claude_is_woken_before_any_prompt_and_after_turns_that_break_off(desk, rig, model):
    def wake(text, script):
        model.script = script
        rig.person(messages.send, desk.card("New session").handle, text)
        model.wait_for(lambda request: text in request.prompt)

    terminal = desk.open()
    wake("Mend the roof", BAD_REQUEST)
    desk.card("New session", state="failed")
    wake("Dig the well", HANG)
    desk.card("New session", column="In progress")
    terminal.settle()
    terminal.press("\x1b")
    desk.card("New session", state="idle")
    wake("Paint the shed", "Painted")
    desk.card("New session", column="Needs review", last_message="Painted")


@pytest.mark.parametrize("host", HOSTS)
def test_a_broken_bus_does_not_stop_a_turn(host, rig, model):
    with Desk(rig, model, host) as desk:
        rig.home.database.write_text("This is no database." * 100)
        done = desk.run_headless("Say hello")
    assert (done.returncode, "Hello from the model" in done.stdout) == (0, True), done.stderr
    assert session_files.folder(rig.home).is_dir()  # so the hooks did run
    assert not re.search("bus hook|not a database", model.requests[-1].text)
