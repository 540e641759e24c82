"""Start and finish runs. A run is one attempt at a message."""

import os
from dataclasses import dataclass
from typing import Any

from bus.base.states import EventKind, Outcome, Status, Topic
from bus.base.text import one_line, pluralize
from bus.base.times import backoff
from bus.core import agent_sessions, bots, decisions, events, hosts, moves, tasks, workflows
from bus.core.agent_sessions import Usage
from bus.queue import completion
from bus.store.models import OUTBOX, RUN, TASK, MessageRow, RunRow, TaskRow
from bus.store.transaction import Tx

_USES_AN_ATTEMPT = (Outcome.FAILED, Outcome.TIMEOUT, Outcome.UNVERIFIED, Outcome.UNUSABLE)
_INTERRUPTIONS = (Outcome.INTERRUPTED, Outcome.SESSION_LOST)
LONGEST_ERROR = 8000


@dataclass(slots=True)
class Result:
    outcome: Outcome
    text: str = ""  # the answer, or why there is none
    usage: Usage | None = None  # an agent's
    review: bool = False  # a person should look at the answer
    notice: str = ""  # goes with the answer, even one given by `reply`


def start(tx: Tx, task: TaskRow, message: MessageRow, **fields: Any) -> str:
    """Start a run and return its token. The schema refuses a second live run of a task."""
    secret = os.urandom(12).hex()
    if task.stage:
        fields["stage"] = task.stage
    id = tx.insert(
        RUN,
        task_id=task.id,
        message_id=message.id,
        bot=message.to_bot,
        secret=secret,
        attempt=message.attempts + 1,
        started_at=tx.now,
        **fields,
    )
    tasks.start(tx, task, id, **moves.for_event(tx, task, "started"))
    events.emit(tx, EventKind.STARTED, task, message_id=message.id, actor=message.to_bot)
    return f"{id}-{secret}"


def finish(
    tx: Tx,
    run: RunRow,
    result: Result,
    message: MessageRow | None = None,
    task: TaskRow | None = None,
) -> None:
    """End a live run. Its message ends too, or goes back in the queue."""
    task = task or tx.require(TASK, run.task_id)
    message = message or tx.require(OUTBOX, run.message_id)
    outcome, text = _final_outcome(tx, task, run, message, result)
    record: dict[str, Any] = {}
    if outcome is not Outcome.ANSWERED:
        text = record["error"] = _shorten(text)
    if run.stage:
        record["receipt"] = one_line(run.findings or text, 300)
    if run.draft is not None:
        record["draft"] = None
    tx.update(RUN, run.id, outcome=outcome, ended_at=tx.now, **record)
    if result.usage:
        agent_sessions.record(tx, task, run, result.usage, lost=outcome is Outcome.SESSION_LOST)
    if run.host and not hosts.is_single_host(tx):
        tx.wake.add(Topic.WORK)  # the bot's slot may be wanted on another host

    if message.status != Status.PENDING:
        tasks.settle(tx, task, run_id=None)
        events.emit(tx, EventKind.STOPPED, task, message_id=message.id, actor=run.bot)
    elif outcome is Outcome.ANSWERED:
        completion.end(
            tx, task, message, Status.DONE, text, run=run, review=result.review, run_id=None
        )
    elif error := _count_failure(tx, run, message, outcome, text):
        completion.end(tx, task, message, Status.FAILED, error, run=run, run_id=None)
    else:
        tasks.settle(tx, task, run_id=None)
        events.emit(tx, EventKind.REQUEUED, task, text, message_id=message.id, actor=run.bot)


def _final_outcome(
    tx: Tx, task: TaskRow, run: RunRow, message: MessageRow, result: Result
) -> tuple[Outcome, str]:
    if message.status != Status.PENDING:
        return Outcome.CANCELLED, message.error or ""
    outcome = result.outcome
    died = run.host and outcome in (Outcome.FAILED, Outcome.TIMEOUT)
    paused = run.agent and outcome is Outcome.ANSWERED and run.draft is None
    if (died or paused) and decisions.outstanding(tx, run):
        # The message runs again once the person has answered.
        return Outcome.RELEASED, "it is waiting for a person's answer"
    if outcome is Outcome.UNVERIFIED and run.verdict == "fail":
        outcome = Outcome.ANSWERED  # it claimed no success, and `verify` agrees with it
    if outcome is not Outcome.ANSWERED:
        return outcome, result.text
    answer = result.text if run.draft is None else run.draft
    if objection := workflows.of(task).objection(run, answer):
        return Outcome.UNVERIFIED, objection
    if result.notice:
        # A stage's answer ends in sections that are parsed, so there the notice comes first.
        answer = "\n\n".join((result.notice, answer) if run.stage else (answer, result.notice))
    return outcome, answer


def _count_failure(
    tx: Tx, run: RunRow, message: MessageRow, outcome: Outcome, why: str
) -> str | None:
    """Count a failed run against its message or bot. Return an error if the message now fails."""
    bot = tx.settings.bot(run.bot)
    if outcome in _USES_AN_ATTEMPT:
        attempts = message.attempts + 1
        retry_at = tx.now + backoff(bot.retry_delay, attempts)
        tx.update(OUTBOX, message.id, attempts=attempts, retry_at=retry_at)
        if outcome is Outcome.UNUSABLE or attempts >= bot.attempts:
            return why if attempts == 1 else f"After {pluralize(attempts, 'attempt')}: {why}"
    elif outcome in _INTERRUPTIONS:
        times = message.interruptions + 1
        tx.update(OUTBOX, message.id, interruptions=times)
        if times > tx.settings.limits.max_interruptions:
            return f"Interrupted {times} times (limits.max_interruptions). The last: {why}"
    elif outcome is Outcome.RATE_LIMITED:
        bots.cool_down(tx, run.bot)
    elif outcome is Outcome.LOGGED_OUT:
        bots.pause_for_login(tx, run.bot, one_line(why, 200), run.task_id)
    return None


def _shorten(error: str) -> str:
    error, half = error.encode(errors="replace").decode(), LONGEST_ERROR // 2
    return error if len(error) <= LONGEST_ERROR else f"{error[:half]}\n[…]\n{error[-half:]}"
