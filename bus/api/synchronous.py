"""`Bus` and `Job`: the synchronous Python interface."""

import threading
from collections.abc import Callable, Iterator
from inspect import iscoroutinefunction
from itertools import chain
from typing import TYPE_CHECKING, Self, Unpack

from bus.api import calls, jobs
from bus.api.batches import Batches
from bus.api.common import BaseBus
from bus.api.drafts import Duration, Options, seconds
from bus.api.scripts import blocking
from bus.api.waits import EventReader
from bus.api.worker import HandlerLoop
from bus.core.feed import Event
from bus.errors import Invalid

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from bus.api.values import Answer, Body


class Job(jobs.BaseJob):
    bus: "Bus"

    reply = blocking(jobs.reply)
    fail = blocking(jobs.fail)
    renew = blocking(jobs.renew)


class Bus(BaseBus[Job]):
    """A connection to the bus. It is thread-safe, and needs a daemon only to run spawned bots."""

    _job_type = Job

    send = blocking(calls.send)
    send_many = blocking(calls.send_many)
    wait = blocking(calls.wait)
    gather = blocking(calls.gather)
    first = blocking(calls.first)
    question = blocking(calls.question)
    claim = blocking(calls.claim)
    inbox = blocking(calls.inbox)
    history = blocking(calls.history)
    search = blocking(calls.search)
    reply = blocking(calls.reply)
    tell = blocking(calls.tell)
    cancel = blocking(calls.cancel)
    retry = blocking(calls.retry)
    diff = blocking(calls.diff)
    merge = blocking(calls.merge)
    keep = blocking(calls.keep)
    discard = blocking(calls.discard)
    status = blocking(calls.status)
    trace = blocking(calls.trace)
    costs = blocking(calls.costs)

    if TYPE_CHECKING:  # through a wrapper, mypy forgets that the answer is text by default

        def ask(
            self,
            to: str,
            body: Body,
            *,
            returns: TypeForm[Answer] = ...,
            timeout: Duration | None = None,
            **options: Unpack[Options],
        ) -> Answer: ...

    else:
        ask = blocking(calls.ask)

    def events(self, after: int | None = None, timeout: Duration | None = None) -> Iterator[Event]:
        """Follow what happens from now on, or after an event's id, until `timeout` has passed."""
        read = blocking(EventReader(self._link, after, seconds(timeout)).read)
        return chain.from_iterable(iter(read, []))

    def work(
        self,
        handler: Callable[[Job], object],
        stop: threading.Event | None = None,
        *,
        concurrency: int | None = None,
    ) -> None:
        """Answer each message with what `handler` returns. If it raises, that attempt fails.

        It runs `concurrency` handlers at once, on threads. The default is the bot's setting.
        """
        if iscoroutinefunction(handler):
            raise Invalid("An async handler needs AsyncBus.work.")
        batches = Batches(self._own_link, concurrency)
        HandlerLoop(batches, self._job, handler, stop or threading.Event()).run()

    def close(self) -> None:
        self._own_link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
