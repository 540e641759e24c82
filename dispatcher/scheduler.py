"""The daemon's timed jobs: heartbeats, maintenance, clock repair and schedules."""

import asyncio
import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.base import BaseTrigger

from bus.admin import clock_repair, maintenance
from bus.base.run_git import git
from bus.core import events, hosts, lookup, uptime
from bus.core.caller import Caller
from bus.errors import BusError, StoreError
from bus.search import index
from bus.store.engine import Store
from bus.work import dispatch, schedules, worktrees
from dispatcher import watcher
from dispatcher.git import removing
from dispatcher.git.elsewhere import Lookout

HEARTBEAT = 60  # seconds between the events that say a long run is still going
MAX_SLEEP = 60  # timers stop while a laptop sleeps, so a long one is set in steps
CLOCK_CHECK = 2  # seconds between checks for jobs that a clock jump has put far in the future
CLOCK_REPAIR = 30
INDEXING = 5  # seconds between turns at the search index
INDEXING_SHARE = {"quiet": 0.7, "busy": 0.02}  # of that time, by whether anything has happened

log = logging.getLogger("bus")


class _Every(BaseTrigger):  # type: ignore[misc]
    """An interval trigger. APScheduler's own visits each missed time: millions after a jump."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        return now + timedelta(seconds=self.seconds)


class Scheduler:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._caller = Caller(store)
        self._last_event = 0
        self._lookout = Lookout(self._caller)
        self._watcher = watcher.Watcher(self._caller)
        self._jobs = AsyncIOScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None})

    def start(self) -> None:
        self._jobs.start()
        self._check_clock()

    def stop(self) -> None:
        self._clock_check.cancel()
        self._jobs.shutdown(wait=False)

    def plan(self) -> None:
        """Set the jobs that depend on the settings, at the start and after each reload."""
        settings = self._store.settings
        self.every(HEARTBEAT, self._heartbeat)
        self.every(hosts.heartbeat_interval(settings), self._lookout.look)
        self.every(watcher.interval(settings), self._watcher.watch)
        self.every(INDEXING, self._index)
        self.every(CLOCK_REPAIR, self._repair_times)
        self.every(min(settings.maintenance.interval, 3600), self._maintain, first_in=1)
        for name in settings.schedules:
            self._fire_in(0, name)

    def every(self, seconds: float, job: Callable[[], Any], first_in: float | None = None) -> None:
        self._jobs.add_job(
            _logging_errors,
            _Every(seconds),
            [job],
            id=job.__name__,
            next_run_time=_in(seconds if first_in is None else first_in),
            replace_existing=True,
        )

    def _check_clock(self) -> None:
        """Run the jobs that a jump of the wall clock delayed. This uses the monotonic clock."""
        for job in self._jobs.get_jobs():
            period = job.trigger.seconds if isinstance(job.trigger, _Every) else MAX_SLEEP
            if job.next_run_time > _in(period + CLOCK_CHECK):
                job.modify(next_run_time=_in(0))
        self._clock_check = asyncio.get_running_loop().call_later(CLOCK_CHECK, self._check_clock)

    def _fire_in(self, seconds: float, name: str) -> None:
        when = _in(min(seconds, MAX_SLEEP))
        self._jobs.add_job(
            self._fire,
            "date",
            [name],
            id=f"schedule {name}",
            run_date=when,
            replace_existing=True,
            max_instances=2,
        )

    def _fire(self, name: str) -> None:
        if name not in self._store.settings.schedules:
            return
        try:
            delay = self._caller(schedules.fire, name)
        except StoreError:
            delay = 1
        except BusError as error:
            delay = MAX_SLEEP
            key = f"schedule {name} {int(time.time() // 86400)}"  # one alert a day
            text = f"Schedule {name} cannot send: {error}"
            _logging_errors(self._caller, events.alert, key, text)
        self._fire_in(delay, name)

    def _heartbeat(self) -> None:
        self._caller(dispatch.heartbeat, HEARTBEAT)

    def _repair_times(self) -> None:
        while self._caller(clock_repair.repair):
            pass

    def _index(self) -> None:
        seen, self._last_event = self._last_event, self._caller(index.last_event)
        share = INDEXING_SHARE["quiet" if seen == self._last_event else "busy"]
        for pause in index.catch_up(self._store, INDEXING * share):
            if not self._jobs.running:
                return
            time.sleep(pause)

    def _maintain(self) -> None:
        cleaned = self._caller.block(maintenance.clean, if_due=True)
        if cleaned != maintenance.Cleaned():
            log.info("Maintenance: %s", cleaned)
        if self._caller(uptime.clock_uncertainty):
            return
        for work in self._caller(worktrees.removable):
            root = worktrees.root(self._store.home, lookup.task_ref(work.id))
            if removing.remove_if_merged(git, root, work):
                self._caller(worktrees.forget, work.id)


def _in(seconds: float) -> datetime:
    return datetime.now(UTC) + timedelta(seconds=seconds)


def _logging_errors(job: Callable[..., Any], *args: Any) -> None:
    try:
        job(*args)
    except BusError as error:
        log.warning("%s", error)
