"""Claims for bots that pull their own work. A claim is a lease, and expires unless renewed."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, fields
from typing import Any

from bus.base.operation import Steps, Who, operation, procedure, unpublished
from bus.base.states import Outcome, Topic
from bus.base.times import MAX_DURATION, countdown
from bus.core import access, bots, current, lookup, uptime
from bus.core.attachments import File
from bus.core.caller import Caller
from bus.errors import Forbidden, Invalid, Refused, Stale, StoreError
from bus.queue import ready_queue, runs, typed_answers
from bus.queue.containment import contained
from bus.queue.runs import Result
from bus.store.models import BOT, OUTBOX, RUN, TASK, MessageRow, RunRow, TaskRow
from bus.store.sql import arg
from bus.store.transaction import Tx
from bus.work import prompts, run_files

MAX_BATCH_CHARS = 2**23  # characters; a batch ends with the message that takes it past this
_NO_SAVEPOINT = nullcontext()
_LAPSED = current.LIVE_RUNS.where(RUN.c.lease_until <= arg("now"))
_IN_BATCH = RUN.c.id.between(arg("first"), arg("last")) & RUN.c.outcome.is_(None)
_BATCH_RUNS = RUN.select().where(_IN_BATCH).order_by(RUN.c.id)
_BATCH_TASKS = TASK.select().join(RUN, RUN.c.task_id == TASK.c.id).where(_IN_BATCH)
_BATCH_MESSAGES = OUTBOX.select().join(RUN, RUN.c.message_id == OUTBOX.c.id).where(_IN_BATCH)


@dataclass(slots=True)
class Claim:
    """A claimed message, with the token that is needed to answer it."""

    id: int
    task: str
    from_bot: str
    to_bot: str
    subject: str
    body: str
    attempt: int
    run: str  # the token to reply with
    lease: float  # seconds
    schema: dict[str, Any] | None  # the JSON Schema that the answer must fit
    rejected: str | None  # why the last attempt's answer did not fit it
    files: list[File]  # its own, then those of the answers that it comes after


@dataclass(slots=True)
class PartialClaim(Claim):
    """A claim whose body includes earlier answers, to be read once the write lock is released."""

    parts: list[prompts.Part]

    def read(self, caller: Caller) -> Claim | Result:
        """Return the complete claim, or the result to record if its body cannot be read."""
        try:
            body = prompts.gather(caller, self.parts)
        except StoreError as error:
            return Result(Outcome.RELEASED, str(error))
        except Exception as error:
            return Result(Outcome.UNUSABLE, str(error) or type(error).__name__)
        return Claim(**_fields(self, body=body))


Taken = tuple[list[Claim], float]  # the claims, and seconds until delayed work may become due


@procedure(Topic.WORK)
def claim(
    caller: Caller, timeout: float | None = 0, lease: float | None = None
) -> Steps[Claim | None]:
    """Claim the caller's next message, waiting up to `timeout` seconds for one."""
    left = countdown(timeout)
    while True:
        claims, idle_for = call_isolating_failures(caller, take, 1, lease)
        if claims:
            found = claims[0].read(caller) if isinstance(claims[0], PartialClaim) else claims[0]
            if isinstance(found, Claim):
                return found
            call_isolating_failures(caller, exchange, [(claims[0].run, found)], 0)
            if found.outcome is Outcome.RELEASED:
                raise StoreError(found.text)
        elif idle_for != 0:  # 0 means that a message just failed, so try the next at once
            if left() <= 0:
                return None
            yield min(left(), idle_for)


def call_isolating_failures(caller: Caller, work: Callable[..., Taken], *args: Any) -> Taken:
    """Call `take` or `exchange`. If it raises, call it again with a savepoint for each message."""
    try:
        return caller(work, *args)
    except Forbidden:
        raise
    except Exception as error:
        if isinstance(error, StoreError) and not error.__cause__:
            raise  # the store failed, and no one message is at fault
    return caller(work, *args, apart=True)


