"""Runs one Plannotator process, for one plan."""

import json
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import anyio
from anyio.abc import Process

from adapters.plannotator import release
from bus.base.agents import PROGRAMS
from bus.base.text import one_line
from bus.errors import ConfigError
from bus.store.engine import Store
from dispatcher.environment import inherited

READY_TIMEOUT = 30
ORIGINS = {name: one.plannotator_origin for name, one in PROGRAMS.items() if one.plannotator_origin}
# Only the daemon holds this shell's stdin. When the daemon closes it, or is killed,
# `read` returns and the whole process group is killed.
_WATCHDOG_SCRIPT = """exec 3<&0
(read _ <&3; kill -KILL 0) &
exec "$0" <"$1" 3<&-"""


@dataclass(frozen=True, slots=True)
class RunningPlannotator:
    process: Process
    folder: Path

    async def port(self) -> int:
        """Wait until it is listening, and return its port."""
        ready = self.folder / "ready"
        with anyio.move_on_after(READY_TIMEOUT):
            while not ready.read_bytes().endswith(b"\n"):
                if self.process.returncode is not None:
                    raise ConfigError(self.exit_message())
                await anyio.sleep(0.05)
            match json.loads(ready.read_bytes().splitlines()[0]):
                case {"port": int(port), "isRemote": False}:
                    return port
            raise ConfigError("Plannotator was stopped, as it did not keep to loopback.")
        raise ConfigError(f"Plannotator named no port in time. It may predate {release.VERSION}.")

    def printed_a_decision(self) -> bool:
        return b'"decision"' in (self.folder / "stdout").read_bytes()

    def exit_message(self) -> str:
        stderr = (self.folder / "stderr").read_text(errors="replace").strip()[-300:]
        status = self.process.returncode
        return f"Plannotator exited ({status}) with no decision. {one_line(stderr, 300)}".strip()


@asynccontextmanager
async def running(
    store: Store, binary: Path, folder: Path, plan: str, agent: str
) -> AsyncIterator[RunningPlannotator]:
    # It runs here, as in the project its runtime would load files that an agent can write.
    data = release.folder(store.home) / "data"
    for made in (data, folder):
        made.mkdir(parents=True, exist_ok=True)
    request = {
        "hook_event_name": "PermissionRequest",
        "permission_mode": "default",
        "tool_input": {"plan": plan},
    }
    (folder / "input").write_text(json.dumps(request))
    (folder / "ready").write_text("")
    options = {
        "REMOTE": "0",
        "DATA_DIR": str(data),
        "READY_FILE": str(folder / "ready"),
        "SKIP_BROWSER_OPEN": "1",
        "SHARE": "disabled",
        "AI": "disabled",
    } | ({"ORIGIN": ORIGINS[agent]} if agent in ORIGINS else {})
    env = {
        name: value
        for name, value in inherited(store.home, store.settings).items()
        if not name.startswith("PLANNOTATOR_")
    } | {f"PLANNOTATOR_{name}": value for name, value in options.items()}
    read_end, write_end = os.pipe()
    process = None
    try:
        with (folder / "stdout").open("wb") as stdout, (folder / "stderr").open("wb") as stderr:
            process = await anyio.open_process(
                ["/bin/sh", "-c", _WATCHDOG_SCRIPT, binary, folder / "input"],
                stdin=read_end,
                stdout=stdout,
                stderr=stderr,
                cwd=data,
                env=env,
                start_new_session=True,
            )
        yield RunningPlannotator(process, folder)
    finally:
        os.close(read_end)
        os.close(write_end)
        if process:
            with anyio.move_on_after(5, shield=True):
                await process.aclose()
        shutil.rmtree(folder, ignore_errors=True)
