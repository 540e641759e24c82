"""Helpers for the drivers: writing a turn's files, and reading a program's figures and errors."""

import difflib
import json
import re
import shlex
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from bus.base.agent_program import AgentProgram
from dispatcher.agents.contract import Turn
from dispatcher.agents.events import TurnOutcome

SERVER = "bus"
TOOL_TIMEOUT = 600  # seconds that a program waits for one of the bus's tools
START_TIMEOUT = 60  # and for their server to start


def write(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def tool_server(turn: Turn) -> dict[str, Any]:
    """Return the MCP server entry that starts the bus's tools.

    The identity goes in a script, because the programs filter their environment and expand
    variables in their settings, and because anyone can read a command line.
    """
    lines = [f"export {name}={shlex.quote(value)}" for name, value in turn.identity.items()]
    lines.append(f"exec {shlex.join(turn.tool_server)}\n")
    return {"command": "/bin/sh", "args": [str(write(turn.folder / "tools.sh", "\n".join(lines)))]}


def denied_tools(turn: Turn, program: AgentProgram) -> list[str]:
    return [
        *turn.denied_tools,
        *(program.writing_tools if turn.read_only and not turn.folders else ()),
    ]


def asked_tools(turn: Turn, program: AgentProgram) -> Sequence[str]:
    """Return the tools to ask about whatever allows them, as only the bus can limit them to `out`."""
    return program.writing_tools if turn.read_only and turn.folders else ()


def option(name: str, *values: object) -> list[str]:
    """Return `--name=value` for each value that is set. With `=`, no value is read as a flag."""
    return [f"--{name}={value}" for value in values if value]


def as_text(prompt: str) -> str:
    """Make a prompt start with a word, as programs run a leading `/`, `!` or path as a command."""
    return prompt if re.match(r"\w+ ", prompt) else f"Message:\n{prompt}"


def read(path: Path) -> str:
    """Return a file's text, or "" if there is none."""
    return path.read_text(encoding="utf-8-sig") if path.is_file() else ""


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def number(value: Any) -> Any:
    """Return a reported count or price, or 0 if it is null or implausible."""
    return value if type(value) in (int, float) and 0 <= value < 1e12 else 0


def error_text(status: int, stderr: str) -> str:
    """Build an error message from stderr, for when the program's own report has none."""
    said = [line for line in stderr.split("\n") if not line.startswith("    at ")]  # Node's stack
    silence = f"The program exited with status {status} and gave no answer"
    return "\n".join(said).strip()[-2000:] or silence


def classify_error(error: str, program: AgentProgram) -> TurnOutcome:
    """Classify an error by the program's failure patterns. Never pass the model's own words."""
    signs = program.failure_signs.items()
    return next((outcome for outcome, sign in signs if re.search(sign, error, re.I)), "failed")


def diff(old: str, new: str) -> str:
    """Return the hunks of a unified diff."""
    lines = difflib.unified_diff(old.split("\n") if old else [], new.split("\n"), lineterm="")
    return "\n".join(islice(lines, 2, None))
