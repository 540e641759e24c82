"""Detects turns that end with no hook, as when a person presses Esc, from the program's own files.

Those files are not a public interface, so anything that is not understood is ignored.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from bus.base.agents import HOOKS, PROGRAMS
from bus.base.session_files import SessionFile

TAIL_BYTES = 64 * 1024
# A session in a bb thread does not name its program, so every kind of record is looked for.
_TRACES = [hooks.trace for hooks in HOOKS.values() if hooks.trace]


def locate(host: str, session: str, pid: int, transcript: str) -> str:
    file = trace.file if (trace := HOOKS[host].trace) else ""
    folder = PROGRAMS[host].folder()
    return file.format(folder=folder, session=session, pid=pid, transcript=transcript)


def unreported_end(session: SessionFile) -> dict[str, Any] | None:
    """Return the event and text that ended the session's turn since its last hook, if any."""
    if session.event in ("prompted", "waiting", "resumed") and session.trace:
        for line in _last_lines(Path(session.trace)):
            with suppress(ValueError, TypeError, KeyError):
                record = json.loads(line)
                for trace in _TRACES:
                    if _matches(record, trace.end) and _time(record[trace.time]) > session.at:
                        if not trace.error:
                            return {"event": "idle"}
                        if isinstance(text := reduce(getitem, trace.error, record), str):
                            return {"event": "failed", "text": text}
    return None


def _matches(value: Any, pattern: Any) -> bool:
    if isinstance(pattern, dict) and isinstance(value, dict):
        return all(_matches(value.get(key), part) for key, part in pattern.items())
    return bool(value == pattern)


def _time(stamp: Any) -> float:
    return datetime.fromisoformat(stamp).timestamp() if isinstance(stamp, str) else stamp / 1000


def _last_lines(file: Path) -> Iterator[bytes]:
    with suppress(OSError, ValueError):
        if file.is_file():
            with file.open("rb") as source:
                source.seek(max(0, file.stat().st_size - TAIL_BYTES))
                yield from source.read(TAIL_BYTES).splitlines()[-20:]
