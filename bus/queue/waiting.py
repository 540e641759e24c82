"""Wait for a message's answer or a person's decision.

A run that waits is recorded in the `wait` table. Meanwhile its timeout is paused, and its slot
under `max_workers` is free.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Protocol, TypeVar

from bus.base.operation import Steps, procedure, reading
from bus.base.states import Status, Topic, answer_topic
from bus.base.times import countdown
from bus.core import current, lookup
from bus.core.caller import Caller
from bus.core.lookup import Ref
from bus.errors import Forbidden, StoreError
from bus.queue import deadlocks, delegation, outbox
from bus.queue.outbox import Message
from bus.store.models import OUTBOX, RUN, WAIT, RunRow, WaitRow
from bus.store.sql import arg
from bus.store.transaction import Tx

RENEW_EVERY = 5.0
LEASE = 3 * RENEW_EVERY  # so that a wait ends with its waiter, even a killed one

OF_RUN = WAIT.select().where(WAIT.c.run_id == arg("run_id"))
_ONE_OF_RUN = OF_RUN.limit(1)
# Also those that expire later than any lease could, which a wrong clock renewed.
_LAPSED = WAIT.select().where(~WAIT.c.expires_at.between(arg("now"), arg("latest")))


class Awaitable(Protocol):
    @property
    def id(self) -> int: ...
    @property
    def status(self) -> Status: ...


T = TypeVar("T", bound=Awaitable)


def _topic(id: Ref, timeout: float | None = None) -> str:
    return answer_topic(lookup.number(id)) if lookup.is_message_id(id) else Topic.ANSWER


@procedure(_topic, team=True)
def wait(caller: Caller, id: Ref, timeout: float | None = None) -> Steps[Message]:
    """Wait for a message to end, and return it. It is still pending if `timeout` runs out."""
    return until_ended(
        caller,
        timeout,
        look=lambda known: caller(_read_message, known or id),
        record=lambda tx, known: begin(tx, message_id=known),
        acknowledge=None if caller.actor.person else lambda tx, known: mark_seen(tx, [known]),
    )


def until_ended(
    caller: Caller,
    timeout: float | None,
    *,
    look: Callable[[int | None], T],
    record: Callable[[Tx, int], list[int]],
    acknowledge: Callable[[Tx, int], None] | None,
) -> Steps[T]:
    """Call `look` until its result is no longer pending, then `acknowledge` it.

    If the caller is in a run, `record` begins its wait and keeps renewing it.
    """
    left, renew_in = countdown(timeout), countdown(0)
    found, waits = look(None), set[int]()
    # Checked in a read transaction, as the dispatcher needs the write lock just now.
    in_a_run = not caller.actor.person and found.status is Status.PENDING and caller(_in_a_run)
    try:
        while found.status is Status.PENDING and left() > 0:
            # A brief database outage does not end the wait.
            with suppress(StoreError):
                if in_a_run and renew_in() <= 0:
                    waits.update(renewed := caller(record, found.id))
                    renew_in = countdown(RENEW_EVERY if renewed else None)
            yield left()
            with suppress(StoreError):
                found = look(found.id)
    finally:
        if waits:
            with suppress(StoreError, Forbidden):  # they then expire by themselves
                caller(_end_waits, waits)
    if acknowledge and not caller.actor.read_only and found.status is not Status.PENDING:
        with suppress(StoreError):
            caller(acknowledge, found.id)
    return found


def begin(tx: Tx, *, message_id: int | None = None, decision_id: int | None = None) -> list[int]:
    """Start or renew the caller's wait. Return its id in a list, which is empty outside a run."""
    return begin_many(tx, [message_id], decision_id=decision_id)


