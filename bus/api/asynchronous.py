"""`AsyncBus` and `AsyncJob`: the methods of `Bus` and `Job`, for anyio."""

import os
import threading
from collections.abc import Awaitable, Callable, Iterable, Mapping
from inspect import isawaitable
from typing import Any, Self, Unpack

import anyio
from anyio import CancelScope, to_thread

from bus.api import common, interrupts
from bus.api.batches import Batches
from bus.api.common import BaseBus, BaseJob, Options, current_job
from bus.base.states import Topic
from bus.core.caller import Alarm
from bus.core.lookup import Ref
from bus.queue import waiting
from bus.queue.outbox import Message
from bus.work import control, leases, messages, steering


class AsyncJob(BaseJob):
    __slots__ = ()

    async def reply(self, text: str) -> Message:
        with self._settling():
            return await self._caller.soon(messages.reply, self.id, text, self._claim.run)

    async def fail(self, error: str, *, retry: bool = True) -> None:
        with self._settling():
            await self._caller.soon(leases.fail, self._claim.run, error, retry)

    async def renew(self, lease: float | None = None) -> None:
        await self._caller.soon(leases.renew, self._claim.run, lease)


class AsyncBus(BaseBus):
    @classmethod
    def open(cls, name: str | None = None, home: str | os.PathLike[str] | None = None) -> Self:
        """Open the bus as the bot `name`. Use it with `async with`."""
        return cls(*common.connect(name, home))

    async def aclose(self) -> None:
        with CancelScope(shield=True):
            await to_thread.run_sync(self._disconnect)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def send(self, to: str, body: str, **options: Unpack[Options]) -> Message:
        draft = common.draft({"to": to, "body": body, **options})
        return await self._caller.soon(messages.post, draft)

    async def send_many(self, drafts: Iterable[Mapping[str, Any]]) -> list[Message]:
        return await self._caller.soon(messages.send_many, [*map(common.draft, drafts)])

    async def ask(
        self, to: str, body: str, *, timeout: float | None = None, **options: Unpack[Options]
    ) -> str:
        draft = common.draft({"to": to, "body": body, **options})
        sent = await self._caller.soon(messages.post, draft, awaited=timeout != 0)
        return common.require_answer(await self.wait(sent.id, timeout))

    async def wait(self, id: Ref, timeout: float | None = None) -> Message:
        return common.require_ended(await self._caller.ablock(waiting.wait, id, timeout))

    async def inbox(self, limit: int = 100) -> list[Message]:
        return await self._caller.soon(messages.inbox, limit=limit)

    async def history(self, bot: str | None = None, limit: int = 20) -> list[Message]:
        return await self._caller.soon(messages.history, bot, limit)

    async def reply(self, id: Ref, text: str) -> Message:
        return self._clear_cause(await self._caller.soon(messages.reply, id, text))

    async def tell(self, id: Ref, text: str) -> Message:
        return await self._caller.ablock(steering.tell, id, text)

    async def cancel(self, id: Ref) -> list[Message]:
        return await self._caller.soon(control.cancel, id)

    async def claim(self, timeout: float | None = 0, lease: float | None = None) -> AsyncJob | None:
        claim = await self._base_caller.ablock(leases.claim, timeout, lease)
        current_job.set(job := AsyncJob(self._base_caller, claim) if claim else None)
        return job

    async def work(self, handler: Callable[[AsyncJob], Awaitable[str | None] | str | None]) -> None:
        """Answer each message with what `handler` returns, until cancelled."""
        timed_out = threading.Semaphore(0)
        interruptible = interrupts.enable()

        def on_timeout(claim: leases.Claim) -> None:
            timed_out.release()
            if interruptible:  # a handler that blocks the event loop cannot be cancelled
                later = threading.Timer(interrupts.GRACE, interrupts.interrupt, [claim])
                later.daemon = True
                later.start()

        batches = Batches(self._base_caller, on_timeout).__enter__()
        try:
            # A handler may be slow to stop when cancelled, so a new task takes the next message.
            async with anyio.create_task_group() as group:
                while True:
                    group.start_soon(self._serve, handler, batches, scope := CancelScope())
                    await to_thread.run_sync(
                        timed_out.acquire, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
                    )
                    scope.cancel()
        except BaseExceptionGroup as errors:
            raise errors.exceptions[0] from errors.exceptions[0].__cause__
        finally:
            timed_out.release()
            with CancelScope(shield=True):
                await to_thread.run_sync(batches.__exit__, limiter=anyio.CapacityLimiter(1))

    async def _serve(
        self, handler: Callable[[AsyncJob], Any], batches: Batches, scope: CancelScope
    ) -> None:
        """Handle messages until one times out."""
        own_thread = anyio.CapacityLimiter(1)  # stuck handlers may hold all the shared ones
        with scope, Alarm(self._store, Topic.WORK) as alarm:
            while True:
                if batches.next_needs_database():
                    claim = await to_thread.run_sync(batches.next, limiter=own_thread)
                else:
                    claim = batches.next()
                if claim:
                    if not await self._handle(handler, batches, claim):
                        return
                elif idle_for := await to_thread.run_sync(batches.fetch, limiter=own_thread):
                    await alarm.asleep(idle_for)

    async def _handle(
        self, handler: Callable[[AsyncJob], Any], batches: Batches, claim: leases.Claim
    ) -> bool:
        job, answer = AsyncJob(self._base_caller, claim), None
        error: BaseException | None = None
        try:
            outer = current_job.set(job)
            try:
                answer = handler(job)
                answer = await answer if isawaitable(answer) else answer
            finally:
                current_job.reset(outer)
        except (Exception, interrupts.TimedOut) as raised:
            error = raised
        except anyio.get_cancelled_exc_class() as raised:
            await anyio.lowlevel.checkpoint_if_cancelled()
            error = (
                raised  # this task was not cancelled, but something that the handler awaited was
            )
        return batches.finish(claim, answer, error, job.settled)
