"""Limits that stop loops and floods of messages, while allowing a wide fan-out of work.

A message is part of a loop when its sender has already written to its addressee earlier in the
chain of causes. Once a loop has reached its limit, no more of its messages may go back to a bot
that it has passed through.
"""

from dataclasses import dataclass, field
from typing import Any

from bus.base.actor import OPERATOR
from bus.base.states import Outcome
from bus.base.times import format_duration
from bus.core import current
from bus.errors import Brake, Stale
from bus.queue import causes, deadlocks, routes
from bus.queue.causes import Trail
from bus.queue.routes import Route
from bus.settings import Settings
from bus.store import kv
from bus.store.models import OUTBOX, RunRow
from bus.store.transaction import Tx

# How many questions or reports a run may send to bots earlier in its chain. Any more count as
# part of a loop, which stops a wide loop before its second lap.
FREE_RETURNS = 3


@dataclass(slots=True)
class Counts:
    """The messages that runs have sent, for one message or in one conversation."""

    sent: int = 0
    returns: int = 0  # to a bot earlier in the chain
    looped: int = 0
    runs: int = 0  # that have sent any
    last_run: int = 0


@dataclass(slots=True)
class Loop:
    """Counts of the messages in one trail that repeated a route (a sender and an addressee)."""

    since: int = 0  # when the window for `turns` began
    turns: int = 0
    looped: int = 0
    doubtful: int = 0  # see `Trail.doubtful`
    depth: int = 0  # the greatest so far
    deepest: int = 0  # the cause that reached it
    last_causes: dict[str, int] = field(default_factory=dict)  # by sender


def _lifetime(settings: Settings) -> float:
    return max(settings.maintenance.keep_finished, 86400)


_COUNTS = kv.Bucket("brakes", Counts, _lifetime)
_LOOPS = kv.Bucket("loops", Loop, _lifetime)


def admit(tx: Tx, to: str) -> dict[str, Any]:
    """Count a new message from the caller, or raise Brake. Return the columns for its cause."""
    if run := current.own_run(tx):
        if Outcome.CANCELLED in (run.stop, run.outcome):
            raise Stale(f"Message {run.message_id} was cancelled, so its worker may send no more.")
        return _admit_from_run(tx, run, to)
    if not tx.actor.is_agent:
        return {}
    if "trail" not in tx.cache:
        tx.cache["trail"] = causes.presumed_trail(tx)
    if not (trail := tx.cache["trail"]):
        return {}
    if trail.repeats(tx.actor.name, to):
        _count_turn(tx, trail, to)
    else:
        _refuse_return_to_stopped_loop(tx, trail, to)
    return {"trail": kv.to_json(trail)}


def admit_route(tx: Tx, message_id: int, route: Route) -> None:
    """Give a new message the route by which it came from another bus, or raise Brake."""
    message = tx.require(OUTBOX, message_id)
    if routes.arrival(tx, message):
        return  # it was sent again
    if route.hops > tx.settings.limits.max_hops:
        raise Brake(
            f"{message.from_bot} may not write to {message.to_bot}: its conversation is already "
            f"{route.hops - 1:,} hops deep, on this bus and others (limits.max_hops).",
            key=f"conversation {route.conversation or message.from_bot}",
        )
    tx.update(OUTBOX, message.id, hops=max(route.hops, message.hops))
    routes.ARRIVED.put(tx, message.id, route, message.task_id)
    for run in routes.waiting_runs(tx, route):
        returned = [*routes.RETURNED.get(tx, run.message_id, []), message.id]
        routes.RETURNED.put(tx, run.message_id, returned[-routes.MOST_WAITERS :], run.task_id)
        deadlocks.refuse_wait(tx, run, [message.id], any=False)