def begin_many(
    tx: Tx, messages: Sequence[int | None], *, any: bool = False, decision_id: int | None = None
) -> list[int]:
    """Like `begin`, for each message. With `any`, one answer is enough."""
    run = current.own_run(tx)
    if not run or run.outcome or not messages:
        return []
    begun = {wait.message_id: wait.id for wait in _waits_for(tx, run, set(messages), decision_id)}
    terms = {"expires_at": tx.now + LEASE, "either": any}
    for id in messages:
        if id in begun:
            tx.update(WAIT, begun[id], **terms)
        else:
            begun[id] = tx.insert(
                WAIT, run_id=run.id, message_id=id, decision_id=decision_id, **terms
            )
    if awaited := [id for id in messages if id]:
        deadlocks.refuse_wait(tx, run, awaited, any=any)
    _pause(tx, run)
    if run.lease_until:
        lease = max(tx.settings.bot(run.bot).lease, LEASE)
        tx.update(RUN, run.id, lease_until=max(run.lease_until, tx.now + lease))
    return [*begun.values()]


def hold(tx: Tx, run: RunRow, decision_id: int) -> None:
    """Start a wait that needs no renewing, as no daemon may be there, and lasts until `release`."""
    if not _holds(tx, run, decision_id):
        tx.append(WAIT, run_id=run.id, decision_id=decision_id)
        _pause(tx, run)


def release(tx: Tx, run: RunRow, decision_id: int) -> None:
    for wait in _holds(tx, run, decision_id):
        _end_wait(tx, wait.id)


def _holds(tx: Tx, run: RunRow, decision_id: int) -> list[WaitRow]:
    waits = tx.all(OF_RUN, run_id=run.id)
    return [wait for wait in waits if wait.decision_id == decision_id and not wait.expires_at]


def _pause(tx: Tx, run: RunRow) -> None:
    if not run.waiting_since:
        tx.update(RUN, run.id, waiting_since=tx.now)
        tx.wake.add(Topic.WORK)


def end_all_for(tx: Tx, *, message_id: int | None = None, decision_id: int | None = None) -> None:
    """End the caller's waits for a message or a decision, such as one that `send` began."""
    if run := current.own_run(tx):
        _end_waits(tx, [wait.id for wait in _waits_for(tx, run, {message_id}, decision_id)])


def _waits_for(
    tx: Tx, run: RunRow, messages: Collection[int | None], decision: int | None
) -> list[WaitRow]:
    waits = [wait for wait in tx.all(OF_RUN, run_id=run.id) if wait.expires_at]
    return [wait for wait in waits if wait.message_id in messages and wait.decision_id == decision]


def expire(tx: Tx) -> None:
    for wait in tx.all(_LAPSED, now=tx.now, latest=tx.now + 2 * LEASE):
        _end_wait(tx, wait.id)


def _end_waits(tx: Tx, ids: Collection[int]) -> None:
    for id in ids:
        _end_wait(tx, id)


def _end_wait(tx: Tx, id: int) -> None:
    if not (wait := tx.get(WAIT, id)):
        return
    tx.delete(WAIT, wait.id)
    run = tx.require(RUN, wait.run_id)
    if run.waiting_since and not tx.one(_ONE_OF_RUN, run_id=run.id):
        waited = max(min(tx.now, wait.expires_at or tx.now) - run.waiting_since, 0)
        tx.update(RUN, run.id, waiting_since=None, waited=run.waited + waited)
        tx.wake.add(Topic.WORK)


@reading
def _in_a_run(tx: Tx) -> bool:
    return bool(current.own_run(tx))


@reading
def _read_message(tx: Tx, id: Ref) -> Message:
    return outbox.view(lookup.message(tx, id))


def mark_seen(tx: Tx, ids: Sequence[int]) -> None:
    """Record that the sender has these answers, so that a context block need not repeat them."""
    if run := current.own_run(tx):
        _end_waits(tx, [wait.id for wait in _waits_for(tx, run, set(ids), None)])
    for id in ids:
        if (message := tx.get(OUTBOX, id)) and message.from_bot == tx.actor.name:
            delegation.waive(tx, message)
            if not message.seen:
                tx.update(OUTBOX, id, seen=True)