@unpublished(writes=True, who=Who.BOTS)
def take(
    tx: Tx, count: int, lease: float | None = None, *, batch: str | None = None, apart: bool = False
) -> Taken:
    """Claim up to `count` messages. With `apart`, one that cannot be claimed fails alone.

    `batch` marks the runs as a batch's, and is the end of each one's token.
    """
    name = lookup.bot(tx, tx.actor.name)
    settings = tx.settings.bot(name)
    if settings.spawned:
        raise Refused(f"The dispatcher runs {name}, so its messages cannot be claimed.")
    lease = _valid_lease(settings.lease if lease is None else lease)
    expire(tx)
    wake_at = ready_queue.enqueue_due(tx)
    if pause := bots.pause_of(tx, name, tx.get(BOT, name)):
        return [], (pause.until or float("inf")) - tx.now
    taken = ready_queue.take(tx, name, count)
    # A large message is read only while the batch has room.
    small = ready_queue.small_next_messages(tx, taken) if len(taken) > 1 else {}
    claims: list[Claim] = []
    room = MAX_BATCH_CHARS
    for task in taken:
        message = small.get(task.id) or ready_queue.next_message(tx, task)
        access.require_claimable(tx, message)
        if claims and message.interruptions:
            break
        with contained(tx, task.id) if apart else _NO_SAVEPOINT:
            claims.append(_start(tx, task, message, lease, batch))
        room -= len(message.body)
        # An interrupted message may kill its handler again, so it gets a batch to itself.
        if message.interruptions or room <= 0:
            break
    return claims, 0 if taken else (wake_at or float("inf")) - tx.now


def _start(tx: Tx, task: TaskRow, message: MessageRow, lease: float, batch: str | None) -> Claim:
    token = runs.start(
        tx, task, message, batch or "", lease_until=tx.now + lease, batched=batch is not None
    )
    # A program that is asked for JSON may well parse the body, so nothing is added to that.
    rejected = prompts.rejected_run(tx, task, message) if message.answer_schema else None
    parts = (prompts.request if rejected else prompts.parts)(tx, task, message)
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
        files=run_files.for_claim(tx, task, message),
        schema=typed_answers.schema_of(message),
        rejected=rejected.error if rejected else None,
    )
    return (
        claim if len(texts) == len(parts) else PartialClaim(**_fields(claim, body=""), parts=parts)
    )


def _fields(claim: Claim, **changes: Any) -> dict[str, Any]:
    return {field.name: getattr(claim, field.name) for field in fields(Claim)} | changes


def expire(tx: Tx) -> None:
    lapsed = tx.all(_LAPSED, now=tx.now)
    if not lapsed or uptime.leap_delay(tx):
        return
    for run in lapsed:
        with contained(tx, run.task_id):
            runs.finish(tx, run, Result(Outcome.INTERRUPTED, f"{run.bot} let its lease lapse"))


@unpublished(writes=True, who=Who.BOTS)
def exchange(
    tx: Tx, results: Sequence[tuple[str, Result]], count: int, key: str = "", *, apart: bool = False
) -> Taken:
    """Record a batch's results and claim the next batch, in one commit. Drop stale results."""
    name = tx.actor.name
    if given := dict(results):
        # A batch's runs have neighbouring ids, so three range queries fetch all of it.
        ids = [int(token.partition("-")[0]) for token in given]
        span = {"first": min(ids), "last": max(ids)}
        tasks = {row.id: row for row in tx.all(_BATCH_TASKS, **span)}
        messages = {row.id: row for row in tx.all(_BATCH_MESSAGES, **span)}
        live = [run for run in tx.all(_BATCH_RUNS, **span) if run.bot == name and not run.host]
        ended = [(run, found) for run in live if (found := given.get(current.run_token(run)))]
        answers = (pair for pair in ended if pair[1].outcome is Outcome.ANSWERED)
        typed_answers.prepare_to_fit(
            tx, ((messages[run.message_id], one.text) for run, one in answers)
        )
        for run, result in ended:
            with contained(tx, run.task_id) if apart else _NO_SAVEPOINT:
                runs.finish(tx, run, result, messages[run.message_id], tasks[run.task_id])
    return take(tx, count, batch=key, apart=apart) if count else ([], 0)


@operation(writes=True)
def renew(tx: Tx, run: str, lease: float | None = None) -> None:
    """Extend a claim's lease, counting from now."""
    row = _require_leased(tx, run)
    seconds = tx.settings.bot(row.bot).lease if lease is None else lease
    tx.update(RUN, row.id, lease_until=tx.now + _valid_lease(seconds))


@operation(writes=True)
def fail(tx: Tx, run: str, error: str, retry: bool = True) -> None:
    """Fail a claimed message's current attempt. Without `retry`, the message fails for good."""
    outcome = Outcome.FAILED if retry else Outcome.UNUSABLE
    runs.finish(tx, _require_leased(tx, run), Result(outcome, error))


def _require_leased(tx: Tx, token: str) -> RunRow:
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


def _valid_lease(lease: float) -> float:
    if not 0 < lease <= MAX_DURATION:
        raise Invalid("A lease is a number of seconds above zero.")
    return lease
