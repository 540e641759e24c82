"""One small file for each interactive agent session on this machine.

They are kept outside the database, as every command that an agent runs must read them.
"""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from bus.base import processes
from bus.base.files import replacing
from bus.base.home import Home


class SessionFile(NamedTuple):
    id: str
    host: str
    pid: int
    born: str
    namespace: str
    event: str  # the last that its hooks saw
    at: float
    told: Any = None  # the context that it was last shown, which the bus may not know yet
    trace: str = ""  # the path of its program's trace file

    @property
    def is_over(self) -> bool:
        if self.event == "ended":
            return True
        if self.namespace != processes.namespace():
            return False
        process = processes.find(self.pid)
        return not process or process.born != self.born

    @property
    def report(self) -> dict[str, Any]:
        """The arguments of `session_event` for its last event."""
        return {name: getattr(self, name) for name in ("event", "id", "host", "at", "told")}

    @property
    def end_report(self) -> dict[str, Any]:
        """The arguments of `session_event` for its end, timed just after its last event."""
        event = "ended" if self.event in ("idle", "ended") else "killed"
        return self.report | {"event": event, "at": self.at + 0.001}


def folder(home: Home) -> Path:
    return home.path / "sessions"


def load(home: Home, id: str) -> SessionFile | None:
    return _read(_file(home, id))


def load_all(home: Home) -> list[SessionFile]:
    """Return every session, the most recently active first."""
    found = filter(None, map(_read, folder(home).glob("*.json")))
    return sorted(found, key=lambda session: -session.at)


def of_ancestors(home: Home) -> list[SessionFile]:
    """Return the open sessions of the nearest ancestor process that has any."""
    sessions = [session for session in load_all(home) if session.event != "ended"]
    for process in processes.ancestors() if sessions else ():
        if own := [one for one in sessions if (one.pid, one.born) == (process.pid, process.born)]:
            return own
    return []


def record(
    home: Home, id: str, host: str, process: processes.ProcessInfo, event: str, **more: Any
) -> SessionFile:
    """Save a session's latest event, with the process whose death would end the session."""
    where = process.pid, process.born, processes.namespace()
    save(home, session := SessionFile(id, host, *where, event, time.time(), **more))
    return session


def save(home: Home, session: SessionFile) -> None:
    folder(home).mkdir(exist_ok=True)
    with replacing(_file(home, session.id)) as draft:
        draft.write_text(json.dumps(session))


def update(home: Home, session: SessionFile, **changes: Any) -> None:
    if load(home, session.id) == session:  # else a later hook has changed it
        save(home, session._replace(**changes))


def delete(home: Home, session: SessionFile) -> None:
    if load(home, session.id) == session:  # else it has been resumed meanwhile
        _file(home, session.id).unlink(missing_ok=True)


def _file(home: Home, id: str) -> Path:
    return folder(home) / f"{id.encode().hex()[-240:]}.json"


def _read(file: Path) -> SessionFile | None:
    with suppress(OSError, ValueError, TypeError):
        return SessionFile(*json.loads(file.read_text()))
    return None
