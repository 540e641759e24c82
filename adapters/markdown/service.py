"""The daemon service that syncs each board's folder when a file is saved or a card changes."""

import logging
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from functools import partial
from pathlib import Path
from zlib import crc32

import anyio
from anyio import to_thread
from watchfiles import awatch

from adapters.markdown import task_sets
from adapters.markdown.folder import Folder
from bus.base.states import Topic
from bus.base.text import one_line, pluralize
from bus.core import events, hosts
from bus.core.caller import Alarm
from dispatcher.courier import run_on_one_host
from dispatcher.daemon import Daemon

NAME = "task files"
DEBOUNCE = 0.15  # seconds without a change, after which a save is taken to be over
FOLDER_POLL_INTERVAL = 0.5  # seconds between checks that the folder itself exists
FULL_SYNC_INTERVAL = 60  # seconds, for file systems that report no changes
PROBLEMS_SHOWN = 5

logging.getLogger("watchfiles").setLevel(logging.WARNING)


async def run(daemon: Daemon) -> None:
    store = daemon.store
    await daemon.started(NAME)
    async with anyio.create_task_group() as group:
        for name, board in store.settings.boards.items():
            here = hosts.is_single_host(store) or (store.home.path / str(board.path)).is_dir()
            if board.tasks_folder and here:
                work = partial(_keep_in_sync, daemon, name)
                group.start_soon(run_on_one_host, store, f"{NAME} {name}", work)


async def _keep_in_sync(daemon: Daemon, board: str) -> None:
    folder = await to_thread.run_sync(Folder, daemon.store, board)
    lock = anyio.Lock()
    other_sets = await _name_other_sets(daemon, board, folder)

    async def sync() -> None:
        async with lock:
            try:
                await to_thread.run_sync(folder.sync)
                ok, detail = _health(folder)
            except (PermissionError, NotADirectoryError) as error:
                ok, detail = False, f"{folder.path} cannot be read: {error.strerror}"
            await daemon.report(f"{NAME} of {board}", ok, detail + other_sets)

    async def follow_the_board() -> None:
        with Alarm(daemon.store, Topic.EVENT) as alarm:
            while True:
                await alarm.asleep()
                async with lock:
                    changed = await to_thread.run_sync(folder.poll_changes)
                if changed:
                    await sync()
                await anyio.sleep(DEBOUNCE)  # limits the polling on a busy bus

    async with anyio.create_task_group() as group:
        group.start_soon(follow_the_board)
        while True:
            await sync()
            await _watch(folder.path, sync)


async def _name_other_sets(daemon: Daemon, board: str, folder: Folder) -> str:
    """Alert the operator to task sets that are not shown. Return the words for the folder's check."""
    if not (
        sets := ", ".join(await to_thread.run_sync(task_sets.others, folder.project, folder.path))
    ):
        return ""
    text = f"To show another task set, set boards.{board}.tasks_dir. Not shown: {sets}."
    await daemon.caller.soon(events.alert, f"task sets {board} {crc32(sets.encode())}", text)
    return f". {text}"


async def _watch(path: Path, sync: Callable[[], Awaitable[None]]) -> None:
    """Sync after each change. Return when the folder appears, disappears or is replaced."""
    if not (watched := _inode(path)):
        while not _inode(path):
            await anyio.sleep(FOLDER_POLL_INTERVAL)
        await anyio.sleep(DEBOUNCE)
        return
    synced_at = -float("inf")  # the first round covers what was saved before the watch began
    saves = awatch(
        path,
        watch_filter=None,
        recursive=False,
        step=int(DEBOUNCE * 1000),
        debounce=int(FOLDER_POLL_INTERVAL * 1000),
        rust_timeout=int(FOLDER_POLL_INTERVAL * 1000),
        yield_on_timeout=True,
    )
    with suppress(FileNotFoundError), _extra_thread():
        async with aclosing(saves):
            async for changes in saves:
                names = {Path(changed).name for _, changed in changes}
                if path.name in names or _inode(path) != watched:
                    return
                overdue = time.monotonic() > synced_at + FULL_SYNC_INTERVAL
                if overdue or any(not name.startswith(".") for name in names):
                    await sync()
                    synced_at = time.monotonic()


@contextmanager
def _extra_thread() -> Iterator[None]:
    """Add a thread to anyio's pool. `awatch` holds one, so many folders would use them all up."""
    threads = to_thread.current_default_thread_limiter()
    threads.total_tokens += 1
    try:
        yield
    finally:
        threads.total_tokens -= 1


def _inode(path: Path) -> int | None:
    with suppress(OSError), os.scandir(path):
        return path.stat().st_ino
    return None


def _health(folder: Folder) -> tuple[bool, str]:
    if folder.missing:
        remedy = "Make it again, empty, to have their files written anew."
        return False, f"{folder.path} is gone. Its cards stay as they are. {remedy}"
    if not folder.problems:
        return True, f"{pluralize(folder.count, 'file')} in {folder.path}"
    problems = [one_line(f"{name}: {why}", 200) for name, why in sorted(folder.problems.items())]
    if (more := len(problems) - PROBLEMS_SHOWN) > 0:
        problems[PROBLEMS_SHOWN:] = [f"and {more} more"]
    return False, "; ".join(problems)
