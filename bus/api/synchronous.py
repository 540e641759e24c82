"""The bus, for ordinary Python."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, Unpack

from bus.api import common
from bus.api.common import BaseBus, BaseJob, Options, handling
from bus.api.worker import HandlerLoop
from bus.core.lookup import Ref
from bus.queue import waiting
from bus.queue.outbox import Message
from bus.work import control, leases, messages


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
    """Safe to share between threads. It needs no daemon, except to run spawned bots."""

    @classmethod
    def open(cls, name: str | None = None, home: str | os.PathLike[str] | None = None) -> Self:
        """Act as the bot `name`, or else as whoever this process is."""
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
        """Each has `to`, `body` and any of `send`'s options. All are sent, or none."""
        return self._caller(messages.send_many, [*map(common.draft, drafts)])

    def ask(
        self, to: str, body: str, *, timeout: float | None = None, **options: Unpack[Options]
    ) -> str:
        """The answer, or an exception that says why there is none."""
        draft = common.draft({"to": to, "body": body, **options})
        sent = self._caller(messages.post, draft, awaited=timeout != 0)
        return common.answer(self.wait(sent.id, timeout))

    def wait(self, id: Ref, timeout: float | None = None) -> Message:
        """The message, however it ended."""
        return common.ended(self._caller.block(waiting.wait, id, timeout))

    def inbox(self, limit: int = 100) -> list[Message]:
        return self._caller(messages.inbox, limit=limit)

    def history(self, bot: str | None = None, limit: int = 20) -> list[Message]:
        return self._caller(messages.history, bot, limit)

    def reply(self, id: Ref, text: str) -> Message:
        return common.let_go(self._caller(messages.reply, id, text))

    def cancel(self, id: Ref) -> list[Message]:
        return self._caller(control.cancel, id)

    def claim(self, timeout: float | None = 0, lease: float | None = None) -> Job | None:
        """This bot's next message, under a lease."""
        handling.set(claim := self._plain.block(leases.claim, timeout, lease))
        return Job(self._plain, claim) if claim else None

    def work(
        self, handler: Callable[[Job], str | None], stop: threading.Event | None = None
    ) -> None:
        """Answer each message with what `handler` returns. If it raises, that attempt fails."""
        HandlerLoop(self._plain, Job, handler, stop or threading.Event()).run()
