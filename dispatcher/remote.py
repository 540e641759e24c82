"""The runs of remote bots. They have no process: a service makes each one's call instead."""

import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import CancelledError
from contextlib import asynccontextmanager

from anyio.from_thread import BlockingPortal

from bus.base.states import Outcome
from bus.queue.runs import Result
from bus.work.assignments import Assignment
from dispatcher.steps import RunAborted, Steps

SERVICE_POLL = 0.05  # seconds; a new daemon adopts its runs before its services are up

Call = Callable[[Steps], Awaitable[Result]]

log = logging.getLogger("bus")


class RemoteCalls:
    """Hands runs from their threads to the service, while it is up. It calls `changed` for that."""

    def __init__(self, changed: Callable[[], None]) -> None:
        self.make: Callable[[Steps], Result] | None = None
        self._changed = changed

    @asynccontextmanager
    async def served_by(self, call: Call) -> AsyncIterator[None]:
        async with BlockingPortal() as portal:
            self.make = lambda steps: portal.call(call, steps)
            try:
                self._changed()
                yield
            finally:
                self.make = None
                self._changed()


class RemoteWorker:
    """Stands in for a `Worker`. Its `steps` keep the run's clock, and say when it must stop."""

    stuck = False
    trouble = None

    def __init__(self, steps: Steps, calls: RemoteCalls) -> None:
        self.steps = steps
        self._calls = calls

    @property
    def job(self) -> Assignment:
        return self.steps.job

    def see_nudges(self, count: int) -> None:
        """Nothing can join a call."""

    def is_overdue(self, waited: float) -> bool:
        return self.steps.is_overdue(waited, paused=False)

    def run(self) -> Result:
        """Run to the end and return the result. Never raises, or the run would keep its slot."""
        try:
            while not (make := self._calls.make):
                self.steps.check_stop()
                time.sleep(SERVICE_POLL)
            return make(self.steps)
        except RunAborted as aborted:
            return aborted.result
        except CancelledError:
            return Result(Outcome.RELEASED, "The service that calls remote bots was stopped")
        except Exception as error:
            log.error("%s could not be run", self.job.task, exc_info=error)
            return Result(Outcome.FAILED, f"The call could not be made: {error}")
