"""Build a worker's environment: the daemon's own, without other bots' secrets."""

import json
import os
import shlex
from contextlib import suppress
from typing import Any

from bus.base.actor import HOST_VARIABLES
from bus.base.files import replacing, save
from bus.base.home import Home, bus_command
from bus.settings import Settings
from bus.settings.variables import Variables
from bus.work.assignments import Assignment
from dispatcher import systemd

_NEVER_INHERITED = {
    *systemd.VARIABLES,
    *HOST_VARIABLES,
    *("BUS_URL", "BUS_TOKEN", "BUS_DATABASE_URL", "BUS_STAGE", "BUS_SCHEMA", "BUS_FILES"),
    *("BUS_OUT", "BUS_KEY"),
}
# A worker's own `Bus` must see that these are set, but must not see their values.
_PLACEHOLDERS: dict[str, Any] = {
    "command": ["hidden"],
    "acp": ["hidden"],
    "a2a": {"url": "http://hidden.invalid"},
    "args": [],
    "env": {},
    "webhook": {"url": "http://hidden.invalid"},
}


def inherited(home: Home, settings: Settings) -> dict[str, str]:
    """Return the environment that every worker starts from, with `bus` on its PATH."""
    secrets = _secret_names(home, settings)
    env = {
        name: value
        for name, value in os.environ.items()
        if name not in secrets
        and name.upper() not in _NEVER_INHERITED  # settings are read in any letter case
        and name.upper().partition("__")[0] not in ("BUS_BOTS", "BUS_ALERTS")
    }
    overrides = Variables(Settings)()
    if alerts := overrides.get("alerts"):
        env["BUS_ALERTS"] = json.dumps(_redacted(alerts))
    if bots := overrides.get("bots"):
        env["BUS_BOTS"] = json.dumps({name: _redacted(bot) for name, bot in bots.items()})
    return env | {"PATH": f"{home.path / 'bin'}{os.pathsep}{env.get('PATH', os.defpath)}"}


def for_run(home: Home, job: Assignment, base: dict[str, str]) -> dict[str, str]:
    env = base | job.settings.env | identity(home, job)
    if "PATH" in job.settings.env:
        env["PATH"] += f"{os.pathsep}{home.path / 'bin'}"
    files, out = job.folders(home)
    env["BUS_OUT"] = str(out)
    if job.has_files or job.agent:
        env["BUS_FILES"] = str(files)
    if job.key and "\0" not in job.key:  # no variable can hold that
        env["BUS_KEY"] = job.key
    if job.schema and not job.agent:  # an agent has it in its prompt
        env["BUS_SCHEMA"] = job.schema
    return env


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


def lasting(job: Assignment) -> dict[str, str | None]:
    """Unset what would be untrue in a later turn, if the process may be kept for one."""
    return {"BUS_MESSAGE": None, "BUS_KEY": None} if job.settings.keep_warm else {}


def install_shim(home: Home) -> None:
    """Put `bus` alone in a folder for the PATH. Our bin folder would shadow the user's `python`."""
    shim, text = home.path / "bin/bus", f'#!/bin/sh\nexec {shlex.join(bus_command())} "$@"\n'
    if not shim.exists() or shim.read_text() != text:
        shim.parent.mkdir(exist_ok=True)
        with replacing(shim, 0o700) as draft:
            draft.write_text(text)


def _secret_names(home: Home, settings: Settings) -> set[str]:
    """Return every variable that ever held a bot's secret, as one may outlive its bot."""
    file = home.path / "secret-names"
    known = set(file.read_text("utf-8-sig").split()) if file.exists() else set()
    if not known >= settings.secret_variables:
        known |= settings.secret_variables
        with suppress(OSError):  # a full disk must not stop a reload; the next one tries again
            save(file, "".join(f"{name}\n" for name in sorted(known)))
    return known


def _redacted(table: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _PLACEHOLDERS.get(key.lower(), value) if value else value
        for key, value in table.items()
    }
