"""The daemon: runs the dispatch loop, the scheduler and the services."""

import logging
import os
import resource
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import anyio
from anyio import to_thread

from bus.admin import checks
from bus.base.home import Home
from bus.base.locks import locked
from bus.base.text import pluralize
from bus.base.times import backoff
from bus.core import boards, hosts
from bus.core.caller import Caller
from bus.core.hosts import Check
from bus.errors import BusError, ConfigError, Refused, StoreError
from bus.settings import Settings
from bus.store.backend import WRITE_TIMEOUT
from bus.store.engine import Store
from bus.store.transaction import Tx
from bus.work import dispatch, logs, schedules
from dispatcher import systemd
from dispatcher.loop import DispatchLoop
from dispatcher.merge_queue import MergeQueue
from dispatcher.process import Process
from dispatcher.scheduler import Scheduler

MAX_OPEN_FILES = 10_240  # the most that macOS grants

log = logging.getLogger("bus")


class Service(NamedTuple):
    name: str
    run: Callable[["Daemon"], Awaitable[None]]
    # Returns the settings it uses. It is off while they are falsy, and restarts when they change.
    settings: Callable[[Settings], object]


@dataclass
class _RunningService:
    settings: object
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    started: anyio.Event = field(default_factory=anyio.Event)  # also set if it fails to start
    ended: anyio.Event = field(default_factory=anyio.Event)


@contextmanager
def hold_daemon_lock(home: Home) -> Iterator[None]:
    home.make()
    with ExitStack() as held:
        try:
            # Wait briefly, as `bus status` takes the lock for an instant to test it.
            descriptor = held.enter_context(locked(home.daemon_lock, patience=0.5))
        except StoreError:
            pid = home.daemon_lock.read_text().strip()
            raise Refused(f"A daemon is already running for {home.path} (pid {pid}).") from None
        with suppress(OSError):
            os.ftruncate(descriptor, 0)
            os.write(descriptor, f"{os.getpid()}\n".encode())
        yield


