"""A real bus for your own tests, with bots that are functions."""

import os
import shutil
import threading
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from inspect import iscoroutinefunction
from tempfile import TemporaryDirectory
from typing import Any

import anyio
import tomlkit

from bus.api.asynchronous import AsyncBus
from bus.api.synchronous import Bus
from bus.base.actor import HOST_VARIABLES, bot_name
from bus.base.home import Home
from bus.base.times import countdown
from bus.errors import ConfigError, Refused
from bus.store import schema
from bus.store.sqlite import Sqlite

Handler = Callable[[Any], object]

STOP_GRACE = 2.0  # seconds for a running handler to return, once the test is over

_lock = threading.Lock()
_homes: list[Home] = []  # of the buses that are open; BUS_HOME is the last
_outer_variables: dict[str, str] = {}


@contextmanager
def temporary_bus(settings: str = "", /, **bots: Handler | None) -> Iterator[Bus]:
    """Run a bus in a temporary folder, and yield it as the operator.

    Each keyword is a bot and its handler, sync or async. None makes a bot that nothing answers for.
    `settings` is more of bus.toml. Meanwhile `Bus.open()` opens this bus, whatever BUS_ variables
    were set.
    """
    with TemporaryDirectory(prefix="bus-") as folder, ExitStack() as stack:
        home, stop, workers = Home(folder), threading.Event(), list[threading.Thread]()
        stack.callback(shutil.rmtree, home.sockets, ignore_errors=True)  # it may be elsewhere
        stack.enter_context(_as_the_only_bus(home))
        home.config.write_text(_with_bots(settings, map(bot_name, bots)), encoding="utf-8")
        home.database.write_bytes(_empty_database())
        bus = stack.enter_context(Bus.open(home=folder))
        stack.callback(_stop, bus, stop, workers)
        for name, handler in bots.items():
            if handler:
                workers.append(_start(name, folder, handler, stop))
        yield bus


def _with_bots(settings: str, names: Iterable[str]) -> str:
    try:
        table = tomllib.loads(settings)
    except ValueError as error:
        raise ConfigError(f"The settings are not TOML: {error}") from None
    for name in names:
        table.setdefault("bots", {}).setdefault(name, {}).setdefault("retry_delay", 0)
    return tomlkit.dumps(table)


@cache
def _empty_database() -> bytes:
    """Migrating takes longer than most tests, so it is done once."""
    with TemporaryDirectory() as folder:
        backend = Sqlite(home := Home(folder))
        with closing(backend.connect()) as connection:
            schema.ensure_current(backend, connection)
        content = home.database.read_bytes()
        shutil.rmtree(home.sockets)
        return content


def _start(name: str, folder: str, handler: Handler, stop: threading.Event) -> threading.Thread:
    async def work_async(bus: AsyncBus) -> None:
        async with bus, anyio.create_task_group() as group:
            group.start_soon(bus.work, handler)
            await anyio.to_thread.run_sync(stop.wait, abandon_on_cancel=True)
            group.cancel_scope.cancel()

    def work() -> None:
        try:
            if isinstance(bus, AsyncBus):
                anyio.run(work_async, bus)
            else:
                with bus:
                    bus.work(handler, stop)
        except Exception:
            if not stop.is_set():  # a handler may outlive the folder
                raise

    is_async = iscoroutinefunction(handler) or iscoroutinefunction(type(handler).__call__)
    bus = AsyncBus.open(name, folder) if is_async else Bus.open(name, folder)
    (thread := threading.Thread(target=work, name=f"bot {name}", daemon=True)).start()
    return thread


def _stop(bus: Bus, stop: threading.Event, workers: list[threading.Thread]) -> None:
    """Cancel what is running, so that a handler that waits for another bot returns."""
    stop.set()
    for running in (work for bot in bus.status().bots for work in bot.running):
        with suppress(Refused):  # it has just ended
            bus.cancel(running.task)
    left = countdown(STOP_GRACE)
    for worker in workers:
        worker.join(max(left(), 0))


@contextmanager
def _as_the_only_bus(home: Home) -> Iterator[None]:
    """Hide the variables that name another bus, set it up, or say who this process is."""
    with _lock:
        if not _homes:
            _outer_variables.update(_take_variables())
        _homes.append(home)
        os.environ["BUS_HOME"] = str(home.path)
    try:
        yield
    finally:
        with _lock:
            _homes.remove(home)
            if _homes:
                os.environ["BUS_HOME"] = str(_homes[-1].path)
            else:
                os.environ.pop("BUS_HOME", None)
                os.environ.update(_outer_variables)
                _outer_variables.clear()


def _take_variables() -> dict[str, str]:
    prefixes = "BUS_", "KANBAN_CONTEXT_"  # settings are read in any letter case
    names = [one for one in os.environ if one.upper().startswith(prefixes) or one in HOST_VARIABLES]
    return {name: os.environ.pop(name) for name in names}
