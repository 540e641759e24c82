"""Bots that pull their own work. Each claim is a lease, which the next claim expires if it lapsed."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select

from bus import bots, lookup, prompts, queue, runs
from bus.caller import Caller
from bus.errors import Invalid, Refused, Stale
from bus.models import BOT, OUTBOX, RUN, TASK
from bus.operation import Steps, operation, procedure
from bus.runs import Result
from bus.settings import Settings
from bus.states import Outcome, Topic
from bus.store.sql import Row, arg
from bus.store.transaction import Tx
from bus.times import LONGEST, countdown

_LAPSED = lookup.LIVE_RUNS.where(RUN.c.lease_until <= arg("now"))
_BATCH = [
    rows.where(RUN.c.id.between(arg("first"), arg("last")), RUN.c.outcome.is_(None)).order_by(
        RUN.c.id
    )
    for rows in (
        select(RUN),
        select(TASK).join(RUN, RUN.c.task_id == TASK.c.id),
        select(OUTBOX).join(RUN, RUN.c.message_id == OUTBOX.c.id),
    )
]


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


@procedure(Topic.WORK)
def claim(
    caller: Caller, timeout: float | None = 0, lease: float | None = None
) -> Steps[Claim | None]:
    """The caller's next message, waiting up to `timeout` for one."""
    left = countdown(timeout)
    while True:
        claims, idle_for = caller(take, 1, lease)
        if claims or left() <= 0:
            return claims[0] if claims else None
        yield min(left(), idle_for)


def take(
    tx: Tx, count: int, lease: float | None = None, *, batched: bool = False
) -> tuple[list[Claim], float]:
    """Up to `count` claims, and the seconds until there might be more without a poke."""
    name = lookup.bot(tx, tx.actor.name)
    settings = tx.settings.bot(name)
    if settings.spawned:
        raise Refused(f"The dispatcher runs {name}, so its messages cannot be claimed.")
    lease = _checked(settings.lease if lease is None else lease)
    expire(tx)
    wake_at = queue.wake_due(tx)
    if pause := bots.pause_of(tx, name, tx.get(BOT, name)):
        return [], (pause.until or float("inf")) - tx.now
    claims: list[Claim] = []
    taken = queue.take(tx, name, count)
    messages = tx.each(lookup.NEXT_MESSAGE, "task_id", [task.id for task in taken])
    for task, message in zip(taken, messages, strict=True):
        if claims and message.interruptions:
            break
        token = runs.start(tx, task, message, lease_until=tx.now + lease, batched=batched)
        body = prompts.work(tx, task, message)
        ref, attempt = lookup.task_ref(task.id), message.attempts + 1
        claims.append(
            Claim(
                message.id,
                ref,
                message.from_bot,
                name,
                message.subject,
                body,
                attempt,
                token,
                lease,
            )
        )
        if message.interruptions:  # it may kill its handler again, and must take no other with it
            break
    return claims, (wake_at or float("inf")) - tx.now


def expire(tx: Tx) -> None:
    for run in tx.all(_LAPSED, now=tx.now):
        runs.finish(tx, run, Result(Outcome.INTERRUPTED, f"{run.bot} let its lease lapse"))


def exchange(
    tx: Tx, results: Sequence[tuple[str, Result]], count: int
) -> tuple[list[Claim], float]:
    """Hand in a batch and take the next, in one commit. A stale result is dropped."""
    if given := dict(results):
        # A batch's runs were numbered together, so three queries fetch all that it needs.
        ids = [int(token.partition("-")[0]) for token in given]
        batch = (tx.all(query, first=min(ids), last=max(ids)) for query in _BATCH)
        for run, task, message in zip(*batch, strict=True):
            if result := given.get(lookup.run_token(run)):
                runs.finish(tx, run, result, message, task)
    return take(tx, count, batched=True) if count else ([], 0)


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


def held(tx: Tx, token: str) -> Row:
    run = require_live(lookup.run_by_token(tx, token))
    if run.host:
        raise Refused("That run is a spawned worker's. It ends when the worker exits.")
    return run


def require_live(run: Row) -> Row:
    if not run:
        raise Stale("This bus knows no run by that token.")
    if run.outcome or run.stop:
        how = (run.outcome or run.stop).replace("_", " ")
        raise Stale(f"That run of message {run.message_id} is over ({how}), so it has no say.")
    return run


def _checked(lease: float) -> float:
    if not 0 < lease <= LONGEST:
        raise Invalid("A lease is a number of seconds above zero.")
    return lease
