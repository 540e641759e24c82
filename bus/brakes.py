"""Stop loops and floods, and let wide work through.

A message is part of a loop when its sender has already written to its addressee earlier in the
chain of causes. Only such messages count against `limits.max_loop_messages`.
"""

import json
from collections import Counter
from typing import Any

from bus import lookup, memos, trails
from bus.errors import Brake, Stale
from bus.states import Outcome
from bus.store.sql import Row
from bus.store.transaction import Tx
from bus.times import span
from bus.trails import Trail

TOPIC = "brakes"
# A run may write this often to the bots above it, with questions or reports. Any more count as
# part of a loop, which stops a wide one before its second lap.
FREE_RETURNS = 3


def admit(tx: Tx, to: str) -> dict[str, Any]:
    """Count one more message from the caller, or raise. Returns the columns that record its cause."""
    if run := lookup.own_run(tx):
        if Outcome.CANCELLED in (run.stop, run.outcome):
            raise Stale(f"Message {run.message_id} was cancelled, so its worker may send no more.")
        return _admit_from_run(tx, run, to)
    if not tx.actor.is_agent:
        return {}
    new_turn = False
    if "trail" not in tx.cache:  # a batch is one turn
        tx.cache["trail"], new_turn = trails.presume(tx)
    if not (trail := tx.cache["trail"]):
        return {}
    if trails.route(tx.actor.name, to) in trail.routes:
        _count_presumed_loop(tx, trail, to, new_turn=new_turn)
    return {"trail": json.dumps(trail)}


def _admit_from_run(tx: Tx, run: Row, to: str) -> dict[str, int]:
    if "chain" not in tx.cache:
        tx.cache["chain"] = trails.known_chain(tx, trails.header(tx, run.message_id))
    chain = tx.cache["chain"]
    cause, limits = chain[0], tx.settings.limits
    first = cause.conversation_id or cause.id
    # Counted by message and not by attempt, so that a retry does not repeat a flood.
    own_key, shared_key = f"message {cause.id}", f"conversation {first}"
    own, shared = _counts(tx, own_key), _counts(tx, shared_key)

    returns = any(to in (row.from_bot, row.to_bot) for row in chain)
    repeats = any((row.from_bot, row.to_bot) == (cause.to_bot, to) for row in chain)
    own.update(sent=1, returns=int(returns))
    shared.update(sent=1, looped=int(repeats or (returns and own["returns"] > FREE_RETURNS)))

    conversation = f"the conversation that message {first} began"
    if cause.hops >= limits.max_hops:
        why = f"{conversation} is already {cause.hops} hops deep (limits.max_hops)"
    elif shared["sent"] > (most := limits.max_conversation_messages):
        why = f"{conversation} has already caused {most:,} messages"
        why += " (limits.max_conversation_messages)"
    elif own["sent"] > (most := limits.in_force("max_run_messages")):
        why = f"it has already sent {most:,} for message {cause.id} (limits.max_run_messages)"
    elif shared["looped"] > (most := limits.in_force("max_loop_messages")):
        why = f"{conversation} has gone round in a loop for {most:,} messages"
        why += " (limits.max_loop_messages)"
    else:
        memos.remember(tx, TOPIC, own_key, own)
        memos.remember(tx, TOPIC, shared_key, shared)
        return {"cause_id": cause.id, "conversation_id": first, "hops": cause.hops + 1}
    raise Brake(f"{tx.actor.name} may send no more: {why}.", key=shared_key, task_id=cause.task_id)


def _count_presumed_loop(tx: Tx, trail: Trail, to: str, *, new_turn: bool) -> None:
    limits, key = tx.settings.limits, f"trail {trail.first}"
    counts = _counts(tx, key)
    if not 0 <= tx.now - counts["since"] <= limits.exchange_window:
        # The message that closed the circle was a turn too.
        counts["since"], counts["turns"] = int(tx.now), 1
    if trail.depth > counts["depth"]:
        counts["depth"], counts["deepest"] = trail.depth, trail.cause
    # The turn that leads the way counts once, however much it sends: bulk is no loop. Every
    # other turn means that the loop has widened.
    counts.update(turns=int(new_turn), looped=int(new_turn or trail.cause != counts["deepest"]))

    if counts["turns"] > limits.max_exchanges:
        how = f"{limits.max_exchanges} times in {span(limits.exchange_window)}"
        how += " (limits.max_exchanges)"
    elif counts["looped"] > (most := limits.in_force("max_loop_messages")):
        how = f"{most:,} times (limits.max_loop_messages)"
    else:
        memos.remember(tx, TOPIC, key, counts)
        return
    raise Brake(
        f"{tx.actor.name} may not write to {to} again: what message {trail.first} began has gone "
        f"back and forth {how}, which looks like a loop. Try again later.",
        key=key,
    )


def _counts(tx: Tx, key: str) -> Counter[str]:
    return Counter(memos.recall(tx, TOPIC, key, {}))