def raise_descriptor_limit() -> None:
    """Raise the limit on open files, which macOS sets to 256. Connections and workers use them."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


class Daemon:
    def __init__(self, store: Store, services: Sequence[Service]) -> None:
        self.store = store
        self.caller = Caller(store)
        self.health: dict[str, Check] = {}  # by part; `report` and `withdraw` change it
        self.web_address = ""  # where a browser finds the board, while "web" is healthy
        self._services = services
        self._running: dict[str, _RunningService] = {}
        self._dispatcher = DispatchLoop(store)
        self.remote_calls = self._dispatcher.remote_calls
        self._merges = MergeQueue(store, self._dispatcher.keeper)
        self._scheduler = Scheduler(store)
        self._reloading = anyio.Lock()

    async def run(self) -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            await self.caller.soon(self._register)
            await to_thread.run_sync(self._dispatcher.prepare)
            async with anyio.create_task_group() as self._group:
                self._group.start_soon(self._handle_signals, signals)
                self._scheduler.start()
                self._merges.start()
                await self._apply_settings()
                self._group.start_soon(self._announce_ready)
                await to_thread.run_sync(self._dispatcher.run, limiter=anyio.CapacityLimiter(1))
                self._scheduler.stop()
                self._group.cancel_scope.cancel()
        with suppress(StoreError):
            self.caller(hosts.unregister)
        if left := len(self._dispatcher.workers):
            log.info("Stopped. The next daemon will adopt %s.", pluralize(left, "running worker"))
        else:
            log.info("Stopped.")

    def stop(self, *, workers_too: bool) -> None:
        systemd.notify("STOPPING=1")
        if workers_too and (running := len(self._dispatcher.workers)):
            workers = pluralize(running, "worker")
            log.info("Stopping %s, whose work goes back in the queue.", workers)
        self._merges.shut_down(stop_workers=workers_too)
        self._dispatcher.shut_down(stop_workers=workers_too)

    async def reload(self) -> None:
        """Reload bus.toml. Invalid settings raise, and the old ones stay in force."""
        async with self._reloading:
            try:
                await to_thread.run_sync(self.store.reload)
            except ConfigError as error:
                await self.report("settings", False, f"not reloaded: {error}")
                raise
            self.health.pop("settings", None)
            self._dispatcher.reconfigure()
            await self.caller.soon(boards.apply_settings)
            await self._apply_settings()
        log.info("Reloaded %s.", self.store.home.config)

    async def report(self, name: str, ok: bool, detail: str) -> None:
        """Set a part's health in `bus status`. A service names its parts "SERVICE ..."."""
        check, before = Check(name, ok, detail), self.health.get(name)
        if check != before:
            self.health[name] = check
            if not ok or (before and not before.ok):
                log.log(logging.INFO if ok else logging.WARNING, "%s: %s", name, detail)
            await self._publish_health()

    async def withdraw(self, name: str) -> None:
        """Remove a part, and the parts under it, from `bus status`."""
        gone = [part for part in self.health if f"{part} ".startswith(f"{name} ")]
        for part in gone:
            del self.health[part]
        if gone:
            await self._publish_health()

    async def _publish_health(self) -> None:
        with suppress(StoreError):  # the next heartbeat carries it
            await self.caller.soon(self._heartbeat)

    async def _handle_signals(self, signals: AsyncIterator[signal.Signals]) -> None:
        async for number in signals:
            if number == signal.SIGHUP:
                with suppress(BusError):
                    await self.reload()
            else:
                self.stop(workers_too=number == signal.SIGINT)

    async def _announce_ready(self) -> None:
        for service in list(self._running.values()):
            with anyio.move_on_after(5):
                await service.started.wait()
        systemd.notify("READY=1", f"STATUS=Serving {self.store.home.path}")
        bots = pluralize(len(self.store.settings.bots), "bot")
        log.info("Crossbus is ready, with %s in %s.", bots, self.store.home.path)
        with suppress(StoreError):
            # Reading a large database takes a while, so work has started meanwhile.
            found = await to_thread.run_sync(self.caller, checks.doctor, abandon_on_cancel=True)
            for check in found:
                if check.name == "integrity":
                    await self.report(check.name, check.ok, check.detail)
                elif not check.ok:
                    log.warning("%s: %s", check.name, check.detail)

    async def _apply_settings(self) -> None:
        settings = self.store.settings
        await self.caller.soon(schedules.forget_removed)
        await self.caller.soon(self._heartbeat)
        self._scheduler.plan()
        self._scheduler.every(hosts.heartbeat_interval(settings), self._sweep)
        if interval := systemd.watchdog_interval():
            self._scheduler.every(interval, self._feed_watchdog, first_in=0)
        for service in self._services:
            wanted = service.settings(settings)
            if (current := self._running.get(service.name)) and current.settings != wanted:
                current.scope.cancel()
                await current.ended.wait()
                del self._running[service.name]
                await self.withdraw(service.name)
            if wanted and service.name not in self._running:
                running = self._running[service.name] = _RunningService(wanted)
                self._group.start_soon(self._supervise, service, running)

    async def started(self, name: str, detail: str = "running") -> None:
        """Report that a service is up."""
        await self.report(name, True, detail)
        self._running[name].started.set()

    async def _supervise(self, service: Service, running: _RunningService) -> None:
        """Run a service. If it fails, show that in status and restart it with backoff."""
        failures = 0
        with ExitStack() as leaving, running.scope:
            leaving.callback(running.ended.set)
            while True:
                began = time.monotonic()
                try:
                    await service.run(self)
                    return
                except Exception as raised:
                    error = _innermost(raised)
                if not isinstance(error, BusError | OSError):
                    log.error("%s failed", service.name, exc_info=error)
                await self.report(service.name, False, str(error) or type(error).__name__)
                running.started.set()
                failures = 1 if time.monotonic() - began > 60 else failures + 1
                await anyio.sleep(backoff(0.5, failures, 30))

    def _register(self, tx: Tx) -> None:
        hosts.register(tx)
        self._heartbeat(tx)

    def _heartbeat(self, tx: Tx) -> None:
        found = [*self._dispatcher.bot_checks, *self.health.values()]
        if trouble := self._dispatcher.trouble:
            found.append(Check("dispatch", False, trouble))
        if self.store.config_changed and "settings" not in self.health:
            found.append(Check("settings", True, "bus.toml has changed; `bus reload` applies it"))
        hosts.heartbeat(tx, self._dispatcher.served, found)

    def _sweep(self) -> None:
        """Run each chore in its own transaction, so that a failure cannot undo the heartbeat."""
        self._dispatcher.wake()  # in case a wake-up was lost
        self._dispatcher.check_bots()
        self.caller(self._heartbeat)
        self.caller(dispatch.sweep)
        self.caller(self._sweep_shared)

    def _sweep_shared(self, tx: Tx) -> None:
        for token in list(self._dispatcher.workers):
            logs.share(tx, token)
        for token in hosts.take_disowned(tx):
            if token not in self._dispatcher.workers:
                Process(tx.home.run_folder(token)).kill()

    def _feed_watchdog(self) -> None:
        """Ping systemd unless the dispatch loop is hung. Waiting for the write lock is no hang."""
        self._dispatcher.wake()
        if time.monotonic() - self._dispatcher.looped_at < 3 * WRITE_TIMEOUT:
            systemd.notify("WATCHDOG=1")


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
