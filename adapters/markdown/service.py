"""Keeping each board's folder in step, as files are saved and as cards change."""

import logging
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from functools import partial
from pathlib import Path

import anyio
from anyio import to_thread
from watchfiles import awatch

from adapters.markdown.folder import Folder
from bus.base.states import Topic
from bus.base.text import one_line, pluralize
from bus.core import hosts
from bus.core.caller import Alarm
from dispatcher.courier import run_on_one_host
from dispatcher.daemon import Daemon

NAME = "task files"
QUIET = 0.15  # seconds without a change, after which a save is taken to be over
GLANCE = 0.5  # seconds between looks at whether the folder itself has come or gone
SWEEP = 60  # seconds between looks at every file, for file systems that report no changes
PROBLEMS_SHOWN = 5

logging.getLogger("watchfiles").setLevel(logging.WARNING)


async def run(daemon: Daemon) -> None:
    store = daemon.store
    await daemon.started(NAME)
    async with anyio.create_task_group() as group:
        for name, board in store.settings.boards.items():
            here = hosts.is_single_host(store) or (store.home.path / str(board.path)).is_dir()
            if board.tasks_folder and here:
                group.start_soon(
                    run_on_one_host, store, f"{NAME} {name}", partial(_keep, daemon, name)
                )


async def _keep(daemon: Daemon, board: str) -> None:
    folder = await to_thread.run_sync(Folder, daemon.store, board)
    turn = anyio.Lock()

    async def sync() -> None:
        async with turn:
            try:
                await to_thread.run_sync(folder.sync)
                report = _health(folder)
            except (PermissionError, NotADirectoryError) as error:
                report = False, f"{folder.path} cannot be read: {error.strerror}"
            await daemon.report(f"{NAME} of {board}", *report)

    async def follow_the_board() -> None:
        with Alarm(daemon.store, Topic.EVENT) as alarm:
            while True:
                await alarm.asleep()
                async with turn:
                    news = await to_thread.run_sync(folder.has_news)
                if news:
                    await sync()
                await anyio.sleep(QUIET)  # so that a busy bus costs few looks

    async with anyio.create_task_group() as group:
        group.start_soon(follow_the_board)
        while True:
            await sync()
            await _watch(folder.path, sync)


async def _watch(path: Path, sync: Callable[[], Awaitable[None]]) -> None:
    """Sync after each change, until the folder is no longer the one that was being watched."""
    if not (watched := _identity(path)):
        while not _identity(path):
            await anyio.sleep(GLANCE)
        await anyio.sleep(QUIET)
        return
    synced_at = -float("inf")  # the first round covers what was saved before the watch began
    saves = awatch(
        path,
        watch_filter=None,
        recursive=False,
        step=int(QUIET * 1000),
        debounce=int(GLANCE * 1000),
        rust_timeout=int(GLANCE * 1000),
        yield_on_timeout=True,
    )
    with suppress(FileNotFoundError), _extra_thread():
        async with aclosing(saves):
            async for changes in saves:
                names = {Path(changed).name for _, changed in changes}
                if path.name in names or _identity(path) != watched:
                    return
                if any(name[0] != "." for name in names) or time.monotonic() > synced_at + SWEEP:
                    await sync()
                    synced_at = time.monotonic()


@contextmanager
def _extra_thread() -> Iterator[None]:
    """`awatch` keeps one of anyio's threads, so many folders would leave the daemon none."""
    threads = to_thread.current_default_thread_limiter()
    threads.total_tokens += 1
    try:
        yield
    finally:
        threads.total_tokens -= 1


def _identity(path: Path) -> int | None:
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
    more = len(problems) - PROBLEMS_SHOWN
    return False, "; ".join(problems[:PROBLEMS_SHOWN] + [f"and {more} more"] * (more > 0))
