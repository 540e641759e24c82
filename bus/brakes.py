"""Stopping bots that would write to each other for ever."""

from itertools import pairwise

from sqlalchemy import func, select

from bus import lookup
from bus.errors import Brake, Stale
from bus.models import OUTBOX
from bus.states import Outcome
from bus.store.sql import Row, arg, limited
from bus.store.transaction import Tx
from bus.times import span

_CAUSED = select(func.count()).where(OUTBOX.c.conversation_id == arg("conversation_id"))
_LATEST = limited(
    select(*OUTBOX.c["id", "from_bot", "to_bot", "cause_id", "created_at"])
    .where(OUTBOX.c.from_bot == arg("sender"))
    .order_by(OUTBOX.c.id.desc())
)


def admit(tx: Tx, to: str) -> dict[str, int]:
    """Let the caller send one more message, or raise. Gives the columns that record its cause."""
    run = lookup.own_run(tx)
    if not run:
        check_exchange(tx, to)
        return {}
    if Outcome.CANCELLED in (run.stop, run.outcome):
        raise Stale(f"Message {run.message_id} was cancelled, so its worker may send no more.")
    cause = tx.get(OUTBOX, run.message_id)
    check_conversation(tx, cause)
    first = cause.conversation_id or cause.id
    return {"cause_id": cause.id, "conversation_id": first, "hops": cause.hops + 1}


def check_conversation(tx: Tx, cause: Row) -> None:
    limits, first = tx.settings.limits, cause.conversation_id or cause.id
    if cause.hops >= limits.max_hops:
        found = f"is already {cause.hops} hops deep (limits.max_hops)"
    elif (caused := tx.value(_CAUSED, conversation_id=first)) >= limits.max_conversation_messages:
        found = f"has already caused {caused} messages (limits.max_conversation_messages)"
    else:
        return
    raise Brake(
        f"{tx.actor.name} may send no more: the conversation that message {first} began {found}.",
        key=f"conversation {first}",
        task_id=cause.task_id,
    )


def check_exchange(tx: Tx, to: str) -> None:
    """With no known cause, all that shows a loop is two bots taking turns."""
    sender, limits = tx.actor.name, tx.settings.limits
    if not tx.actor.is_agent or sender == to or ("exchange", to) in tx.cache:
        return
    tx.cache["exchange", to] = True  # a batch is one turn
    since = tx.now - limits.exchange_window
    theirs = _recent(tx, to, sender, since)
    if len(theirs) * 2 < limits.max_exchanges:
        return
    both = sorted(theirs + _recent(tx, sender, to, since))
    turns = sum(one.from_bot != next_one.from_bot for one, next_one in pairwise(both))
    if turns >= limits.max_exchanges:
        pair = " and ".join(sorted((sender, to)))
        raise Brake(
            f"{pair} have written back and forth {turns} times in {span(limits.exchange_window)} "
            f"(limits.max_exchanges), which looks like a loop. Try again later.",
            key=f"exchange {pair} {both[-1].id}",
        )


def _recent(tx: Tx, sender: str, to: str, since: float) -> list[Row]:
    rows = tx.all(_LATEST, sender=sender, limit=tx.settings.limits.max_exchanges * 4)
    return [
        row for row in rows if row.to_bot == to and row.created_at >= since and not row.cause_id
    ]
