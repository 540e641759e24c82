"""Find the Python that Hermes is installed in, which runs a Hermes bot's worker."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from bus.core.hosts import Check
from bus.settings import Settings

WORKER = Path(__file__).parents[2] / "adapters/hermes/worker/__main__.py"
# pip, pipx and uv name the Python in a script's first lines. Hermes's own installer writes a shell
# script that runs either such a script or the Python.
_NAMED = re.compile(
    r"""(?:#! ?|["'=]|exec )([/~$][^"'=\n]*/bin/(?:python[\d.]*|hermes))(?![\w./-])"""
)


def worker_command(hermes: str, env: Mapping[str, str]) -> list[str]:
    """Return the command for the worker, given the path of `hermes`.

    If no Python is found it gets this one, and then says what to set.
    """
    python = env.get("HERMES_PYTHON") or _find(Path(hermes), env.get("HOME", "")) or sys.executable
    return [python, "-P", str(WORKER)]


def diagnose(settings: Settings, checks: list[Check]) -> list[Check]:
    """Fail the check of each bot whose `hermes` was found, but cannot be driven."""
    bots = {f"bot {name}": bot for name, bot in settings.bots.items() if bot.agent == "hermes"}

    def deepen(check: Check) -> Check:
        if not (check.ok and check.name in bots):
            return check
        trouble = _trouble(*worker_command(check.detail, {**os.environ, **bots[check.name].env}))
        return Check(check.name, False, trouble) if trouble else check

    return [*map(deepen, checks)]


@cache
def _trouble(*command: str) -> str:
    try:
        done = subprocess.run(command, input="", capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return done.stderr.strip().rpartition("\n")[2] if done.returncode else ""


def _find(script: Path, home: str, depth: int = 3) -> str | None:
    with script.open(errors="replace") as file:
        names = _NAMED.findall(file.read(8192))
    named = [Path(re.sub(r"^(~|\$HOME|\$\{HOME\})", lambda _: home, name)) for name in names]
    for path in (*named, script.resolve().with_name("python")):
        if os.access(path, os.X_OK):
            if path.name != "hermes":
                return str(path)
            if depth and (found := _find(path, home, depth - 1)):
                return found
    return None
