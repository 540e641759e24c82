"""`AsyncBus` and `AsyncJob`: the methods of `Bus` and `Job`, for asyncio and trio."""

from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Self, Unpack

from anyio import CancelScope, to_thread

from bus.api import calls, jobs
from bus.api.async_worker import AsyncHandlerLoop, ending
from bus.api.batches import Batches
from bus.api.common import BaseBus
from bus.api.drafts import Duration, Options, seconds
from bus.api.scripts import awaiting
from bus.api.waits import EventReader
from bus.core.feed import Event

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from bus.api.values import Answer, Body


class AsyncJob(jobs.BaseJob):
    bus: "AsyncBus"

    reply = ending(awaiting(jobs.reply))
    fail = ending(awaiting(jobs.fail))
    renew = awaiting(jobs.renew)


class AsyncBus(BaseBus[AsyncJob]):
    """A connection to the bus. Use it with `async with`."""

    _job_type = AsyncJob

    send = awaiting(calls.send)
    send_many = awaiting(calls.send_many)
    wait = awaiting(calls.wait)
    gather = awaiting(calls.gather)
    first = awaiting(calls.first)
    question = awaiting(calls.question)
    claim = awaiting(calls.claim)
    inbox = awaiting(calls.inbox)
    history = awaiting(calls.history)
    search = awaiting(calls.search)
    reply = awaiting(calls.reply)
    tell = awaiting(calls.tell)
    cancel = awaiting(calls.cancel)
    retry = awaiting(calls.retry)
    diff = awaiting(calls.diff)
    merge = awaiting(calls.merge)
    keep = awaiting(calls.keep)
    discard = awaiting(calls.discard)
    status = awaiting(calls.status)
    trace = awaiting(calls.trace)
    costs = awaiting(calls.costs)

    if TYPE_CHECKING:  # through a wrapper, mypy forgets that the answer is text by default

        async def ask(
            self,
            to: str,
            body: Body,
            *,
            returns: TypeForm[Answer] = ...,
            timeout: Duration | None = None,
            **options: Unpack[Options],
        ) -> Answer: ...

    else:
        ask = awaiting(calls.ask)

    def events(
        self, after: int | None = None, timeout: Duration | None = None
    ) -> AsyncIterator[Event]:
        """Follow what happens from now on, or after an event's id, until `timeout` has passed."""
        return _Events(EventReader(self._link, after, seconds(timeout)))

    async def work(
        self, handler: Callable[[AsyncJob], object], *, concurrency: int | None = None
    ) -> None:
        """Answer each message with what `handler` returns, until cancelled.

        It runs `concurrency` handlers at once, as tasks. The default is the bot's setting.
        """
        await AsyncHandlerLoop(Batches(self._own_link, concurrency), self._job, handler).run()

    async def aclose(self) -> None:
        with CancelScope(shield=True):
            await to_thread.run_sync(self._own_link.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class _Events(AsyncIterator[Event]):
    """Not a generator, which trio would warn of when a loop breaks out of it."""

    def __init__(self, reader: EventReader) -> None:
        self._read = awaiting(reader.read)
        self._unread: list[Event] = []

    async def __anext__(self) -> Event:
        self._unread = self._unread or (await self._read())[::-1]
        if not self._unread:
            raise StopAsyncIteration
        return self._unread.pop()
