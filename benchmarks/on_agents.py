"""Setting up the real agent programs: offline, in a home of their own, on the stand-in model."""

import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import on_crossbus
from benchmarks.harness import ROOT, TOOLS, output, run_in, timed

OFFLINE = ROOT / ".ci/offline"


class Scene(NamedTuple):
    home: Path  # the bus's, in which the bot `coder` is the program
    project: Path  # an empty git repository, where it works
    env: dict[str, str]  # for the program and for `bus`
    model: Any

    def run(self, *command):
        """The milliseconds that a whole process took, and what it printed."""
        seconds, said = timed(output, command, input="", cwd=self.project, env=self.env)
        return seconds * 1000, said

    def bus(self, *words):
        return self.run(on_crossbus.BUS, *words)


def run_offline(program, function):
    """What `function(program)` returns with no network, or None if that cannot be measured here."""
    from tests.fakes.agents import PATH

    if not shutil.which(program, path=PATH):
        reason = "it is not installed; run .ci/agents"
    elif (tried := subprocess.run([OFFLINE, "true"], capture_output=True, text=True)).returncode:
        reason = tried.stderr.strip()
    else:
        under = ["env", f"CROSSBUS_TOOLS={TOOLS}", OFFLINE]
        return run_in(sys.executable, function, program, under=under)
    print(f"skipped {program}: {reason}", file=sys.stderr)
    return None


@contextmanager
def scene(program):
    """A running daemon with the program as a bot. For functions given to `run_offline`."""
    from tests.fakes import agents
    from tests.fakes.model import Model

    folder = Path.cwd()
    output(["git", "init", "--quiet", project := folder / "project"])
    home = on_crossbus.make_home(folder, f'[bots.coder]\nagent = "{program}"\ncwd = "{project}"\n')
    with Model() as model:
        variables = agents.environment(program, home=folder / "user", model=model)
        with on_crossbus.serving(home, **variables):
            yield Scene(home, project, on_crossbus.environment(home, **variables), model)
