"""Health checks, for `bus doctor`, `bus status` and the daemon's start."""

import os
import platform
import shutil
from contextlib import suppress
from pathlib import Path

from bus.admin import backups
from bus.base.operation import Who, reading, unpublished
from bus.base.text import visible_line
from bus.core import hosts, lookup
from bus.core.hosts import Check
from bus.errors import NotFound
from bus.settings import Settings
from bus.settings.bots import BotSettings
from bus.store import kv
from bus.store.models import DISPATCHER
from bus.store.transaction import Tx


def find_program(name: str, cwd: Path, search_path: str) -> str | None:
    """Return the path at which a worker that starts in `cwd` would find a program."""
    try:
        program = str(cwd / Path(name).expanduser()) if "/" in name else name
    except RuntimeError:  # "~someone" is no user
        return None
    return shutil.which(program, path=search_path)


def why_unrunnable(program: str) -> str | None:
    """Explain a script with Windows line ends, for which the system says only "not found"."""
    with suppress(OSError), Path(program).open("rb") as file:
        if (line := file.readline(256)).startswith(b"#!") and line.endswith(b"\r\n"):
            return f"{program} has Windows line ends (CRLF), and needs to be saved with LF"
    return None


def _bot_check(name: str, bot: BotSettings, home: Path, search_path: str) -> Check:
    program = (bot.command or bot.acp or [str(bot.agent)])[0]
    cwd = home / (bot.cwd or "")
    if not cwd.is_dir():
        return Check(f"bot {name}", False, f"its cwd, {cwd}, is not a folder")
    found = find_program(program, cwd, bot.env.get("PATH", search_path))
    if not found:
        return Check(f"bot {name}", False, f"{visible_line(program)} is missing or not executable")
    trouble = why_unrunnable(found)
    return Check(f"bot {name}", not trouble, trouble or found)


def bot_checks(settings: Settings, home: Path, search_path: str) -> dict[str, Check]:
    spawned = {name: bot for name, bot in settings.bots.items() if bot.has_program}
    return {name: _bot_check(name, bot, home, search_path) for name, bot in spawned.items()}


@reading
def basics(tx: Tx, *, deep: bool = False) -> list[Check]:
    """Check Python, the database, the daemon, disk, backups and boards. `deep` reads every row."""
    found = [Check("python", True, platform.python_version())]
    found += [Check(*check) for check in tx.backend.inspect(tx.connection, deep=deep)]
    if writer := hosts.stalled_writer(tx):
        found.append(Check("write lock", False, writer))
    daemon = tx.get(DISPATCHER, tx.home.host)
    if daemon and hosts.condition(tx, daemon) == "suspended":
        remedy = f"Resume it with `kill -CONT {daemon.pid}`."
        found.append(Check("daemon", False, f"Process {daemon.pid} is suspended. {remedy}"))
    free = shutil.disk_usage(tx.home.path).free
    found.append(Check("disk", free > 50 * 2**20, f"{free / 2**30:,.1f} GB free"))
    found += backups.check(tx)
    for name, board in tx.settings.boards.items():
        if board.path and not (tx.home.path / board.path).is_dir() and hosts.is_single_host(tx):
            found.append(Check(f"board {name}", False, f"{board.path} is not a folder"))
    return found


@unpublished(writes=False, who=Who.LOCAL)
def doctor(tx: Tx) -> list[Check]:
    """Run every check. Commands are looked up on the daemon's PATH, if one is running here."""
    daemon = tx.get(DISPATCHER, tx.home.host)
    search_path, where = os.environ.get("PATH", os.defpath), "not running"
    if daemon and hosts.condition(tx, daemon) in hosts.RUNNING:
        search_path = daemon.search_path
        where = f"running (pid {daemon.pid}); commands were looked for on its PATH"
    return [
        *basics(tx, deep=True),
        Check("settings", True, f"{len(tx.settings.bots)} bots, all values in bounds"),
        _caller_check(tx),
        Check("dispatcher", True, where),
        *bot_checks(tx.settings, tx.home.path, search_path).values(),
    ]


@unpublished(writes=True, who=Who.LOCAL)
def writable(tx: Tx) -> Check:
    """Check that the database accepts a write."""
    kv.Bucket("doctor", float).put(tx, "last run", tx.now)
    return Check("database", True, f"{tx.backend.name} is writable")


def _caller_check(tx: Tx) -> Check:
    name = tx.actor.name
    if not tx.actor.is_agent or tx.actor.guessed:
        kind = "a person" if tx.actor.person else "an agent"
        return Check("caller", True, f"you are {name}, {kind}")
    try:
        return Check("caller", True, f"you are the bot {lookup.bot(tx, name)}")
    except NotFound as error:
        return Check("caller", False, f"you call yourself {name}. {error}")
