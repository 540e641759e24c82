"""Bots that pull their own work. Each claim is a lease, which the next claim expires if it lapsed."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, fields
from typing import Any, cast

from sqlalchemy import func

from bus.base.operation import Steps, Who, operation, procedure, unpublished
from bus.base.states import Outcome, Topic
from bus.base.times import LONGEST, countdown, format_duration
from bus.core import access, bots, current, lookup, uptime
from bus.core.caller import Caller
from bus.errors import Forbidden, Invalid, Refused, Stale, StoreError
from bus.queue import ready_queue, runs
from bus.queue.containment import contained
from bus.queue.runs import Result
from bus.settings import Settings
from bus.store.models import BOT, OUTBOX, RUN, TASK, MessageRow, RunRow, TaskRow
from bus.store.rows import Query
from bus.store.sql import arg
from bus.store.transaction import Tx
from bus.work import prompts

BATCH_TEXT = 2**23  # characters; a batch ends with the message that takes it past this
_TOGETHER = nullcontext()
_NEXT = lookup.NEXT_MESSAGE.subquery()
_NEXT_IF_SMALL = cast(
    Query[MessageRow], _NEXT.select().where(func.octet_length(_NEXT.c.body) <= 2**15)
)
_LAPSED = current.LIVE_RUNS.where(RUN.c.lease_until <= arg("now"))
_IN_BATCH = RUN.c.id.between(arg("first"), arg("last")) & RUN.c.outcome.is_(None)
_BATCH_RUNS = RUN.select().where(_IN_BATCH).order_by(RUN.c.id)
_BATCH_TASKS = (
    TASK.select().join(RUN, RUN.c.task_id == TASK.c.id).where(_IN_BATCH).order_by(RUN.c.id)
)
_BATCH_MESSAGES = (
    OUTBOX.select().join(RUN, RUN.c.message_id == OUTBOX.c.id).where(_IN_BATCH).order_by(RUN.c.id)
)


@dataclass(slots=True)
class Claim:
    """A message, and the right to answer it."""

    id: int
    task: str
    from_bot: str
    to_bot: str
    subject: str
    body: str
    attempt: int
    run: str  # the token to reply with
    lease: float  # seconds


@dataclass(slots=True)
class Unread(Claim):
    """A claim whose body takes in earlier answers, which are not read under the write lock."""

    parts: list[prompts.Part]

    def read(self, caller: Caller) -> Claim | Result:
        """The whole claim, or else the result to hand in for it."""
        try:
            body = prompts.gather(caller, self.parts)
        except StoreError as error:
            return Result(Outcome.RELEASED, str(error))
        except Exception as error:
            return Result(Outcome.UNUSABLE, str(error) or type(error).__name__)
        return Claim(**_fields(self, body=body))


Taken = tuple[list[Claim], float]  # and the seconds until there might be more without a poke


@procedure(Topic.WORK)
def claim(
    caller: Caller, timeout: float | None = 0, lease: float | None = None
) -> Steps[Claim | None]:
    """The caller's next message, waiting up to `timeout` for one."""
    left = countdown(timeout)
    while True:
        claims, idle_for = safely(caller, take, 1, lease)
        if claims:
            found = claims[0].read(caller) if isinstance(claims[0], Unread) else claims[0]
            if isinstance(found, Claim):
                return found
            safely(caller, exchange, [(claims[0].run, found)], 0)
            if found.outcome is Outcome.RELEASED:
                raise StoreError(found.text)
        elif idle_for != 0:  # or one has just failed, and the next may be there
            if left() <= 0:
                return None
            yield min(left(), idle_for)


def safely(caller: Caller, work: Callable[..., Taken], *args: Any) -> Taken:
    """Call `take` or `exchange`. If it raises, call it again with each message kept apart."""
    try:
        return caller(work, *args)
    except Forbidden:
        raise
    except Exception as error:
        if isinstance(error, StoreError) and not error.__cause__:  # no statement was at fault
            raise
    return caller(work, *args, apart=True)


@unpublished(writes=True, who=Who.BOTS)
def take(
    tx: Tx, count: int, lease: float | None = None, *, batched: bool = False, apart: bool = False
) -> Taken:
    """Up to `count` claims. With `apart`, a message that cannot be claimed fails alone."""
    name = lookup.bot(tx, tx.actor.name)
    settings = tx.settings.bot(name)
    if settings.spawned:
        raise Refused(f"The dispatcher runs {name}, so its messages cannot be claimed.")
    lease = _checked(settings.lease if lease is None else lease)
    expire(tx)
    wake_at = ready_queue.enqueue_due(tx)
    if pause := bots.pause_of(tx, name, tx.get(BOT, name)):
        return [], (pause.until or float("inf")) - tx.now
    taken = ready_queue.take(tx, name, count)
    # A server is asked for all the small ones in one trip. The rest are read while there is room.
    small = tx.read_ahead(_NEXT_IF_SMALL, "task_id", [task.id for task in taken])
    claims: list[Claim] = []
    room = BATCH_TEXT
    for task, known in zip(taken, small, strict=True):
        message = known or ready_queue.next_message(tx, task)
        access.require_claimable(tx, message)
        if claims and message.interruptions:
            break
        with contained(tx, task.id) if apart else _TOGETHER:
            claims.append(_start(tx, task, message, lease, batched=batched))
        room -= len(message.body)
        # One that was interrupted may kill its handler again, and must take no other with it.
        if message.interruptions or room <= 0:
            break
    return claims, 0 if taken else (wake_at or float("inf")) - tx.now


