"""Scheduled backups: when one is due, making it, deleting old ones, and how the last one went."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from bus.base.files import PRIVATE, sync_folder
from bus.base.locks import LockTimeout, locked
from bus.base.operation import reading
from bus.base.times import ago, format_duration
from bus.core import hosts
from bus.core.caller import Caller
from bus.core.hosts import Check
from bus.errors import Busy, Refused, StoreError
from bus.store import kv
from bus.store.backend import Backend
from bus.store.backups import new_name
from bus.store.transaction import Tx

SERVICE = "backup schedule"
SPARE_BYTES = 100 * 2**20  # left free, as the bus may be on the same disk
CLOCK_SLACK = 3600


class BackupFailed(Refused):
    """A backup could not be made. Status shows why."""


class Backup(NamedTuple):
    file: str
    host: str
    at: float  # when it began
    size: int


class Failure(NamedTuple):
    host: str
    at: float
    error: str


_LAST = kv.Bucket("backup", Backup)
_FAILURE = kv.Bucket("backup failure", Failure)
# Each host's backups, oldest first. Only these are ever deleted, so a database that was lost and
# began again empty cannot push out the backups that would bring it back.
_FILES = kv.Bucket("backup files", list[str])


@reading
def is_due(tx: Tx) -> bool:
    return _next_time(tx) <= tx.now


def _next_time(tx: Tx) -> float:
    """Return the first scheduled time since the last good backup, so a missed one stays due."""
    from bus.settings.cron import Cron  # APScheduler is slow to import

    rules, last = tx.settings.backups, _LAST.get(tx, "last")
    if not rules.cron:
        return float("inf")
    if not last or last.at > tx.now + CLOCK_SLACK or _FAILURE.get(tx, "last"):
        return tx.now
    return Cron(rules.cron, rules.timezone).next_after(last.at)


def copy(backend: Backend, target: Path) -> None:
    """Write a checked copy of the database, in whatever format it has."""
    try:
        with closing(backend.connect()) as connection:
            backend.backup(connection, target)
    except backend.errors as error:
        raise StoreError(backend.explain(error)) from error


def back_up(caller: Caller, write: Callable[[Path], None]) -> Backup:
    """Have `write` make a backup, and then delete the oldest. Record how it went, for status."""
    began, last = caller(_make_a_backup)
    home, rules = caller.store.home, caller.store.settings.backups
    folder = home.path / rules.folder
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(home.path / "backup.lock", patience=0.5))
        except LockTimeout:
            raise Busy("Another backup is being made.") from None
        try:
            with _draft(folder, home.host) as draft:
                size = home.database.stat().st_size if hosts.is_single_host(caller.store) else 0
                _require_room(folder, size or (last.size if last else 0))
                write(draft)
                file = draft.rename(new_name(folder, "scheduled"))
            sync_folder(folder)
            made = Backup(str(file), home.host, began, file.stat().st_size)
            known = map(Path, caller(_files))
            own = [*(one for one in known if one.parent == folder and one.exists()), file]
            caller(_record, made, own)
            for old in own[: -rules.keep]:
                old.unlink(missing_ok=True)
        except (OSError, StoreError) as error:
            text = _explain(error, folder)
            caller(_record_failure, text)
            raise BackupFailed(f"The backup failed. {text}") from None
    return made


def _make_a_backup(tx: Tx) -> tuple[float, Backup | None]:
    """Return the time and the last backup. As a write, this fails early if none can be recorded."""
    return tx.now, _LAST.get(tx, "last")


@contextmanager
def _draft(folder: Path, host: str) -> Iterator[Path]:
    """Yield an empty private file, having cleared away the drafts of killed backups."""
    folder.mkdir(mode=0o700, exist_ok=True)  # not its parents, which may be an unmounted disk
    prefix = f".draft.{host}."
    for old in folder.iterdir():
        if old.name.startswith(prefix):
            shutil.rmtree(old, ignore_errors=True)
    with TemporaryDirectory(prefix=prefix, dir=folder) as drafts:
        (draft := Path(drafts, "backup.db")).touch(PRIVATE)
        yield draft


def _require_room(folder: Path, size: int) -> None:
    if (free := shutil.disk_usage(folder).free) < (needed := size + SPARE_BYTES):
        raise StoreError(
            f"It needs {_megabytes(needed)}, and {folder} has {_megabytes(free)} free."
        )


def _explain(error: Exception, folder: Path) -> str:
    if isinstance(error, OSError):
        return f"{folder} cannot be written: {error.strerror}."
    return str(error)


@reading
def _files(tx: Tx) -> list[str]:
    return _FILES.get(tx, tx.home.host, [])


def _record(tx: Tx, made: Backup, own: list[Path]) -> None:
    _LAST.put(tx, "last", made)
    _FILES.put(tx, made.host, [*map(str, own)])
    _FAILURE.delete(tx, "last")


def _record_failure(tx: Tx, error: str) -> None:
    _FAILURE.put(tx, "last", Failure(tx.home.host, tx.now, error))


def check(tx: Tx) -> list[Check]:
    """Say how the last backup went, if the settings or any host's daemon ask for backups."""
    services = (one.name for row in hosts.live(tx) for one in hosts.checks_of(row))
    if not tx.settings.backups.model_fields_set and SERVICE not in services:
        return []
    last, failure = _LAST.get(tx, "last"), _FAILURE.get(tx, "last")

    def when(one: Backup | Failure) -> str:
        return ago(tx.now - one.at) + ("" if hosts.is_single_host(tx) else f" on {one.host}")

    if failure:
        good = f"The last good one was {when(last)}." if last else "There is no good one yet."
        return [Check("backup", False, f"Failed {when(failure)}. {failure.error} {good}")]
    parts = [when(last), last.file, _megabytes(last.size)] if last else ["none yet"]
    if tx.settings.backups.cron:
        wait = _next_time(tx) - tx.now
        parts.append(f"next in {format_duration(wait)}" if wait > 0 else "one is due")
    elif tx.settings.backups.model_fields_set:
        parts.append("no schedule, as backups.cron is not set")
    return [Check("backup", True, " · ".join(parts))]


def _megabytes(size: int) -> str:
    return f"{size / 2**20:,.1f} MB"
