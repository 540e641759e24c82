"""What the drivers share: the files of a turn, and ways to read a program's output."""

import json
import re
import shlex
from pathlib import Path
from typing import Any

from bus.base.agent_program import AgentProgram
from dispatcher.agents.contract import Outcome, Turn

SERVER = "bus"
TOOL_TIMEOUT = 600  # seconds that a program waits for one of the bus's tools
START_TIMEOUT = 60  # and for their server to start

Event = dict[str, Any]


def write(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def tool_server(turn: Turn) -> dict[str, Any]:
    """How a program starts the bus's tools.

    The identity travels in a script, because the programs filter their environment and expand
    variables in their settings, and because anyone can read a command line.
    """
    lines = [f"export {name}={shlex.quote(value)}" for name, value in turn.identity.items()]
    lines.append(f"exec {shlex.join(turn.tool_server)}\n")
    return {"command": "/bin/sh", "args": [str(write(turn.folder / "tools.sh", "\n".join(lines)))]}


def option(name: str, *values: object) -> list[str]:
    """`--name=value` for each value that is set. The `=` keeps a value from passing for a flag."""
    return [f"--{name}={value}" for value in values if value]


def as_text(prompt: str) -> str:
    """Programs read a leading `/`, `!` or path as a command, so a word has to come first."""
    return prompt if re.match(r"\w+ ", prompt) else f"Message:\n{prompt}"


def keep_session(folder: Path, session: str | None) -> None:
    """Note the session at launch, for a turn that is cut short before the program names it."""
    write(folder / "session", session or "")


def kept_session(folder: Path) -> str | None:
    return read(folder / "session") or None


def read(path: Path) -> str:
    """A file's text, or none if the program never came to write it."""
    return path.read_text(encoding="utf-8-sig") if path.is_file() else ""


def read_json(path: Path) -> Event:
    """The object in a file, or an empty one if its writer was killed first."""
    return next(iter(events(read(path).replace("\n", " "))), {})


def events(output: str) -> list[Event]:
    """The JSON objects among lines of output. A killed program leaves half a line."""
    found = []
    for line in output.split("\n"):  # splitlines() would also break at U+2028, inside a string
        if line.startswith("{"):
            try:
                found.append(json.loads(line))
            except (ValueError, RecursionError):
                continue
    return found


def of_type(stream: list[Event], kind: str) -> list[Event]:
    return [event for event in stream if event.get("type") == kind]


def last(stream: list[Event], kind: str) -> Event:
    return next(reversed(of_type(stream, kind)), {})


def figure(value: Any) -> Any:
    """A count or a price as a program reported it. Null or nonsense counts as none."""
    return value if type(value) in (int, float) and 0 <= value < 1e12 else 0


def complaint(status: int | None, stderr: str) -> str:
    """Why a program failed, when its own report does not say."""
    said = [line for line in stderr.split("\n") if not line.startswith("    at ")]  # Node's stack
    ending = "was cut short" if status is None else f"exited with status {status}"
    return "\n".join(said).strip()[-2000:] or f"The program {ending} and gave no answer"


def diagnose(error: str, program: AgentProgram) -> Outcome:
    """The first outcome whose pattern is in the error. Never give it the model's own words."""
    signs = program.failure_signs.items()
    return next((outcome for outcome, sign in signs if re.search(sign, error, re.I)), "failed")
