"""`Caller` runs operations as an actor, checking permission. `Alarm` sleeps until a commit."""

import select
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing
from functools import partial
from threading import Event
from typing import Any, Concatenate, ParamSpec, TypeVar

from bus.base import wait_limit
from bus.base.actor import SYSTEM, Actor
from bus.base.operation import SPECS, Spec, Steps, Who
from bus.base.states import EventKind
from bus.base.times import countdown
from bus.core import access, events, lookup
from bus.errors import Brake, Forbidden
from bus.store.backend import Listener
from bus.store.engine import Store
from bus.store.transaction import Tx

P = ParamSpec("P")
T = TypeVar("T")
LONGEST_SLEEP = 2.0  # seconds, in case a notification was lost
EVENT_POLL = 0.1
_UNDECLARED = Spec(who=Who.PERSON)


class Caller:
    """`caller(function, ...)` runs a function that takes a `Tx`; `block` runs a procedure."""

    def __init__(
        self,
        store: Store,
        actor: Actor = SYSTEM,
        *,
        admitted: bool = False,
        checkpoint: Callable[[], None] | None = None,
    ) -> None:
        """`admitted` skips the permission check, for the steps of a checked procedure.

        `block` calls `checkpoint` each time it wakes, which may raise to end the procedure.
        """
        self.store = store
        self.actor = actor
        self._admitted = admitted
        self._checkpoint = checkpoint

    def __call__(self, work: Callable[Concatenate[Tx, P], T], /, *a: P.args, **k: P.kwargs) -> T:
        spec = SPECS.get(work, _UNDECLARED)

        def run(tx: Tx) -> T:
            if tx.actor.guessed:
                tx.actor = lookup.named_actor(tx)
            access.check_credentials(tx, writes=spec.writes)
            return work(tx, *a, **k)

        try:
            if not self._admitted:
                access.admit(self.actor, work, spec)
            return self.store.transact(self.actor, run, writes=spec.writes)
        # The transaction was rolled back, so the alert or event is recorded in a new one.
        except Brake as brake:
            self._unchecked(events.alert, brake.key, str(brake), brake.task_id)
            raise
        except Forbidden as refusal:
            if spec.writes and not (self.actor.confined or self.actor.teammate):
                self._unchecked(events.emit, EventKind.REFUSED, detail=str(refusal))
            raise

    def soon(
        self, work: Callable[Concatenate[Tx, P], T], /, *a: P.args, **k: P.kwargs
    ) -> Awaitable[T]:
        """Run the function in a worker thread, for async code."""
        from anyio import to_thread

        return to_thread.run_sync(partial(self.__call__, work, *a, **k))

    def block(
        self, work: Callable[Concatenate["Caller", P], Steps[T]], /, *a: P.args, **k: P.kwargs
    ) -> T:
        access.admit(self.actor, work, SPECS[work])
        with closing(work(self._unchecked, *a, **k)) as steps, self._alarm(work, *a, **k) as alarm:
            while not isinstance(step := _advance(steps), StopIteration):
                alarm.sleep(step)
                if self._checkpoint:
                    self._checkpoint()
        return step.value  # type: ignore[no-any-return]

    async def ablock(
        self, work: Callable[Concatenate["Caller", P], Steps[T]], /, *a: P.args, **k: P.kwargs
    ) -> T:
        """Like `block`, for async code. It holds no thread while it sleeps."""
        from anyio import CancelScope, to_thread

        access.admit(self.actor, work, SPECS[work])
        steps = work(self._unchecked, *a, **k)
        advance = partial(to_thread.run_sync, _advance, steps)
        try:
            with self._alarm(work, *a, **k) as alarm:
                while not isinstance(step := await advance(), StopIteration):
                    await alarm.asleep(step)
        except BaseException:
            with CancelScope(shield=True):
                await to_thread.run_sync(steps.close)
            raise
        return step.value  # type: ignore[no-any-return]

    def _alarm(self, work: Callable[..., Any], /, *a: Any, **k: Any) -> "Alarm":
        topic = SPECS[work].topic
        return Alarm(self.store, topic(*a, **k) if callable(topic) else topic)

    @property
    def _unchecked(self) -> "Caller":
        return Caller(self.store, self.actor, admitted=True)


class Alarm(ExitStack):
    """Sleeps until a commit on its topic. It may wake early, so check the database each time."""

    def __init__(self, store: Store, topic: str | None) -> None:
        super().__init__()
        self._store = store
        self._topic = topic
        self._listener: Listener | None = None

    def sleep(self, longest: float = LONGEST_SLEEP, unless: Event | None = None) -> None:
        if not self._topic:
            time.sleep(longest)
        elif listener := self._listen(self._topic):
            poller = select.poll()
            poller.register(listener, select.POLLIN)
            left = countdown(min(longest, LONGEST_SLEEP))
            # A threading event has no descriptor to wait on, so poll it.
            while left() > 0 and not (unless and unless.is_set()):
                if poller.poll(max(0, min(left(), EVENT_POLL if unless else LONGEST_SLEEP)) * 1000):
                    break
            listener.drain()

    async def asleep(self, longest: float = LONGEST_SLEEP) -> None:
        import anyio

        if not self._topic:
            await anyio.sleep(longest)
        elif listener := self._listen(self._topic):
            with anyio.move_on_after(min(longest, LONGEST_SLEEP)):
                await anyio.wait_readable(listener)
            listener.drain()

    def _listen(self, topic: str) -> Listener | None:
        """Return the listener, or None at first: a commit may already have been missed."""
        listener = self._listener
        if not listener:
            self.enter_context(wait_limit.slot())
            self._listener = self.enter_context(closing(self._store.backend.listen(topic)))
        return listener


def _advance(steps: Steps[Any]) -> float | StopIteration:
    try:
        return next(steps)
    except StopIteration as end:
        return end
