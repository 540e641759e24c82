"""What a message carries from one bus to another, so that the brakes hold across both."""

import hmac
import re
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import pairwise
from typing import Annotated

from pydantic import Field
from sqlalchemy import select

from bus.queue import causes
from bus.store import kv
from bus.store.models import OUTBOX, RUN, WAIT, MessageRow, RunRow
from bus.store.sql import arg
from bus.store.transaction import Tx

MOST_WAITERS = 64

Mark = Annotated[str, Field(max_length=64)]


@dataclass(slots=True)
class Route:
    hops: Annotated[int, Field(ge=1, lt=2**31)]
    conversation: Mark = ""  # the same on every bus that it reaches
    # The runs, on any bus, that cannot end before the message does. Only its own bus can read one.
    waiters: Annotated[list[Mark], Field(max_length=MOST_WAITERS)] = field(default_factory=list)


ARRIVED = kv.Bucket("routes", Route)  # by the id of a message that came from another bus
# By the id of a message that went to another bus: those that came back, and that it waits for.
RETURNED = kv.Bucket("returned", list[int])

_OWED_TO = select(OUTBOX.c.owed_to).where(OUTBOX.c.id == arg("id"))
_A_WAIT = select(WAIT.c.id).where(WAIT.c.message_id == arg("id"), ~WAIT.c.either).limit(1)


def onward(tx: Tx, run: RunRow) -> Route:
    """Return the route of the message that a run passes to another bus."""
    chain = causes.chain_from(tx, run.message_id)
    first = chain[-1]
    own = sha256(f"{first.id} {first.created_at}".encode()).hexdigest()[:32]
    earlier = arrival(tx, first) or Route(1)
    inherits = earlier.waiters and all(_is_awaited(tx, row) for row, _ in pairwise(chain))
    waiters = [*(earlier.waiters if inherits else ()), _mark(run)]
    return Route(chain[0].hops + 1, earlier.conversation or own, waiters[-MOST_WAITERS:])


def arrival(tx: Tx, first: MessageRow) -> Route | None:
    """Return the route of a conversation's first message, if it came from another bus."""
    return ARRIVED.get(tx, first.id) if first.hops else None


def waiting_runs(tx: Tx, route: Route) -> list[RunRow]:
    """Return this bus's live runs among a route's waiters."""
    ids = (re.match("[0-9]{1,18}(?=-)", mark) for mark in route.waiters)
    runs = (tx.get(RUN, int(id[0])) for id in ids if id)
    return [run for run in runs if run and not run.outcome and _mark(run) in route.waiters]


def _mark(run: RunRow) -> str:
    return f"{run.id}-{hmac.digest(run.secret.encode(), b'route', 'sha256').hex()[:32]}"


def _is_awaited(tx: Tx, message: MessageRow) -> bool:
    return bool(tx.value(_OWED_TO, id=message.id) or tx.value(_A_WAIT, id=message.id))
