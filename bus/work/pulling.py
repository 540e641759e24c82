"""Operations for a program that answers a bot's messages in batches, as Python's `work` does."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from bus.base.operation import Steps, operation, procedure, reading
from bus.base.states import Outcome, Topic
from bus.base.times import countdown, format_duration
from bus.core import bots, current
from bus.core.caller import Caller
from bus.queue import ready_queue, runs
from bus.queue.containment import contained
from bus.queue.runs import Result
from bus.settings import Settings
from bus.store.models import BOT, RUN
from bus.store.sql import arg
from bus.store.transaction import Tx
from bus.work import leases
from bus.work.leases import Claim, PartialClaim

MAX_BATCH_SIZE = 256
LONGEST_IDLE = 10.0
NOT_STARTED = "it was claimed, and handed back unanswered"

_BATCHED = current.LIVE_RUNS.where(RUN.c.bot == arg("bot"), RUN.c.batched)


@dataclass(frozen=True, slots=True)
class Identity:
    name: str
    concurrency: int
    timeout: float  # seconds for one attempt
    max_message_bytes: int


@dataclass(slots=True)
class Ending:
    """How an attempt ended. "unusable" fails the message for good, and "released" uses no attempt."""

    run: Annotated[str, Field(pattern="^[0-9]{1,18}-")]
    outcome: Literal[Outcome.ANSWERED, Outcome.FAILED, Outcome.UNUSABLE, Outcome.RELEASED]
    text: str  # the answer, or why there is none


@dataclass(frozen=True, slots=True)
class Batch:
    claims: list[Claim]
    idle_for: float  # if there are none, the seconds until delayed work may be due
    bot: Identity


@operation()
def whoami(tx: Tx) -> Identity:
    """Return the caller's name, and the settings that its handlers must keep to."""
    return identity(tx.settings, tx.actor.name)


def identity(settings: Settings, name: str) -> Identity:
    bot = settings.bot(name)
    return Identity(name, bot.concurrency, bot.timeout, settings.limits.max_message_bytes)


@procedure()
def claim_batch(
    caller: Caller,
    endings: Sequence[Ending] = (),
    count: Annotated[int, Field(ge=0)] = 1,
    key: Annotated[str, Field(pattern="^[0-9a-f]{0,32}$")] = "",
    again: bool = False,
) -> Steps[Batch]:
    """Record how earlier claims ended, and claim up to `count` more messages, in one commit.

    If a response is lost, repeat the call with its `key` and `again`, to release what it claimed.
    """
    yield from ()
    bot = identity(caller.store.settings, caller.actor.name)
    results = [(one.run, _result(one, bot)) for one in endings]
    if key and again:
        results += [(run, Result(Outcome.RELEASED, NOT_STARTED)) for run in caller(_claimed, key)]
    count = min(count, MAX_BATCH_SIZE)
    taken, idle_for = leases.call_isolating_failures(caller, leases.exchange, results, count, key)
    return Batch(_read(caller, taken), min(idle_for, LONGEST_IDLE), bot)


@procedure(Topic.WORK)
def await_work(caller: Caller, timeout: float | None = None) -> Steps[bool]:
    """Wait until the caller has a message to claim, and return whether it has. Claim nothing."""
    left = countdown(timeout)
    while not (found := caller(_has_work)) and left() > 0:
        yield left()
    return found


@operation(writes=True)
def time_out(tx: Tx, run: str) -> float:
    """End a claim that has worked for its bot's timeout, waits aside. Return the seconds left."""
    row = leases.require_run(tx, run)
    if row.outcome or row.host:
        return 0
    timeout = tx.settings.bot(row.bot).timeout
    worked: float = (row.waiting_since or tx.now) - row.started_at - row.waited
    if worked < timeout:
        return timeout - worked
    why = f"The handler timed out after {format_duration(timeout)}"
    with contained(tx, row.task_id):
        runs.finish(tx, row, Result(Outcome.TIMEOUT, why))
    return 0


def fault_in(answer: str, bot: Identity) -> str | None:
    """Return why an answer cannot be stored. It is checked early, so as not to fail its batch."""
    try:
        if len(answer.encode()) > bot.max_message_bytes:
            return f"The answer is over limits.max_message_bytes ({bot.max_message_bytes:,})."
    except UnicodeEncodeError:
        return "The answer is not valid Unicode."
    return None


def _result(ending: Ending, bot: Identity) -> Result:
    if ending.outcome is Outcome.ANSWERED and (fault := fault_in(ending.text, bot)):
        return Result(Outcome.UNUSABLE, fault)
    return Result(ending.outcome, ending.text)


def _read(caller: Caller, taken: list[Claim]) -> list[Claim]:
    """Add the earlier answers to the claims that need them, and release those that have no room."""
    claims, results, room = [], [], leases.MAX_BATCH_CHARS
    for claim in taken:
        found: Claim | Result = claim
        if isinstance(claim, PartialClaim):
            found = claim.read(caller) if room > 0 else Result(Outcome.RELEASED, NOT_STARTED)
            room -= len(found.body) if isinstance(found, Claim) else 0
        if isinstance(found, Claim):
            claims.append(found)
        else:
            results.append((claim.run, found))
    if results:
        leases.call_isolating_failures(caller, leases.exchange, results, 0)
    return claims


@reading
def _claimed(tx: Tx, key: str) -> list[str]:
    live = tx.all(_BATCHED, bot=tx.actor.name)
    return [current.run_token(run) for run in live if run.secret[runs.SECRET_LENGTH :] == key]


@reading
def _has_work(tx: Tx) -> bool:
    name = tx.actor.name
    return bool(ready_queue.take(tx, name, 1)) and not bots.pause_of(tx, name, tx.get(BOT, name))
