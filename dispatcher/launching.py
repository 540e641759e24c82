"""From an assignment to a command line, an input and an environment."""

import os
import re
import shlex
import time
from functools import lru_cache
from pathlib import Path

from bus.actor import HOST_VARIABLES
from bus.checks import find_program, why_unrunnable
from bus.dispatch import Assignment
from bus.errors import Refused
from bus.home import Home, bus_command
from bus.saving import replacing
from bus.settings import Settings
from bus.states import Stage
from dispatcher import systemd
from dispatcher.agents import AGENTS, WRITING_TOOLS
from dispatcher.agents.common import TOOL_TIMEOUT
from dispatcher.agents.contract import Launch, Turn

_NEVER_INHERITED = {*systemd.VARIABLES, *HOST_VARIABLES, "BUS_URL", "BUS_STAGE", "BUS_FILES"}


def inherited(home: Home, settings: Settings) -> dict[str, str]:
    """Our environment without the bus's secrets, and with `bus` on its PATH."""
    hidden = _NEVER_INHERITED | settings.secret_variables
    env = {name: value for name, value in os.environ.items() if name not in hidden}
    return env | {"PATH": f"{_shim(home)}{os.pathsep}{env.get('PATH', os.defpath)}"}


def _shim(home: Home) -> Path:
    """A folder with only `bus` in it. Our own would shadow the user's `python` too."""
    folder = home.path / "bin"
    folder.mkdir(exist_ok=True)
    with replacing(folder / "bus", 0o700) as draft:
        draft.write_text(f'#!/bin/sh\nexec {shlex.join(bus_command())} "$@"\n')
    return folder


def identity(home: Home, job: Assignment) -> dict[str, str]:
    return {
        "BUS_HOME": str(home.path),
        "BUS_BOT": job.bot,
        "BUS_TASK": job.task,
        "BUS_MESSAGE": str(job.message_id),
        "BUS_FROM": job.sender,
        "BUS_ATTEMPT": str(job.attempt),
        "BUS_RUN": job.token,
    } | ({"BUS_STAGE": job.stage} if job.stage else {})


def environment(home: Home, job: Assignment, base: dict[str, str]) -> dict[str, str]:
    env = base | job.settings.env | identity(home, job)
    if "PATH" in job.settings.env:
        env["PATH"] += f"{os.pathsep}{home.path / 'bin'}"
    if job.files:
        env["BUS_FILES"] = str(home.run_folder(job.token) / "files")
    return env


def launch(home: Home, job: Assignment, cwd: Path, env: dict[str, str]) -> Launch:
    text = job.input + _unpack_files(job, home.run_folder(job.token) / "files")
    if job.agent:
        (folder := home.run_folder(job.token)).mkdir(parents=True, exist_ok=True)
        return AGENTS[job.agent].launch(turn(home, job, text, folder, cwd, env))
    if not job.settings.command:
        raise Refused(f"{job.bot} no longer has a command in bus.toml.")
    return Launch(job.settings.command, text)


def turn(
    home: Home, job: Assignment, prompt: str, folder: Path, cwd: Path, env: dict[str, str]
) -> Turn:
    bot, stage = job.settings, job.stage_settings
    allowed = (stage and stage.allowed_tools) or bot.allowed_tools
    if job.stage is Stage.DEVELOP and not allowed:
        # A person approved the scope and pressed Develop, so editing files needs no further leave.
        allowed = list(WRITING_TOOLS.get(str(job.agent), ()))
    return Turn(
        prompt=prompt,
        folder=folder,
        cwd=cwd,
        env=env,
        identity=identity(home, job),
        tool_server=[*bus_command(), "mcp", f"--patience={TOOL_TIMEOUT - 60}"],
        session=job.session,
        model=(stage and stage.model) or bot.model,
        persona=(stage and stage.persona) or bot.persona,
        profile=bot.profile,
        allowed_tools=allowed,
        denied_tools=[*bot.denied_tools, *(stage.denied_tools if stage else ())],
        read_only=job.stage in (Stage.REFINE, Stage.SPLIT),
        memory=stage.memory if stage else True,
        args=bot.args,
    )


def resolve(plan: Launch, cwd: Path, env: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    """The command with its program's full path, so that no shell builtin stands in for it."""
    if plan.env:
        env = {name: value for name, value in {**env, **plan.env}.items() if value is not None}
    return [_program(plan.argv[0], cwd, env["PATH"], int(time.monotonic())), *plan.argv[1:]], env


@lru_cache(maxsize=32)
def _program(name: str, cwd: Path, search_path: str, _second: int) -> str:
    """Remembered for that second, so that a burst of runs does not search the PATH for each."""
    if not cwd.is_dir():
        raise Refused(f"The folder to work in, {cwd}, does not exist.")
    if not (program := find_program(name, cwd, search_path)):
        raise Refused(f"The command {name} was not found, or is not executable.")
    if trouble := why_unrunnable(program):
        raise Refused(f"{trouble}.")
    return os.path.abspath(program)  # noqa: PTH100 (a link keeps its name)


def _unpack_files(job: Assignment, folder: Path) -> str:
    """Gives the lines that say where they are."""
    lines = []
    for number, (name, content) in enumerate(job.files.items(), 1):
        folder.mkdir(parents=True, exist_ok=True)
        safe = re.sub(r"[^\w.-]", "_", Path(name).name)[-60:].lstrip(".")
        file = folder / (safe if safe and len(job.files) == 1 else f"{number}-{safe}")
        file.write_bytes(content)
        lines.append(f"\n[Attached file: {file}]")
    return "\n" * bool(lines) + "".join(lines)
