"""The service that makes backups on their schedule, on one host at a time."""

import logging
import subprocess
import sys
from functools import partial
from pathlib import Path

import anyio
from anyio import from_thread, to_thread

from bus.admin import backups
from bus.base.times import backoff
from bus.errors import Busy, StoreError
from bus.store.engine import Store
from dispatcher.courier import run_on_one_host
from dispatcher.daemon import Daemon

LOOK_EVERY = 20  # seconds
FIRST_RETRY, LONGEST_RETRY = 60, 3600
TIMEOUT_HOURS = 6

log = logging.getLogger("bus")


async def run(daemon: Daemon) -> None:
    await daemon.started(backups.SERVICE, daemon.store.settings.backups.cron or "")
    await run_on_one_host(daemon.store, "backups", partial(_keep_up, daemon))


async def _keep_up(daemon: Daemon) -> None:
    def write(target: Path) -> None:
        from_thread.run(_copy_in_a_process, daemon.store, target)

    failures = 0
    while True:
        try:
            if await daemon.caller.soon(backups.is_due):
                made = await to_thread.run_sync(backups.back_up, daemon.caller, write)
                log.info("Backed up to %s.", made.file)
            failures = 0
        except Busy:
            pass
        except backups.BackupFailed as error:
            log.warning("%s", error)
            failures += 1
        await anyio.sleep(backoff(FIRST_RETRY, failures, LONGEST_RETRY) if failures else LOOK_EVERY)


async def _copy_in_a_process(store: Store, target: Path) -> None:
    """Copying from PostgreSQL is Python's work, which in a thread would slow the daemon down."""
    program = sys.executable, "-P", "-m", "dispatcher.backup_process"
    with anyio.move_on_after(TIMEOUT_HOURS * 3600):
        done = await anyio.run_process(
            [*program, store.home.path, target],
            input=f"{store.settings.database_url or ''}\n".encode(),  # it may hold a password
            stdout=subprocess.DEVNULL,
            check=False,
            start_new_session=True,  # so that Ctrl-C is not taken for a failure
        )
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise StoreError(said or f"Its process was killed by signal {-done.returncode}.")
        return
    raise StoreError(f"It had not ended after {TIMEOUT_HOURS} hours.")