def _start(tx: Tx, task: TaskRow, message: MessageRow, lease: float, *, batched: bool) -> Claim:
    token = runs.start(tx, task, message, lease_until=tx.now + lease, batched=batched)
    parts = prompts.parts(tx, task, message)
    texts = [part for part in parts if isinstance(part, str)]
    claim = Claim(
        id=message.id,
        task=lookup.task_ref(task.id),
        from_bot=message.from_bot,
        to_bot=message.to_bot,
        subject=message.subject,
        body="\n\n".join(texts),
        attempt=message.attempts + 1,
        run=token,
        lease=lease,
    )
    return claim if len(texts) == len(parts) else Unread(**_fields(claim, body=""), parts=parts)


def _fields(claim: Claim, **changes: Any) -> dict[str, Any]:
    return {field.name: getattr(claim, field.name) for field in fields(Claim)} | changes


def expire(tx: Tx) -> None:
    lapsed = tx.all(_LAPSED, now=tx.now)
    for run in lapsed if lapsed and not uptime.leap_delay(tx) else ():
        with contained(tx, run.task_id):
            runs.finish(tx, run, Result(Outcome.INTERRUPTED, f"{run.bot} let its lease lapse"))


@unpublished(writes=True, who=Who.BOTS)
def time_out(tx: Tx, token: str, timeout: float) -> float:
    """End the run if it has worked for `timeout` seconds, not counting waits. Gives those left."""
    run = current.run_by_token(tx, token)
    if not run or run.outcome:
        return 0
    worked: float = (run.waiting_since or tx.now) - run.started_at - run.waited
    if worked < timeout:
        return timeout - worked
    with contained(tx, run.task_id):
        runs.finish(
            tx,
            run,
            Result(Outcome.TIMEOUT, f"The handler timed out after {format_duration(timeout)}"),
        )
    return 0


@unpublished(writes=True, who=Who.BOTS)
def exchange(
    tx: Tx, results: Sequence[tuple[str, Result]], count: int, *, apart: bool = False
) -> Taken:
    """Hand in a batch and take the next, in one commit. A stale result is dropped."""
    if given := dict(results):
        # A batch's runs were numbered together, so three queries fetch all that it needs.
        ids = [int(token.partition("-")[0]) for token in given]
        span = {"first": min(ids), "last": max(ids)}
        for run, task, message in zip(
            tx.all(_BATCH_RUNS, **span),
            tx.all(_BATCH_TASKS, **span),
            tx.all(_BATCH_MESSAGES, **span),
            strict=True,
        ):
            if result := given.get(current.run_token(run)):
                with contained(tx, task.id) if apart else _TOGETHER:
                    runs.finish(tx, run, result, message, task)
    return take(tx, count, batched=True, apart=apart) if count else ([], 0)


def checked_answer(settings: Settings, answer: object) -> Result:
    """One bad answer fails its own message, and not the batch that it is committed with."""
    text = "" if answer is None else answer
    if not isinstance(text, str):
        return Result(Outcome.UNUSABLE, f"The handler returned {type(text).__name__}, not text.")
    try:
        if len(text.encode()) > (limit := settings.limits.max_message_bytes):
            return Result(
                Outcome.UNUSABLE, f"The answer is over limits.max_message_bytes ({limit:,})."
            )
    except UnicodeEncodeError:
        return Result(Outcome.UNUSABLE, "The answer is not valid Unicode.")
    return Result(Outcome.ANSWERED, text)


@operation(writes=True)
def renew(tx: Tx, run: str, lease: float | None = None) -> None:
    """Extend a claim's lease, counting from now."""
    row = held(tx, run)
    seconds = tx.settings.bot(row.bot).lease if lease is None else lease
    tx.update(RUN, row.id, lease_until=tx.now + _checked(seconds))


@operation(writes=True)
def fail(tx: Tx, run: str, error: str, retry: bool = True) -> None:
    """Give up on this attempt. Without `retry`, the message fails at once."""
    runs.finish(tx, held(tx, run), Result(Outcome.FAILED if retry else Outcome.UNUSABLE, error))


def held(tx: Tx, token: str) -> RunRow:
    run = require_live(require_run(tx, token))
    if run.host:
        raise Refused("That run is a spawned worker's. It ends when the worker exits.")
    return run


def require_run(tx: Tx, token: str) -> RunRow:
    if not (run := current.run_by_token(tx, token)):
        raise Stale("This bus knows no run by that token.")
    return run


def require_live(run: RunRow) -> RunRow:
    if ending := run.outcome or run.stop:
        how = ending.replace("_", " ")
        raise Stale(f"That run of message {run.message_id} is over ({how}), so it has no say.")
    return run


def _checked(lease: float) -> float:
    if not 0 < lease <= LONGEST:
        raise Invalid("A lease is a number of seconds above zero.")
    return lease