def _admit_from_run(tx: Tx, run: RunRow, to: str) -> dict[str, int]:
    chain, trail = causes.of_run(tx, run)
    cause, limits = chain[0], tx.settings.limits
    first = cause.conversation_id or cause.id
    _refuse_return_to_stopped_loop(tx, trail, to)

    # Counted by message and not by attempt, so that a retry does not repeat a flood.
    own_key, shared_key = f"message {cause.id}", f"conversation {first}"
    if (route := routes.arrival(tx, chain[-1])) and route.conversation:
        shared_key = f"conversation from afar {route.conversation}"  # each lap counts toward it
    own, shared = _COUNTS.get(tx, own_key, Counts()), _COUNTS.get(tx, shared_key, Counts())
    returns = to != OPERATOR and any(to in (row.from_bot, row.to_bot) for row in chain)
    repeats = any((row.from_bot, row.to_bot) == (cause.to_bot, to) for row in chain)
    own.sent += 1
    own.returns += returns
    own.runs, own.last_run = own.runs + (own.last_run != run.id), run.id
    longest_loop = limits.in_force("max_loop_messages")
    free = own.returns <= FREE_RETURNS and shared.looped < longest_loop
    shared.sent += 1
    shared.looped += repeats or (returns and not free)

    began = f"the conversation that message {first} began"
    if cause.hops >= limits.max_hops:
        why = f"{began} is already {cause.hops} hops deep (limits.max_hops)"
    elif shared.sent > (most := limits.max_conversation_messages):
        why = f"{began} has already caused {most:,} messages (limits.max_conversation_messages)"
    elif own.sent > (most := limits.in_force("max_run_messages")):
        why = f"it has already sent {most:,} for message {cause.id} (limits.max_run_messages)"
    elif own.runs > (most := limits.max_resumes):
        why = f"it has already sent in {most:,} turns for message {cause.id} (limits.max_resumes)"
    elif shared.looped > longest_loop:
        why = f"{began} has looped for {longest_loop:,} messages (limits.max_loop_messages)"
    else:
        _COUNTS.put(tx, own_key, own)
        _COUNTS.put(tx, shared_key, shared)
        return {"cause_id": cause.id, "conversation_id": first, "hops": cause.hops + 1}
    raise Brake(f"{tx.actor.name} may send no more: {why}.", key=shared_key, task_id=cause.task_id)


def _count_turn(tx: Tx, trail: Trail, to: str) -> None:
    """Count a message that repeats a route. A turn is all that a bot sends for one cause."""
    loop = _loop_of(tx, trail)
    new_turn = loop.last_causes.get(tx.actor.name) != trail.cause
    loop.last_causes[tx.actor.name] = trail.cause
    if trail.depth > loop.depth:
        loop.depth, loop.deepest = trail.depth, trail.cause
    # The deepest turn counts once however much it sends, as a bulk send is not a loop. Every
    # message of any other turn counts, as the loop has widened.
    if trail.doubtful or new_turn or trail.cause != loop.deepest:
        _refuse_at_limit(tx, trail, to, loop)
        if trail.doubtful:
            loop.doubtful += 1
        else:
            loop.turns += new_turn
            loop.looped += 1
        _LOOPS.put(tx, _key(trail), loop)


def _refuse_return_to_stopped_loop(tx: Tx, trail: Trail, to: str) -> None:
    if to != OPERATOR and trail.passes(to) and (loop := _loop_of(tx, trail)).looped:
        _refuse_at_limit(tx, trail, to, loop)


def _refuse_at_limit(tx: Tx, trail: Trail, to: str, loop: Loop) -> None:
    limits = tx.settings.limits
    if loop.turns >= limits.max_exchanges:
        how = f"{loop.turns} times in {format_duration(limits.exchange_window)} (limits.max_exchanges)"
    elif loop.looped >= limits.in_force("max_loop_messages"):
        how = f"{loop.looped:,} times (limits.max_loop_messages)"
    elif loop.doubtful >= limits.max_conversation_messages:
        how = f"for {loop.doubtful:,} messages (limits.max_conversation_messages)"
    else:
        return
    raise Brake(
        f"{tx.actor.name} may not write to {to}: what message {trail.first} began has gone back "
        f"and forth {how}, which looks like a loop. Try again later.",
        key=_key(trail),
    )


def _loop_of(tx: Tx, trail: Trail) -> Loop:
    loop = _LOOPS.get(tx, _key(trail), Loop())
    if not 0 <= tx.now - loop.since <= tx.settings.limits.exchange_window:
        loop.since, loop.turns = int(tx.now), 1  # the message that closed the loop was a turn too
    return loop


def _key(trail: Trail) -> str:
    return f"trail {trail.first}"
