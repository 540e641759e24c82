"""Record and resume agent sessions, each of one task and one bot, and hold one for `bus chat`."""

import json
from dataclasses import dataclass

from bus.base.operation import Who, operation
from bus.base.times import format_duration
from bus.core import bots, current, hosts, lookup, tasks
from bus.core.lookup import Ref
from bus.errors import NotFound, Refused
from bus.store.models import RUN, TASK, RunRow, TaskRow
from bus.store.sql import arg
from bus.store.transaction import Tx

CHAT_LEASE = 60  # seconds, so that a chat whose terminal died frees its task

_WITH_SESSION = (
    RUN.select()
    .where(RUN.c.task_id == arg("task_id"), RUN.c.session.is_not(None))
    .order_by(RUN.c.id.desc())
)
_FORGET = RUN.update().where(RUN.c.task_id == arg("task")).values(session=None)
_FORGET_ONE = _FORGET.where(RUN.c.bot == arg("whose"), RUN.c.message_id != arg("kept"))


@dataclass(frozen=True, slots=True)
class Usage:
    session: str | None
    figures: dict[str, float]  # input_tokens, output_tokens and cost_usd
    running_totals: frozenset[str] = frozenset()  # the figures that count the whole session


@dataclass(frozen=True, slots=True)
class Session:
    task: str
    bot: str
    id: str
    run: str  # the token of its last run


def latest(tx: Tx, task_id: int, bot: str, agent: str | None) -> RunRow | None:
    """Return the last run whose session the bot can resume."""
    runs = tx.all(_WITH_SESSION, task_id=task_id)
    return next((run for run in runs if (run.bot, run.agent) == (bot, agent)), None)


def forget(tx: Tx, task_id: int) -> None:
    tx.run(_FORGET, task=task_id)


def forget_of(tx: Tx, task_id: int, bot: str, keep_from: int = 0) -> None:
    """Forget a bot's session on a task, unless it began with the message `keep_from`."""
    tx.run(_FORGET_ONE, task=task_id, whose=bot, kept=keep_from)


def record(tx: Tx, task: TaskRow, run: RunRow, usage: Usage) -> tuple[int, float]:
    """Store the session, and charge the bot. Return the tokens and dollars of this run alone."""
    earlier = latest(tx, task.id, run.bot, run.agent)
    stored = earlier.session_totals if earlier and earlier.session == usage.session else None
    totals = json.loads(stored or "{}")
    own = dict(usage.figures)
    for name in usage.running_totals:
        before, now = totals.get(name, 0), own[name]
        own[name] = now - before if now >= before else now  # some agents restart their count
        totals[name] = now or before
    tx.update(RUN, run.id, session=usage.session, session_totals=json.dumps(totals), **own)
    tokens = int(own["input_tokens"] + own["output_tokens"])
    bots.record_spending(tx, run.bot, tokens, own["cost_usd"])
    if usage.session:
        tx.update(TASK, task.id, host=run.host)
    return tokens, own["cost_usd"]


def take_over(tx: Tx, token: str, earlier_token: str) -> None:
    """Record that a run uses an earlier one's warm process, which has only its first token."""
    run, earlier = (current.run_by_token(tx, one) for one in (token, earlier_token))
    if run and earlier:
        tx.update(RUN, run.id, spawned_by=earlier.spawned_by or earlier.id)


@operation(writes=True, who=Who.PERSON)
def hold_session(tx: Tx, id: Ref) -> Session:
    """Keep workers off a task for a minute, so that a person can chat in its agent's session."""
    task = lookup.task(tx, id)
    ref = lookup.task_ref(task.id)
    if task.run_id:
        raise Refused(f"A worker is running {ref}. Wait for it, or `bus cancel {ref}`.")
    if task.merging:
        raise Refused(f"{ref} is being merged. Wait for that, or `bus cancel {ref}`.")
    if not (run := tx.one(_WITH_SESSION, task_id=task.id)) or run.session is None:
        raise NotFound(f"{ref} has no agent session yet.")
    if not hosts.is_local(tx, run.host):
        raise Refused(f"The session of {ref} is on {run.host}. Run `bus chat` there.")
    if (left := (task.chat_until or 0) - tx.now) > 0:
        raise Refused(
            f"{ref} is open in another chat. If that has died, wait {format_duration(left)}."
        )
    tasks.settle(tx, task, chat_until=tx.now + CHAT_LEASE)
    return Session(ref, run.bot, run.session, current.run_token(run))


def renew_hold(tx: Tx, id: Ref) -> None:
    tasks.settle(tx, lookup.task(tx, id), chat_until=tx.now + CHAT_LEASE)


def release_hold(tx: Tx, id: Ref) -> None:
    tasks.settle(tx, lookup.task(tx, id), chat_until=None)
