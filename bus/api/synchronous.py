"""`Bus` and `Job`: the synchronous Python interface."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, Unpack

from bus.api import common
from bus.api.common import BaseBus, BaseJob, Options, current_job
from bus.api.worker import HandlerLoop
from bus.core.lookup import Ref
from bus.queue import waiting
from bus.queue.outbox import Message
from bus.work import control, leases, messages, steering


class Job(BaseJob):
    __slots__ = ()

    def reply(self, text: str) -> Message:
        with self._settling():
            return self._caller(messages.reply, self.id, text, self._claim.run)

    def fail(self, error: str, *, retry: bool = True) -> None:
        with self._settling():
            self._caller(leases.fail, self._claim.run, error, retry)

    def renew(self, lease: float | None = None) -> None:
        self._caller(leases.renew, self._claim.run, lease)


class Bus(BaseBus):
    """A connection to the bus. It is thread-safe, and needs a daemon only to run spawned bots."""

    @classmethod
    def open(cls, name: str | None = None, home: str | os.PathLike[str] | None = None) -> Self:
        """Open the bus as the bot `name`, or else as whoever this process is."""
        return cls(*common.connect(name, home))

    def close(self) -> None:
        self._disconnect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(self, to: str, body: str, **options: Unpack[Options]) -> Message:
        return self._caller(messages.post, common.draft({"to": to, "body": body, **options}))

    def send_many(self, drafts: Iterable[Mapping[str, Any]]) -> list[Message]:
        """Send all of the drafts or none. Each has `to`, `body` and any of `send`'s options."""
        return self._caller(messages.send_many, [*map(common.draft, drafts)])

    def ask(
        self, to: str, body: str, *, timeout: float | None = None, **options: Unpack[Options]
    ) -> str:
        """Send a message and return its answer. Raise `Unanswered` or `WaitTimeout` otherwise."""
        draft = common.draft({"to": to, "body": body, **options})
        sent = self._caller(messages.post, draft, awaited=timeout != 0)
        return common.require_answer(self.wait(sent.id, timeout))

    def wait(self, id: Ref, timeout: float | None = None) -> Message:
        """Wait for a message to end in any way, and return it. May raise `WaitTimeout`."""
        return common.require_ended(self._caller.block(waiting.wait, id, timeout))

    def inbox(self, limit: int = 100) -> list[Message]:
        return self._caller(messages.inbox, limit=limit)

    def history(self, bot: str | None = None, limit: int = 20) -> list[Message]:
        return self._caller(messages.history, bot, limit)

    def reply(self, id: Ref, text: str) -> Message:
        return self._clear_cause(self._caller(messages.reply, id, text))

    def tell(self, id: Ref, text: str) -> Message:
        """Say something to a task's running turn. Unless it is `joined`, it is a follow-up."""
        return self._caller.block(steering.tell, id, text)

    def cancel(self, id: Ref) -> list[Message]:
        return self._caller(control.cancel, id)

    def claim(self, timeout: float | None = 0, lease: float | None = None) -> Job | None:
        """Claim this bot's next message under a lease. Return None if none comes in time."""
        claim = self._base_caller.block(leases.claim, timeout, lease)
        current_job.set(job := Job(self._base_caller, claim) if claim else None)
        return job

    def work(
        self, handler: Callable[[Job], str | None], stop: threading.Event | None = None
    ) -> None:
        """Answer each message with what `handler` returns. If it raises, that attempt fails."""
        HandlerLoop(self._base_caller, Job, handler, stop or threading.Event()).run()
