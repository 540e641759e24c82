"""A run that is waiting: its timeout is paused, and its place under `max_workers` is free."""

from sqlalchemy import select

from bus.base.states import Topic
from bus.core import current
from bus.queue import deadlocks
from bus.store.models import OUTBOX, RUN, WAIT
from bus.store.sql import Row, arg
from bus.store.transaction import Tx

RENEW_EVERY = 5.0
LEASE = 3 * RENEW_EVERY  # so that a wait ends with its waiter, even a killed one

OF_RUN = select(WAIT).where(WAIT.c.run_id == arg("run_id"))
# One that runs for longer than any lease was renewed by a wrong clock.
_LAPSED = select(WAIT).where(~WAIT.c.expires_at.between(arg("now"), arg("latest")))


def begin(tx: Tx, *, message_id: int | None = None, decision_id: int | None = None) -> int | None:
    """Start or renew the caller's wait. None if it is in no run, and so holds nothing."""
    run = current.own_run(tx)
    if not run or run.outcome:
        return None
    target, expires_at = (message_id, decision_id), tx.now + LEASE
    for wait in tx.all(OF_RUN, run_id=run.id):
        if (wait.message_id, wait.decision_id) == target:
            tx.update(WAIT, id := wait.id, expires_at=expires_at)
            break
    else:
        id = tx.insert(
            WAIT,
            run_id=run.id,
            message_id=message_id,
            decision_id=decision_id,
            expires_at=expires_at,
        )
    if message_id:
        deadlocks.check_wait(tx, tx.get(OUTBOX, message_id))
    if not run.waiting_since:
        tx.update(RUN, run.id, waiting_since=tx.now)
        tx.wake.add(Topic.WORK)
    if run.lease_until:
        lease = max(tx.settings.bot(run.bot).lease, LEASE)
        tx.update(RUN, run.id, lease_until=max(run.lease_until, tx.now + lease))
    return int(id)


def end(tx: Tx, id: int) -> None:
    if wait := tx.get(WAIT, id):
        _end(tx, wait)


def end_all_for(tx: Tx, *, message_id: int | None = None, decision_id: int | None = None) -> None:
    """`send` may have begun a wait that the answer outran."""
    run = current.own_run(tx)
    for wait in tx.all(OF_RUN, run_id=run.id) if run else ():
        if (wait.message_id, wait.decision_id) == (message_id, decision_id):
            _end(tx, wait)


def expire(tx: Tx) -> None:
    for wait in tx.all(_LAPSED, now=tx.now, latest=tx.now + 2 * LEASE):
        _end(tx, wait)


def _end(tx: Tx, wait: Row) -> None:
    tx.delete(WAIT, wait.id)
    run = tx.get(RUN, wait.run_id)
    if run.waiting_since and not tx.one(OF_RUN, run_id=run.id):
        waited = max(min(tx.now, wait.expires_at) - run.waiting_since, 0)
        tx.update(RUN, run.id, waiting_since=None, waited=run.waited + waited)
        tx.wake.add(Topic.WORK)
