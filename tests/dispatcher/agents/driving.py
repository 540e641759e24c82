"""Runs a real program through its driver, as the dispatcher would, but with no bus.

report = driver.run("Say hello", allowed_tools=["Bash"])       # a process for one turn
with driver.started(driver.turn()) as program:                 # or for several
    program.take_turn("One"), program.take_turn("Two", decide=lambda request: Verdict(True))
"""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import mkdtemp

from bus.base.permissions import PermissionRequest, Verdict
from dispatcher.agents import AGENTS
from dispatcher.agents.contract import Turn
from dispatcher.agents.events import Denied, Ended, Opened, Send, Used, Write
from tests.fakes import agents, tool_server

IDENTITY = {"BUS_RUN": "7", "BUS_TOKEN": "it's ${HOME}"}


def deny(request):
    return Verdict(False, "Not today")


@dataclass
class Report:
    session: str | None
    outcome: str | None = None
    text: str = ""
    events: list = field(default_factory=list)
    denied: list = field(default_factory=list)

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def used(self):
        return [Used(0, 0), *self.of(Used)][-1]

    @property
    def denied_tools(self):
        return sorted({request.tool for request in self.denied})


class Program:
    """A running program. `driver` and `report` are those of its latest turn."""

    def __init__(self, agent, turn, process):
        self.agent, self.turn, self.process, self.memo = agent, turn, process, {}

    def take_turn(self, prompt=None, decide=deny):
        self.begin(prompt, decide)
        return self.read_until(lambda: False)

    def begin(self, prompt=None, decide=deny):
        self.turn, self.decide = replace(self.turn, prompt=prompt or self.turn.prompt), decide
        self.driver, self.report = self.agent.drive(self.turn, self.memo), Report(self.turn.session)
        self.handle(self.driver.begin())

    def steer(self, text):
        self.handle(self.driver.steer(text))

    def read_until(self, condition):
        """Read until the condition holds after a line, or the turn has ended."""
        while not self.report.outcome and not condition():
            if not (line := self.process.stdout.readline()):
                status, stderr = self.process.wait(), (self.turn.folder / "err").read_text()
                self.handle([self.driver.exited(status, stderr)])
            elif line.startswith(b"{"):
                self.handle(self.driver.receive(json.loads(line)))
        return self.report

    def handle(self, events):
        for event in list(events):
            self.report.events.append(event)
            match event:
                case Send():
                    with suppress(BrokenPipeError):
                        self.process.stdin.write(json.dumps(event.message).encode() + b"\n")
                        self.process.stdin.flush()
                case Write():
                    event.path.write_text(event.text)
                case Opened():
                    self.report.session = event.session
                    self.turn = replace(self.turn, session=event.session)
                case Denied():
                    self.report.denied.append(event.request)
                case PermissionRequest() if verdict := self.decide(event):  # None leaves it open
                    self.report.denied += [] if verdict.allowed else [event]
                    self.handle(self.driver.answer(event.id, verdict))
                case Ended():
                    self.report.outcome, self.report.text = event.outcome, event.text


class Driver:
    def __init__(self, name, root, model):
        self.name, self.agent, self.root = name, AGENTS[name], root
        self.home, self.cwd = root / "user", root / "project"
        self.env = agents.environment(name, home=self.home, model=model)
        self.env["BUS_HOME"] = str(root / "bus")
        self.cwd.mkdir(exist_ok=True)

    def turn(self, prompt="Say hello", **settings):
        settings.setdefault("tool_server", [sys.executable, tool_server.__file__])
        settings.setdefault("command", agents.ACP)
        folder = Path(mkdtemp(prefix="run ", dir=self.root))
        where = {"folder": folder, "cwd": self.cwd, "env": self.env, "identity": IDENTITY}
        return Turn(prompt=prompt, **where, **settings)

    def run(self, prompt="Say hello", decide=deny, **settings):
        with self.started(self.turn(prompt, **settings)) as program:
            report = program.take_turn(decide=decide)
            with suppress(BrokenPipeError, subprocess.TimeoutExpired):  # let it save its session
                program.process.stdin.close()
                program.process.wait(2)
        return report

    @contextmanager
    def started(self, turn):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with (
            (turn.folder / "err").open("w") as stderr,
            self.process(self.agent.launch(turn), stderr=stderr, **pipes) as process,
        ):
            yield Program(self.agent, turn, process)

    @contextmanager
    def process(self, launch, **streams):
        env = {name: value for name, value in {**self.env, **launch.env}.items() if value}
        with (
            suppress(BrokenPipeError),
            subprocess.Popen(
                launch.argv, cwd=self.cwd, env=env, start_new_session=True, **streams
            ) as process,
        ):
            try:
                yield process
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
