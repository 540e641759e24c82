"""Turns that end with no hook, as when a person presses Esc. The programs' own files tell.

Those files are no public interface, so whatever is not understood is passed over.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from bus.base.session_files import Presence

TAIL_BYTES = 64 * 1024


def locate(host: str, session: str, pid: int, transcript: str) -> str:
    if host == "claude":
        return str(config_folder(host) / f"sessions/{pid}.json")
    if host == "copilot":
        return str(config_folder(host) / f"session-state/{session}/events.jsonl")
    return transcript


def config_folder(host: str) -> Path:
    """Where a program keeps its settings."""
    if host == "gemini":
        return Path(os.environ.get("GEMINI_CLI_HOME") or Path.home()) / ".gemini"
    variable = "CLAUDE_CONFIG_DIR" if host == "claude" else f"{host.upper()}_HOME"
    return Path(os.environ.get(variable) or Path.home() / f".{host}")


def unreported_end(session: Presence) -> dict[str, Any] | None:
    """The event and text that its turn has ended with, since its last hook."""
    if session.event in ("prompted", "waiting", "resumed") and session.trace:
        for line in _last_lines(Path(session.trace)):
            with suppress(ValueError, TypeError, KeyError):
                record = json.loads(line)
                if (ending := _ending(record)) and _time(record) > session.at:
                    return ending
    return None


def _ending(record: Any) -> dict[str, Any] | None:
    match record:
        case (
            {"status": "idle"}  # Claude Code
            | {"type": "abort"}  # Copilot
            | {"type": "info", "content": "Request cancelled."}  # Gemini
        ):
            return {"event": "idle"}
        case {"payload": {"type": "task_complete", "error": {"message": str(message)}}}:  # Codex
            return {"event": "failed", "text": message}
    return None


def _time(record: dict[str, Any]) -> float:
    if "statusUpdatedAt" in record:
        return float(record["statusUpdatedAt"]) / 1000
    return datetime.fromisoformat(record["timestamp"]).timestamp()


def _last_lines(file: Path) -> Iterator[bytes]:
    with suppress(OSError, ValueError):
        if file.is_file():
            with file.open("rb") as source:
                source.seek(max(0, file.stat().st_size - TAIL_BYTES))
                yield from source.read(TAIL_BYTES).splitlines()[-20:]
