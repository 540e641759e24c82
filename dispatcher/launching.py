"""Turn an assignment into a command line and its input, or into an agent's turn."""

import os
import time
from functools import lru_cache
from itertools import chain
from pathlib import Path

from bus.admin.checks import find_program, why_unrunnable
from bus.base import tool_rules
from bus.base.agents import PROGRAMS
from bus.base.home import Home, bus_command
from bus.base.text import visible_line
from bus.core.caller import Caller
from bus.errors import Refused
from bus.work import allowances, assignments, prompts
from bus.work.assignments import Assignment
from dispatcher import run_folders
from dispatcher.agents.common import TOOL_TIMEOUT
from dispatcher.agents.contract import Launch, Turn
from dispatcher.environment import identity, lasting
from dispatcher.process import INPUT


def command(caller: Caller, job: Assignment) -> Launch:
    """Return a command bot's command, and write its input to the run's folder."""
    if not job.settings.command:
        raise Refused(f"{job.bot} no longer has a command in bus.toml.")
    prompt, attached = _input(caller, job)
    with (caller.store.home.run_folder(job.token) / INPUT).open("wb") as file:
        file.writelines(text.encode() for text in chain(prompts.stream(caller, prompt), [attached]))
    return Launch(job.settings.command)


def agent_prompt(caller: Caller, job: Assignment) -> str:
    prompt, attached = _input(caller, job)
    return prompts.gather(caller, prompt) + attached


def _input(caller: Caller, job: Assignment) -> tuple[list[prompts.Part], str]:
    """Make the run's folder, with its files. Return the prompt, and the text that names them."""
    prompt, given, kept = caller(assignments.input_of, job.token)
    caller.store.home.run_folder(job.token).mkdir(parents=True, exist_ok=True)
    return prompt, run_folders.prepare(caller, job, given, kept)


def turn(
    home: Home, job: Assignment, prompt: str, folder: Path, cwd: Path, env: dict[str, str]
) -> Turn:
    bot, stage = job.settings, job.stage_settings
    allowed, denied = tool_rules.for_program(
        allowances.allowed(job), allowances.denied(job), PROGRAMS[str(job.agent)].writing_tools
    )
    return Turn(
        prompt=prompt,
        folder=folder,
        cwd=cwd,
        env=env,
        identity={
            name: value for name, value in identity(home, job).items() if name not in lasting(job)
        },
        tool_server=[*bus_command(), "mcp", f"--patience={TOOL_TIMEOUT - 60}"],
        session=job.session,
        model=(stage and stage.model) or bot.model,
        persona=(stage and stage.persona) or bot.persona,
        profile=bot.profile,
        allowed_tools=allowed,
        denied_tools=denied,
        denied_reads=tool_rules.denied_reads(allowances.denied(job), cwd),
        read_only=job.read_only,
        memory=stage.memory if stage else True,
        command=bot.acp or (),
        args=bot.args,
        folders=job.folders(home),
    )


def resolve(plan: Launch, cwd: Path, env: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    """Return the command with its program's full path, and its complete environment."""
    env = env | {"PWD": str(cwd)}
    if plan.env:
        env = {name: value for name, value in {**env, **plan.env}.items() if value is not None}
    return [_locate(plan.argv[0], cwd, env["PATH"], int(time.monotonic())), *plan.argv[1:]], env


@lru_cache(maxsize=32)
def _locate(name: str, cwd: Path, search_path: str, _second: int) -> str:
    """Find a program. `_second` caches it for a second, so a burst of runs searches once."""
    if not cwd.is_dir():
        raise Refused(f"The folder to work in, {cwd}, does not exist.")
    if not (program := find_program(name, cwd, search_path)):
        raise Refused(f"The command {visible_line(name)} was not found, or is not executable.")
    if trouble := why_unrunnable(program):
        raise Refused(f"{trouble}.")
    return os.path.abspath(program)  # noqa: PTH100 (a link keeps its name)
