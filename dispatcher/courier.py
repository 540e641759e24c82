"""Carrying deliveries out: in order within a lane, and no lane holding up another."""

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

MOST_AT_ONCE = 32
GRACE = 3.0  # seconds

log = logging.getLogger("bus")


class DeliveryFailed(Exception):
    """It did not arrive. Unless that is `final`, it is tried again with backoff."""

    def __init__(self, why: str, *, final: bool = False, maybe_arrived: bool = False) -> None:
        super().__init__(why)
        self.final = final
        self.maybe_arrived = maybe_arrived


class Postponed(Exception):
    """The receiver asked us to come back later."""

    def __init__(self, why: str, seconds: float) -> None:
        super().__init__(why)
        self.seconds = seconds


class Courier:
    """`send` returns once the delivery has arrived, and otherwise raises one of the two above."""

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
        """Deliver for ever. For a caller that holds a duty of its own."""
        async with anyio.create_task_group() as group:
            try:
                await self._hand_out(group)
            finally:
                # What is on its way may finish, or a restart would send it twice.
                grace = min(GRACE, self._store.settings.dispatcher.silent_after * 0.15)
                for scope in self._busy.values():
                    scope.deadline = anyio.current_time() + grace

    async def _hand_out(self, group: TaskGroup) -> None:
        with Alarm(self._store, Topic.DELIVERY) as alarm:
            while True:
                busy = frozenset(self._busy)
                try:
                    ready, idle_for = await self._caller.soon(
                        deliveries.due, self._channel, busy, MOST_AT_ONCE - len(busy)
                    )
                except StoreError:
                    ready, idle_for = [], 1
                for delivery in ready:
                    self._busy[delivery.lane] = anyio.CancelScope(shield=True)
                    group.start_soon(self._occupy_lane, delivery)
                if self._busy.keys() >= busy:  # else a lane came free while we were looking
                    await alarm.asleep(idle_for)

    async def _occupy_lane(self, delivery: Delivery) -> None:
        try:
            with self._busy[delivery.lane]:
                await self._carry(delivery)
        finally:
            del self._busy[delivery.lane]
            self._store.backend.nudge(Topic.DELIVERY)

    async def _carry(self, delivery: Delivery) -> None:
        caller, id = self._caller, delivery.id
        await record(caller, deliveries.mark_sending, id)
        try:
            await self._send(delivery)
        except Postponed as later:
            await record(caller, deliveries.postpone, id, later.seconds, str(later))
        except Exception as error:
            miss = (
                error if isinstance(error, DeliveryFailed) else DeliveryFailed(type(error).__name__)
            )
            log.warning("Delivery %d did not arrive: %s", id, miss, exc_info=miss is not error)
            how = {"final": miss.final, "maybe_arrived": miss.maybe_arrived}
            await record(caller, deliveries.mark_failed, id, str(miss), **how)
        else:
            await record(caller, deliveries.mark_delivered, id)


async def record(caller: Caller, step: Callable[..., None], *args: Any, **options: Any) -> None:
    """Outlasts a database that is away, as what was sent must not be sent again."""
    while True:
        try:
            with anyio.CancelScope(shield=True):
                return await caller.soon(step, *args, **options)
        except StoreError:
            await anyio.sleep(1)


async def run_on_one_host(
    store: Store, duty: str, work: Callable[[], Coroutine[Any, Any, None]]
) -> None:
    """Do `work` while this host holds the duty. Among several hosts, one does at a time."""
    if hosts.is_single_host(store):
        return await work()
    caller, term = Caller(store), store.settings.dispatcher.silent_after

    async def holds() -> bool:
        try:
            return await caller.soon(hosts.acquire_duty, duty)
        except StoreError:
            return False

    while True:
        left = countdown(term * 0.8)  # we stop before anyone else may start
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
