"""Stop loops and floods, and let wide work through.

A message is part of a loop when its sender has already written to its addressee earlier in the
chain of causes. Only such messages are counted. Once a loop has reached its limit, nothing more
in it may go back to a bot that it has passed through.
"""

import json
from collections import Counter
from typing import Any

from bus.base.actor import OPERATOR
from bus.base.states import Outcome
from bus.base.times import span
from bus.core import current
from bus.errors import Brake, Stale
from bus.queue import causes
from bus.queue.causes import Trail
from bus.store import kv
from bus.store.sql import Row
from bus.store.transaction import Tx

TOPIC = "brakes"
# A run may write this often to the bots above it, with questions or reports. Any more count as
# part of a loop, which stops a wide one before its second lap.
FREE_RETURNS = 3


def admit(tx: Tx, to: str) -> dict[str, Any]:
    """Count one more message from the caller, or raise. Returns the columns that record its cause."""
    if run := current.own_run(tx):
        if Outcome.CANCELLED in (run.stop, run.outcome):
            raise Stale(f"Message {run.message_id} was cancelled, so its worker may send no more.")
        return _admit_from_run(tx, run, to)
    if not tx.actor.is_agent:
        return {}
    if "trail" not in tx.cache:
        tx.cache["trail"] = causes.presume(tx)
    if not (trail := tx.cache["trail"]):
        return {}
    if trail.repeats(tx.actor.name, to):
        _count_turn(tx, trail, to)
    else:
        _refuse_return_to_stopped_loop(tx, trail, to)
    return {"trail": json.dumps(trail)}


def _admit_from_run(tx: Tx, run: Row, to: str) -> dict[str, int]:
    if "chain" not in tx.cache:
        chain = causes.known_chain(tx, causes.header(tx, run.message_id))
        tx.cache["chain"] = chain, causes.through(tx, chain)
    chain, trail = tx.cache["chain"]
    cause, limits = chain[0], tx.settings.limits
    first = cause.conversation_id or cause.id
    _refuse_return_to_stopped_loop(tx, trail, to)

    # Counted by message and not by attempt, so that a retry does not repeat a flood.
    own_key, shared_key = f"message {cause.id}", f"conversation {first}"
    own, shared = _counts(tx, own_key), _counts(tx, shared_key)
    returns = to != OPERATOR and any(to in (row.from_bot, row.to_bot) for row in chain)
    repeats = any((row.from_bot, row.to_bot) == (cause.to_bot, to) for row in chain)
    own.update(sent=1, returns=int(returns))
    longest_loop = limits.in_force("max_loop_messages")
    free = own["returns"] <= FREE_RETURNS and shared["looped"] < longest_loop
    shared.update(sent=1, looped=int(repeats or (returns and not free)))

    began = f"the conversation that message {first} began"
    if cause.hops >= limits.max_hops:
        why = f"{began} is already {cause.hops} hops deep (limits.max_hops)"
    elif shared["sent"] > (most := limits.max_conversation_messages):
        why = f"{began} has already caused {most:,} messages (limits.max_conversation_messages)"
    elif own["sent"] > (most := limits.in_force("max_run_messages")):
        why = f"it has already sent {most:,} for message {cause.id} (limits.max_run_messages)"
    elif shared["looped"] > longest_loop:
        why = f"{began} has looped for {longest_loop:,} messages (limits.max_loop_messages)"
    else:
        kv.remember(tx, TOPIC, own_key, own)
        kv.remember(tx, TOPIC, shared_key, shared)
        return {"cause_id": cause.id, "conversation_id": first, "hops": cause.hops + 1}
    raise Brake(f"{tx.actor.name} may send no more: {why}.", key=shared_key, task_id=cause.task_id)


def _count_turn(tx: Tx, trail: Trail, to: str) -> None:
    """Count a message that repeats a route. A turn is all that a bot sends for one cause."""
    counts, last_cause = _trail_counts(tx, trail), f"cause of {tx.actor.name}"
    new_turn, counts[last_cause] = counts[last_cause] != trail.cause, trail.cause
    if trail.depth > counts["depth"]:
        counts["depth"], counts["deepest"] = trail.depth, trail.cause
    # The turn that leads the way counts once, however much it sends: bulk is no loop. Any other
    # turn shows that the loop has widened.
    if trail.doubtful or new_turn or trail.cause != counts["deepest"]:
        _refuse_at_limit(tx, trail, to, counts)
        counts.update({"doubtful": 1} if trail.doubtful else {"turns": int(new_turn), "looped": 1})
        kv.remember(tx, TOPIC, _key(trail), counts)


def _refuse_return_to_stopped_loop(tx: Tx, trail: Trail, to: str) -> None:
    if to != OPERATOR and trail.passes(to) and (counts := _trail_counts(tx, trail))["looped"]:
        _refuse_at_limit(tx, trail, to, counts)


def _refuse_at_limit(tx: Tx, trail: Trail, to: str, counts: Counter[str]) -> None:
    limits = tx.settings.limits
    if counts["turns"] >= limits.max_exchanges:
        how = f"{counts['turns']} times in {span(limits.exchange_window)} (limits.max_exchanges)"
    elif counts["looped"] >= limits.in_force("max_loop_messages"):
        how = f"{counts['looped']:,} times (limits.max_loop_messages)"
    elif counts["doubtful"] >= limits.max_conversation_messages:
        how = f"for {counts['doubtful']:,} messages (limits.max_conversation_messages)"
    else:
        return
    raise Brake(
        f"{tx.actor.name} may not write to {to}: what message {trail.first} began has gone back "
        f"and forth {how}, which looks like a loop. Try again later.",
        key=_key(trail),
    )


def _trail_counts(tx: Tx, trail: Trail) -> Counter[str]:
    counts = _counts(tx, _key(trail))
    if not 0 <= tx.now - counts["since"] <= tx.settings.limits.exchange_window:
        counts["since"], counts["turns"] = int(tx.now), 1  # closing the circle was a turn too
    return counts


def _key(trail: Trail) -> str:
    return f"trail {trail.first}"


def _counts(tx: Tx, key: str) -> Counter[str]:
    return Counter(kv.recall(tx, TOPIC, key, {}))
