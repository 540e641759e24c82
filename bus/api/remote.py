"""The link to a bus on another host. It repeats a call wherever that cannot do a thing twice."""

import inspect
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain
from threading import Event, Thread
from typing import Any, BinaryIO, Self, get_args

from pydantic import TypeAdapter
from pydantic_core import PydanticSerializationError, to_json

from bus.api.links import Operation, P, Procedure, T
from bus.base import uploads, wire
from bus.base.actor import bot_name
from bus.base.operation import SPECS
from bus.base.states import Status
from bus.base.times import countdown, parse_time
from bus.board import questions
from bus.core import feed
from bus.core.attachments import File
from bus.core.caller import EVENT_POLL
from bus.errors import BusError, Busy, ConfigError, Invalid, NoResponse, StoreError, Unreachable
from bus.queue import waiting
from bus.queue.outbox import Draft, Message
from bus.search import finding
from bus.work import gathering, leases, merging, messages, pulling, steering

PATIENCE = 15.0  # seconds that a call waits for a daemon to come back
LONGEST_PAUSE = 1.0

_NOT_TAKEN = Unreachable, Busy
_AWAY = *_NOT_TAKEN, NoResponse
# The writes that are safe to repeat. The link gives every send a key.
_REPEATABLE = {
    messages.send,
    messages.send_many,
    steering.tell,
    questions.question,
    leases.renew,
    pulling.claim_batch,
    gathering.wait_many,
    finding.search,
}
# The procedures that wait, each with the test of whether its result ends the wait.
_ENDS_THE_WAIT: dict[Callable[..., Any], Callable[[Any], object]] = {
    waiting.wait: lambda message: message.status is not Status.PENDING,
    questions.await_decision: lambda decision: decision.status is not Status.PENDING,
    gathering.still_awaited: lambda pending: not pending,
    merging.await_merges: lambda found: all(one.ended or one.after_your_turn for one in found),
    feed.events: lambda page: page.events,
    leases.claim: bool,
    pulling.await_work: bool,
}
_DRAFT = TypeAdapter(Draft)


