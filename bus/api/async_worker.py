"""The loop of `AsyncBus.work`. Each slot is a task.

A handler that times out is cancelled, and a new task takes its slot. One that blocks the event
loop is interrupted, which works only on the main thread.
"""

import threading
from collections.abc import Callable, Coroutine
from functools import wraps
from inspect import CORO_CREATED, getcoroutinestate, isawaitable
from queue import SimpleQueue
from typing import Any, Concatenate

import anyio
from anyio import CancelScope, CapacityLimiter, to_thread

from bus.api import interrupts
from bus.api.batches import Batches
from bus.api.jobs import BaseJob, current_job
from bus.api.links import P, T
from bus.errors import Invalid
from bus.work.leases import Claim


def ending(
    method: Callable[Concatenate[BaseJob, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[BaseJob, P], Coroutine[Any, Any, T]]:
    """Mark a method that ends a job, so that a missing `await` cannot pass for an empty answer."""

    @wraps(method)
    def call(job: BaseJob, /, *a: P.args, **k: P.kwargs) -> Coroutine[Any, Any, T]:
        job._ending = coroutine = method(job, *a, **k)
        return coroutine

    return call


def _require_awaited(job: BaseJob) -> None:
    if job._ending and getcoroutinestate(job._ending) == CORO_CREATED:
        job._ending.close()
        raise Invalid("The handler called job.reply or job.fail without `await`.")


class AsyncHandlerLoop:
    def __init__(
        self, batches: Batches, job: Callable[[Claim], BaseJob], handler: Callable[[Any], object]
    ) -> None:
        self._batches = batches
        self._job = job
        self._handler = handler
        self._interruptible = interrupts.enable()
        self._timed_out: SimpleQueue[CancelScope] = SimpleQueue()
        self._storing, self._waiting = anyio.Lock(), anyio.Lock()
        self._own_threads = CapacityLimiter(4)  # stuck handlers may hold all the shared ones

    async def run(self) -> None:
        self._batches.__enter__()
        try:
            async with anyio.create_task_group() as group:
                for _ in range(self._batches.concurrency):
                    group.start_soon(self._serve)
                while True:  # a handler may be slow to stop, so a new task takes its slot
                    (await self._in_thread(self._timed_out.get)).cancel()
                    group.start_soon(self._serve)
        except BaseExceptionGroup as errors:
            raise errors.exceptions[0] from errors.exceptions[0].__cause__
        finally:
            self._timed_out.put(CancelScope())  # frees the thread that waits for one
            with CancelScope(shield=True):
                await self._in_thread(self._batches.__exit__)

    async def _serve(self) -> None:
        """Handle messages until one times out."""

        def on_timeout(claim: Claim) -> None:
            self._timed_out.put(scope)
            if self._interruptible:  # a handler that blocks the event loop cannot be cancelled
                later = threading.Timer(interrupts.GRACE, interrupts.interrupt, [claim])
                later.daemon = True
                later.start()

        with CancelScope() as scope:
            while True:
                if not (claim := self._batches.next(on_timeout)):
                    await self._refill()
                elif not await self._handle(self._job(claim)):
                    return

    async def _refill(self) -> None:
        batches = self._batches
        async with self._storing:
            if batches.endings and not batches.claims:
                await self._in_thread(batches.store)
        if not batches.claims:
            async with self._waiting:
                if not batches.claims:
                    await self._in_thread(batches.wait)

    async def _handle(self, job: BaseJob) -> bool:
        answer = None
        error: BaseException | None = None
        try:
            outer = current_job.set(job)
            try:
                answer = self._handler(job)
                answer = await answer if isawaitable(answer) else answer
                _require_awaited(job)
            finally:
                current_job.reset(outer)
        except (Exception, interrupts.TimedOut) as raised:
            error = raised
        except anyio.get_cancelled_exc_class() as raised:
            await anyio.lowlevel.checkpoint_if_cancelled()
            error = raised  # not this task, but something that the handler awaited, was cancelled
        return self._batches.finish(job, answer, error)

    async def _in_thread(self, function: Callable[[], Any]) -> Any:
        return await to_thread.run_sync(function, abandon_on_cancel=True, limiter=self._own_threads)
