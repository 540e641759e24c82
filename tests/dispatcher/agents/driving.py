"""Runs a real program through its driver, as the dispatcher would."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

from dispatcher.agents import AGENTS
from dispatcher.agents.contract import Turn
from tests.fakes import agents, tool_server

IDENTITY = {"BUS_RUN": "7", "BUS_TOKEN": "it's ${HOME}"}


class Driver:
    def __init__(self, name, root, model):
        self.name, self.agent, self.root = name, AGENTS[name], root
        self.home, self.cwd = root / "user", root / "project"
        self.env = agents.environment(name, home=self.home, model=model)
        self.cwd.mkdir(exist_ok=True)

    def turn(self, prompt="Say hello", **settings):
        settings.setdefault("tool_server", [sys.executable, tool_server.__file__])
        folder = Path(mkdtemp(prefix="run ", dir=self.root))
        return Turn(
            prompt=prompt, folder=folder, cwd=self.cwd, env=self.env, identity=IDENTITY, **settings
        )

    def run(self, prompt="Say hello", **settings):
        turn = self.turn(prompt, **settings)
        with self.running(turn) as process:
            status = process.wait()
        return self.report(turn, status)

    @contextmanager
    def running(self, turn):
        launch = self.agent.launch(turn)
        (turn.folder / "in").write_text(launch.stdin)
        with (
            (turn.folder / "in").open() as stdin,
            (turn.folder / "out").open("w") as stdout,
            (turn.folder / "err").open("w") as stderr,
            self.process(launch, stdin=stdin, stdout=stdout, stderr=stderr) as process,
        ):
            yield process

    @contextmanager
    def process(self, launch, **streams):
        env = {name: value for name, value in {**self.env, **launch.env}.items() if value}
        with subprocess.Popen(
            launch.argv, cwd=self.cwd, env=env, start_new_session=True, **streams
        ) as process:
            try:
                yield process
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    def report(self, turn, status):
        stdout, stderr = ((turn.folder / name).read_text() for name in ("out", "err"))
        return self.agent.report(turn.folder, status, stdout, stderr)
