"""Send deliveries in order within each lane, without one lane blocking another."""

import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import anyio
from anyio.abc import TaskGroup

from bus.base.states import Topic
from bus.base.times import countdown
from bus.core import deliveries, hosts
from bus.core.caller import Alarm, Caller
from bus.core.deliveries import Delivery
from bus.errors import StoreError
from bus.store.engine import Store

MAX_CONCURRENT = 32
GRACE = 3.0  # seconds

log = logging.getLogger("bus")


class DeliveryFailed(Exception):
    """A delivery failed. Unless `final` is set, it is retried with backoff."""

    def __init__(self, why: str, *, final: bool = False, maybe_arrived: bool = False) -> None:
        super().__init__(why)
        self.final = final
        self.maybe_arrived = maybe_arrived


class Postponed(Exception):
    """The receiver asked for a delay before the next attempt."""

    def __init__(self, why: str, seconds: float) -> None:
        super().__init__(why)
        self.seconds = seconds


class Courier:
    """Sends one channel's deliveries. `send` returns, or raises `DeliveryFailed` or `Postponed`."""

    def __init__(
        self, store: Store, channel: str, send: Callable[[Delivery], Awaitable[None]]
    ) -> None:
        self._store = store
        self._caller = Caller(store)
        self._channel = channel
        self._send = send
        self._busy: dict[str, anyio.CancelScope] = {}  # by lane

    async def run(self) -> None:
        await run_on_one_host(self._store, f"deliver {self._channel}", self.rounds)

    async def rounds(self) -> None:
        """Deliver until cancelled. Call this, not `run`, from inside `run_on_one_host`."""
        async with anyio.create_task_group() as group:
            try:
                await self._start_due(group)
            finally:
                # Let sends in flight finish, or a restart would repeat them.
                grace = min(GRACE, self._store.settings.dispatcher.silent_after * 0.15)
                for scope in self._busy.values():
                    scope.deadline = anyio.current_time() + grace

    async def _start_due(self, group: TaskGroup) -> None:
        with Alarm(self._store, Topic.DELIVERY) as alarm:
            while True:
                busy = frozenset(self._busy)
                try:
                    ready, idle_for = await self._caller.soon(
                        deliveries.due, self._channel, busy, MAX_CONCURRENT - len(busy)
                    )
                except StoreError:
                    ready, idle_for = [], 1
                for delivery in ready:
                    self._busy[delivery.lane] = anyio.CancelScope(shield=True)
                    group.start_soon(self._occupy_lane, delivery)
                if self._busy.keys() >= busy:  # otherwise a lane came free during the query
                    await alarm.asleep(idle_for)

    async def _occupy_lane(self, delivery: Delivery) -> None:
        try:
            with self._busy[delivery.lane]:
                await self._deliver(delivery)
        finally:
            del self._busy[delivery.lane]
            self._store.backend.wake_local(Topic.DELIVERY)

    async def _deliver(self, delivery: Delivery) -> None:
        caller, id = self._caller, delivery.id
        await write_with_retry(caller, deliveries.mark_sending, id)
        try:
            await self._send(delivery)
        except Postponed as later:
            await write_with_retry(caller, deliveries.postpone, id, later.seconds, str(later))
        except DeliveryFailed as failure:
            log.warning("Delivery %d did not arrive: %s", id, failure)
            how = {"final": failure.final, "maybe_arrived": failure.maybe_arrived}
            await write_with_retry(caller, deliveries.mark_failed, id, str(failure), **how)
        except Exception as error:
            log.warning("Delivery %d did not arrive: %s", id, type(error).__name__, exc_info=True)
            await write_with_retry(caller, deliveries.mark_failed, id, type(error).__name__)
        else:
            await write_with_retry(caller, deliveries.mark_delivered, id)


async def write_with_retry(
    caller: Caller, step: Callable[..., None], *args: Any, **options: Any
) -> None:
    """Run a write, retrying until the database is back, so that nothing is sent twice."""
    while True:
        try:
            with anyio.CancelScope(shield=True):
                return await caller.soon(step, *args, **options)
        except StoreError:
            await anyio.sleep(1)


async def run_on_one_host(
    store: Store, duty: str, work: Callable[[], Coroutine[Any, Any, None]]
) -> None:
    """Run `work` while this host holds the lease named `duty`, which one host has at a time."""
    if hosts.is_single_host(store):
        return await work()
    caller, term = Caller(store), store.settings.dispatcher.silent_after

    async def holds() -> bool:
        try:
            return await caller.soon(hosts.acquire_duty, duty)
        except StoreError:
            return False

    while True:
        left = countdown(term * 0.8)  # stop before another host can take the lease
        if await holds():
            async with anyio.create_task_group() as group:
                group.cancel_scope.deadline = anyio.current_time() + left()
                group.start_soon(work)
                while True:
                    await anyio.sleep(term / 6)
                    left = countdown(term * 0.8)
                    if await holds():
                        group.cancel_scope.deadline = anyio.current_time() + left()
        await anyio.sleep(term / 6)
