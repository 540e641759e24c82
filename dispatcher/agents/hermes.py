"""Hermes Agent."""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any
from uuid import uuid4

from dispatcher.agents import common
from dispatcher.agents.common import SERVER, option
from dispatcher.agents.contract import Launch, Outcome, Report, Turn

MAX_ARGUMENT_BYTES = 120_000  # Linux allows 128 KiB
SIGNS: dict[Outcome, str] = {
    "session_lost": r"Session not found",
    "rate_limited": r"\b(HTTP|code:) 429\b|rate.limit|usage limit",
    "logged_out": r"\b(HTTP|code:) 401\b|isn't configured yet|API key|hermes (auth|login|model)",
}


def launch(turn: Turn) -> Launch:
    common.keep_session(turn.folder, turn.session)
    # Hermes names a new session only as it exits. This tag finds one that was cut short.
    source = f"crossbus-{uuid4().hex[:12]}"
    common.write(turn.folder / "hermes.json", json.dumps([str(_root(turn)), source]))
    config: dict[str, Any] = {"mcp_discovery_timeout": common.START_TIMEOUT}
    if not turn.memory:
        config["memory"] = {"memory_enabled": False, "user_profile_enabled": False, "provider": ""}
    argv = [*_command(turn), "--cli", "--quiet", f"--source={source}", *turn.args]
    return Launch([*argv, f"--query={_query(turn)}"], env=_environment(turn, config))


def chat(turn: Turn) -> Launch:
    return Launch(_command(turn), env=_environment(turn, {}))


def report(folder: Path, status: int | None, stdout: str, stderr: str) -> Report:
    return Report(
        outcome="failed", text="", session=(re.findall(r"session_id: (\S+)", stderr) or [None])[-1]
    )


def _command(turn: Turn) -> list[str]:
    profile = ["--profile", turn.profile] if turn.profile else []
    resume = [f"--resume={turn.session}", "--no-restore-cwd"] if turn.session else []
    return ["hermes", *profile, "chat", *resume, *option("model", turn.model)]


def _query(turn: Turn) -> str:
    """Hermes takes a prompt only as an argument. What cannot be one is left in a file."""
    if len(turn.prompt.encode()) <= MAX_ARGUMENT_BYTES and "\0" not in turn.prompt:
        return common.as_text(turn.prompt)
    path = common.write(turn.folder / "message.txt", turn.prompt)
    return f"Your message is in the file {path}. Read all of it, then do as it says."


def _environment(turn: Turn, config: dict[str, Any]) -> dict[str, str | None]:
    # What a daemon inherits from a Hermes that started it would make the worker part of that run.
    inherited = ("HERMES_KANBAN_TASK", "HERMES_KANBAN_GOAL_MODE", "HERMES_SESSION_")
    env: dict[str, str | None] = {name: None for name in turn.env if name.startswith(inherited)}
    if turn.persona:
        env["HERMES_EPHEMERAL_SYSTEM_PROMPT"] = turn.persona
    # Hermes lays one managed folder over the user's config. An administrator's is never displaced.
    if not turn.env.get("HERMES_MANAGED_DIR") and not Path("/etc/hermes").is_dir():
        server = {**common.tool_server(turn), "timeout": common.TOOL_TIMEOUT}
        config = {**config, "mcp_servers": {SERVER: server}}
        path = common.write(
            turn.folder / "hermes/config.yaml", json.dumps(config, ensure_ascii=False)
        )
        env["HERMES_MANAGED_DIR"] = str(path.parent)
    return env


def _root(turn: Turn) -> Path:
    user = Path(turn.env.get("HOME") or Path.home())
    home = Path(turn.env.get("HERMES_HOME") or user / ".hermes")
    return home.parent.parent if home.parent.name == "profiles" else home
