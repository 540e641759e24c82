"""Waiting for an answer."""

from collections.abc import Callable
from contextlib import suppress
from typing import Protocol, TypeVar

from bus.base.operation import Steps, procedure, reading
from bus.base.states import Status, Topic, answer_topic
from bus.base.times import countdown
from bus.core import current, lookup
from bus.core.caller import Caller
from bus.core.decisions import Decision
from bus.core.lookup import Ref
from bus.errors import Forbidden, StoreError
from bus.queue import outbox, waits
from bus.queue.outbox import Message
from bus.store.models import OUTBOX
from bus.store.transaction import Tx


class Awaitable(Protocol):
    @property
    def id(self) -> int: ...
    @property
    def status(self) -> Status: ...


T = TypeVar("T", bound=Awaitable)


def _topic(id: Ref, timeout: float | None = None) -> str:
    return answer_topic(lookup.number(id)) if lookup.names_message(id) else Topic.ANSWER


@procedure(_topic)
def wait(caller: Caller, id: Ref, timeout: float | None = None) -> Steps[Message]:
    """The message once it has ended, or still pending when `timeout` runs out."""
    return until_ended(
        caller,
        timeout,
        look=lambda known: caller(_look, known or id),
        begin=lambda tx, known: waits.begin(tx, message_id=known),
        acknowledge=_acknowledge,
    )


def until_ended(
    caller: Caller,
    timeout: float | None,
    *,
    look: Callable[[int | None], T],
    begin: Callable[[Tx, int], int | None],
    acknowledge: Callable[[Tx, int], None],
) -> Steps[T]:
    """Look until the thing has ended, keeping the caller's wait on record meanwhile."""
    left, renew_in = countdown(timeout), countdown(0)
    found, wait_id, agent = look(None), None, not caller.actor.person
    # Asked without a turn to write, which the dispatcher wants at this very moment.
    in_a_run = agent and found.status is Status.PENDING and caller(_in_a_run)
    try:
        while found.status is Status.PENDING and left() > 0:
            # A database that is away for a moment does not end the wait.
            with suppress(StoreError):
                if in_a_run and renew_in() <= 0:
                    wait_id = caller(begin, found.id)
                    renew_in = countdown(waits.RENEW_EVERY if wait_id else None)
            yield left()
            with suppress(StoreError):
                found = look(found.id)
    finally:
        if wait_id:
            with suppress(StoreError, Forbidden):  # it then lapses by itself
                caller(waits.end, wait_id)
    if (agent or isinstance(found, Decision)) and found.status is not Status.PENDING:
        with suppress(StoreError):
            caller(acknowledge, found.id)
    return found


@reading
def _in_a_run(tx: Tx) -> bool:
    return bool(current.own_run(tx))


@reading
def _look(tx: Tx, id: Ref) -> Message:
    return outbox.view(lookup.message(tx, id))


def _acknowledge(tx: Tx, id: int) -> None:
    """The sender has its answer, so a context block need not repeat it."""
    waits.end_all_for(tx, message_id=id)
    message = tx.get(OUTBOX, id)
    if message and message.from_bot == tx.actor.name and not message.seen:
        tx.update(OUTBOX, id, seen=True)
