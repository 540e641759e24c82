import threading
from datetime import datetime, timedelta

import anyio
import pytest
from apscheduler.schedulers import base

from dispatcher import scheduler
from tests.rig import PATIENCE


@pytest.mark.anyio
@pytest.mark.parametrize("days", [365, -365])
async def test_jobs_go_on_while_the_clock_jumps_and_after_it_returns(rig, monkeypatch, days):
    offset, ticks = timedelta(), threading.Semaphore(0)

    class Clock(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + offset

    for module in (scheduler, base):
        monkeypatch.setattr(module, "datetime", Clock)
    monkeypatch.setattr(scheduler, "CLOCK_CHECK", 0.02)
    jobs = scheduler.Scheduler(rig.store)
    jobs.start()
    jobs.every(0.01, ticks.release)
    for offset in (timedelta(), timedelta(days), timedelta()):  # noqa: B007 (Clock reads it)
        while ticks.acquire(blocking=False):
            pass
        for _ in range(3):
            assert await anyio.to_thread.run_sync(lambda: ticks.acquire(timeout=PATIENCE))
    jobs.stop()