@dataclass(frozen=True)
class RemoteLink:
    server: wire.Remote
    bot: pulling.Identity
    run: str | None = None
    patience: float = PATIENCE
    timeout: float = wire.WRITE_TIMEOUT  # for one response
    hangup: wire.Hangup | None = None

    @classmethod
    def open(cls, name: str | None, url: str, token: str | None, run: str | None) -> Self:
        server = wire.Remote(url, token)
        bot = pulling.Identity(**server.call("whoami", b"{}"))
        if name and bot_name(name) != bot.name:
            raise ConfigError(f"The token is {bot.name}'s, so it cannot act as {bot_name(name)}.")
        return cls(server, bot, run)

    @property
    def address(self) -> object:
        return self.server.url

    def __call__(self, work: Operation[P, T], /, *a: P.args, **k: P.kwargs) -> T:
        return self._call(work, _arguments(work, *a, **k))  # type: ignore[no-any-return]

    def block(self, work: Procedure[P, T], /, *a: P.args, **k: P.kwargs) -> T:
        call = self._wait if work in _ENDS_THE_WAIT else self._call
        key = {"key": _new_key()} if work.__name__ == "tell" else {}
        return call(work, _arguments(work, *a, **k) | key)  # type: ignore[no-any-return]

    async def ablock(self, work: Procedure[P, T], /, *a: P.args, **k: P.kwargs) -> T:
        from anyio import CapacityLimiter, to_thread

        hangup = wire.Hangup()
        wait = partial(replace(self, hangup=hangup).block, work, *a, **k)
        try:  # a long wait must not take one of the program's shared threads
            return await to_thread.run_sync(
                wait, abandon_on_cancel=True, limiter=CapacityLimiter(1)
            )
        finally:
            hangup()

    def in_run(self, run: str) -> Self:
        return replace(self, run=run)

    def within(self, seconds: float | None) -> Self:
        if seconds is None or seconds >= self.patience:
            return self
        return replace(self, patience=seconds, timeout=wire.WAIT_SLICE)

    def send(self, draft: Draft, *, awaited: bool = False) -> Message:
        return self(messages.send, **_keyed(draft), awaited=awaited)

    def send_many(self, drafts: list[Draft], together: bool) -> list[Message]:
        keyed: list[Any] = [*map(_keyed, drafts)]
        return self(messages.send_many, keyed, together)

    def upload(self, name: str, stream: BinaryIO) -> File:
        # An upload that is never attached does no harm, so it is safe to repeat.
        return File(**self._repeat(lambda: uploads.upload(self._open, name, stream)))

    def download(self, file: File) -> Iterator[bytes]:
        def start() -> Iterator[bytes]:
            chunks = uploads.download(self._open, file.id, file.name, file.size)
            return chain([next(chunks, b"")], chunks)

        yield from self._repeat(start)

    def work_alarm(self) -> nullcontext[Self]:
        return nullcontext(self)

    def sleep(self, longest: float, unless: Event) -> None:
        def poll() -> None:
            try:
                replace(self, hangup=hangup).block(pulling.await_work, longest)
            except BusError:  # claiming will meet it too, and report it
                time.sleep(0 if hangup.done else LONGEST_PAUSE)

        hangup = wire.Hangup()
        (polling := Thread(target=poll, daemon=True)).start()
        try:
            while polling.is_alive() and not unless.is_set():
                polling.join(EVENT_POLL)
        finally:
            hangup()

    def close(self) -> None:
        self.server.close()

    def _open(self, method: str, path: str, body: Iterable[bytes], size: int) -> uploads.Response:
        headers = {"Content-Length": str(size), "Bus-Run": self.run or ""}
        return self.server.open(method, path, body, headers)

    def _call(self, work: Callable[..., Any], args: dict[str, Any]) -> Any:
        post = partial(self._post, work, args)
        if not SPECS[work].writes:
            return self._repeat(post)
        try:
            return self._repeat(post, _AWAY if work in _REPEATABLE else _NOT_TAKEN)
        except NoResponse as error:
            raise NoResponse(f"{error} {wire.UNKNOWN_OUTCOME}") from None

    def _wait(self, work: Callable[..., Any], args: dict[str, Any]) -> Any:
        """Wait in slices, so that a proxy does not hang up, and a dead connection is noticed."""
        left = countdown(args["timeout"])

        def one_slice() -> Any:
            seconds = max(0, min(left(), wire.WAIT_SLICE))
            link = replace(self, timeout=seconds + wire.READ_TIMEOUT)
            return link._post(work, args | {"timeout": seconds})

        while True:
            result = replace(self, patience=left())._repeat(one_slice, (StoreError,))
            if _ENDS_THE_WAIT[work](result) or left() <= 0:
                return result

    def _repeat(self, call: Callable[[], T], after: tuple[type[StoreError], ...] = _AWAY) -> T:
        """Call again after one of those errors, until `patience` has run out."""
        left, pause, unanswered = countdown(self.patience), 0.02, None
        while True:
            try:
                return call()
            except after as error:
                # If one try may have been taken, then that is what the caller must hear.
                unanswered = error if isinstance(error, NoResponse) else unanswered
                if left() <= 0 or (self.hangup and self.hangup.done):
                    if unanswered and unanswered is not error:
                        raise NoResponse(f"{unanswered} Since then, {error}") from None
                    raise
            time.sleep(max(0, min(pause := min(pause * 2, LONGEST_PAUSE), left())))

    def _post(self, work: Callable[..., Any], args: dict[str, Any]) -> Any:
        try:
            request = to_json(args)
        except PydanticSerializationError:
            raise Invalid("The text is not valid Unicode. Is it in UTF-8?") from None
        answer = self.server.call(
            work.__name__, request, self.timeout, run=self.run, hangup=self.hangup
        )
        return _result_type(work).validate_python(answer)


def _keyed(draft: Draft) -> dict[str, Any]:
    """Return a draft's fields, with a key, and with its time read in this host's time zone."""
    fields: dict[str, Any] = _DRAFT.dump_python(draft, exclude_defaults=True)
    if isinstance(draft.after, int | str):
        fields["after"] = [draft.after]
    if isinstance(draft.at, str):
        fields["at"] = max(parse_time(draft.at, now := time.time()), now)
    return fields | {"key": draft.key or _new_key()}


def _new_key() -> str:
    return os.urandom(12).hex()


def _arguments(work: Callable[..., Any], /, *a: Any, **k: Any) -> dict[str, Any]:
    _, *given = _signature(work).bind(None, *a, **k).arguments.items()
    return dict(given)


_signature = cache(inspect.signature)


@cache
def _result_type(work: Callable[..., Any]) -> TypeAdapter[Any]:
    returns = _signature(work).return_annotation
    return TypeAdapter(get_args(returns)[-1] if SPECS[work].procedure else returns)
