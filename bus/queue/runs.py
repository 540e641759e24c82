"""Start and finish runs. A run is one attempt at a message."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from bus.base.schemas import Fit
from bus.base.states import EventKind, Outcome, Status, Topic
from bus.base.text import one_line, pluralize
from bus.base.times import backoff
from bus.core import (
    agent_sessions,
    attachments,
    bots,
    decisions,
    events,
    hosts,
    moves,
    spending,
    tasks,
    workflows,
)
from bus.core.agent_sessions import Usage
from bus.core.spending import COMPLETED
from bus.queue import bot_faults, completion, deadlocks, delegation, typed_answers
from bus.queue.bot_faults import Blame
from bus.store import kv
from bus.store.models import OUTBOX, RUN, TASK, MessageRow, RunRow, TaskRow
from bus.store.transaction import Tx

_USES_AN_ATTEMPT = (Outcome.FAILED, Outcome.TIMEOUT, Outcome.UNVERIFIED, Outcome.UNUSABLE)
_INTERRUPTIONS = (Outcome.INTERRUPTED, Outcome.SESSION_LOST, Outcome.CONTEXT_FULL)
_ENDS_THE_SESSION = (Outcome.SESSION_LOST, Outcome.CONTEXT_FULL)
_KEEPS_FILES = {Outcome.ANSWERED, Outcome.DELEGATED, Outcome.RELEASED}
LONGEST_ERROR = 8000  # characters kept of a run's error, or of its receipt
SECRET_LENGTH = 24
_BETWEEN_NOTICES = re.compile(r"(?<=\]) (?=\[)")

# By message id: the notices of its turns that delegated, which go with its last turn's answer.
_NOTICES = kv.Bucket("notices", list[str])


@dataclass(slots=True)
class Result:
    outcome: Outcome
    text: str = ""  # the answer, or why there is none
    usage: Usage | None = None  # an agent's
    review: bool = False  # a person should look at the answer
    notice: str = ""  # goes with the answer, even one given by `reply`
    unstarted: bool = False  # its program could not be started, or its remote agent reached
    files: Sequence[str] = ()  # ids; they replace any that `reply` attached
    fit: Fit | None = None  # how the answer fits its schema, if that has been checked


def start(tx: Tx, task: TaskRow, message: MessageRow, tag: str = "", **fields: Any) -> str:
    """Start a run and return its token, ending in `tag`. The schema refuses a task's second one."""
    secret = os.urandom(SECRET_LENGTH // 2).hex() + tag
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
    if fields.get("agent") and task.delegates:
        delegation.give(tx, message.id, id)
    if fields.get("agent") and message.fresh:
        agent_sessions.forget_of(tx, task.id, message.to_bot, keep_from=message.id)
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
    if task.delegates and run.agent:
        result = _as_one_of_several_turns(tx, run, result)
    if run.agent and (denied := decisions.denied_earlier(tx, run)):
        notices = (f"[{row.asker} was denied: {one_line(row.text, 300)}]" for row in denied)
        result = replace(result, review=True, notice=" ".join([*notices, result.notice]).strip())
    if message.answer_schema:
        result = _with_notice_apart(tx, message, result)
    outcome, text = _final_outcome(tx, task, run, message, result)
    record: dict[str, Any] = {}
    if outcome is Outcome.DELEGATED:
        text = record["receipt"] = _shorten(text)
    elif outcome is not Outcome.ANSWERED:
        text = record["error"] = _shorten(text)
    if run.stage and outcome is not Outcome.DELEGATED:
        record["receipt"] = one_line(run.findings or text, 300)
    if run.draft is not None:
        record["draft"] = None
    if result.files or run.files or message.response_files:
        message = _keep_files(tx, run, message, result, outcome)
    tx.update(RUN, run.id, outcome=outcome, ended_at=tx.now, **record)
    suspect = result.unstarted and run.bot in tx.settings.remote_bots
    if run.agent or result.usage:
        suspect = _record_turn(tx, task, message, run._replace(outcome=outcome), result)
    if run.host and not hosts.is_single_host(tx):
        tx.wake.add(Topic.WORK)  # the bot's slot may be wanted on another host

    if message.status != Status.PENDING:
        tasks.settle(tx, task, run_id=None)
        events.emit(tx, EventKind.STOPPED, task, message_id=message.id, actor=run.bot)
    elif outcome is Outcome.ANSWERED:
        completion.end(
            tx, task, message, Status.DONE, text, run=run, review=result.review, run_id=None
        )
    elif outcome is Outcome.DELEGATED:
        _wait_for_answers(tx, run, message)
        task = tasks.settle(tx, tx.require(TASK, task.id), run_id=None)
        events.emit(tx, EventKind.DELEGATED, task, message_id=message.id, actor=run.bot)
    elif error := _count_failure(tx, run, message, outcome, text, suspect=suspect):
        completion.end(tx, task, message, Status.FAILED, error, run=run, run_id=None)
    else:
        tasks.settle(tx, task, run_id=None)
        events.emit(tx, EventKind.REQUEUED, task, text, message_id=message.id, actor=run.bot)


def hold_files(tx: Tx, run: RunRow, ids: Sequence[str]) -> str | None:
    """Keep files for a run's answer, and return them as a column's value."""
    if files := attachments.resolve(tx, ids):
        attachments.hold(tx, run.message_id, files)
    return attachments.dump(files)


def _keep_files(
    tx: Tx, run: RunRow, message: MessageRow, result: Result, outcome: Outcome
) -> MessageRow:
    """Give the message the files of a turn that succeeded, for its answer or for its next turn."""
    if not {result.outcome, outcome} <= _KEEPS_FILES or result.outcome is Outcome.RELEASED:
        return message
    files = hold_files(tx, run, result.files) if result.files else run.files
    for row in (message, *completion.joined_to(tx, message)):
        attachments.hold(tx, row.id, attachments.load(files))
        tx.update(OUTBOX, row.id, response_files=files)
    return message._replace(response_files=files)


def _as_one_of_several_turns(tx: Tx, run: RunRow, result: Result) -> Result:
    """Make a turn with answers outstanding not an answer, and keep its notice for the last turn."""
    if result.outcome not in COMPLETED:
        return result
    earlier = _NOTICES.get(tx, run.message_id, [])
    notices = [*dict.fromkeys(filter(None, (*earlier, result.notice)))]
    if result.outcome is Outcome.DELEGATED or delegation.is_outstanding(tx, run):
        if notices != earlier:
            _NOTICES.put(tx, run.message_id, notices, run.task_id)
        return replace(result, outcome=Outcome.DELEGATED, text=run.draft or result.text)
    return replace(result, notice=" ".join(notices), review=result.review or bool(earlier))


def _with_notice_apart(tx: Tx, message: MessageRow, result: Result) -> Result:
    """Store a notice beside a JSON answer. It outlasts an attempt that only got the shape wrong."""
    each = _BETWEEN_NOTICES.split(f"{message.notice or ''} {result.notice}".strip())
    if notice := " ".join(dict.fromkeys(each)):
        tx.update(OUTBOX, message.id, notice=notice)
    return replace(result, notice="", review=result.review or bool(notice))


def _wait_for_answers(tx: Tx, run: RunRow, message: MessageRow) -> None:
    delegation.suspend(tx, message)
    for id in deadlocks.never_answered(tx, message.id):
        why = f"It waited for {run.bot}'s own task, which waited for it, so it was cancelled"
        completion.cancel(tx, tx.require(OUTBOX, id), why)


def _record_turn(tx: Tx, task: TaskRow, message: MessageRow, run: RunRow, result: Result) -> bool:
    """Record an agent's session and usage. Return whether it failed before using a token."""
    tokens, cost = agent_sessions.record(tx, task, run, result.usage) if result.usage else (0, 0)
    if (spent := spending.of_run(tokens, cost, agent=run.agent, outcome=run.outcome)).runs:
        spending.record(tx, task, message, spent)
    if result.outcome in _ENDS_THE_SESSION:
        agent_sessions.forget_of(tx, task.id, run.bot)
    if result.outcome in COMPLETED and task.delegates:
        delegation.acknowledge(tx, run)
    if result.outcome in COMPLETED or tokens:
        bot_faults.note_working(tx, run.bot)
    return result.unstarted or (result.outcome is Outcome.FAILED and not tokens)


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
    if outcome is Outcome.CONTEXT_FULL and not _had_grown(tx, run, result):
        return Outcome.UNUSABLE, f"It is too long for the model by itself: {result.text}"
    if outcome in _ENDS_THE_SESSION:
        return outcome, f"A new session takes over, given the conversation so far. {result.text}"
    if outcome is Outcome.UNVERIFIED and run.verdict == "fail":
        outcome = Outcome.ANSWERED  # it claimed no success, and `verify` agrees with it
    if outcome is not Outcome.ANSWERED:
        return outcome, result.text
    answer = result.text if run.draft is None else run.draft
    if objection := workflows.of(task).objection(run, answer):
        return Outcome.UNVERIFIED, objection
    if message.answer_schema:
        answer, fault = result.fit or typed_answers.fit(tx, message, answer)
        if fault:
            return Outcome.UNVERIFIED, fault
    if result.notice:
        # A stage's answer ends in sections that are parsed, so there the notice comes first.
        answer = "\n\n".join((result.notice, answer) if run.stage else (answer, result.notice))
    return outcome, answer


def _had_grown(tx: Tx, run: RunRow, result: Result) -> bool:
    """Whether the run's session held more than its prompt, so that a new one would be smaller."""
    worked = result.usage and result.usage.figures["output_tokens"]
    return bool(worked or agent_sessions.latest(tx, run.task_id, run.bot, run.agent))


def _count_failure(
    tx: Tx, run: RunRow, message: MessageRow, outcome: Outcome, why: str, *, suspect: bool
) -> str | None:
    """Count a failed run against its message or bot. Return an error if the message now fails."""
    bot = tx.settings.bot(run.bot)
    if outcome in _USES_AN_ATTEMPT:
        blame = bot_faults.blame(tx, run, message, why) if suspect else Blame.MESSAGE
        if blame is Blame.BOT:
            return None
        attempts = message.attempts + 1
        # A suspect always steps aside, so that another message is tried.
        delay = bot.retry_delay if blame is Blame.MESSAGE else max(bot.retry_delay, 1)
        tx.update(OUTBOX, message.id, attempts=attempts, retry_at=tx.now + backoff(delay, attempts))
        if blame is Blame.MESSAGE and (outcome is Outcome.UNUSABLE or attempts >= bot.attempts):
            return why if attempts == 1 else f"After {pluralize(attempts, 'attempt')}: {why}"
    elif outcome in _INTERRUPTIONS:
        times = message.interruptions + 1
        tx.update(OUTBOX, message.id, interruptions=times)
        if times > tx.settings.limits.max_interruptions:
            return f"Interrupted {times} times (limits.max_interruptions). The last: {why}"
    elif outcome is Outcome.RATE_LIMITED:
        bots.cool_down(tx, run.bot)
    elif outcome is Outcome.LOGGED_OUT:
        remedy = "Restart the daemon with a valid token" if bot.a2a else "Log in"
        bots.pause_for(tx, run.bot, "its login failed", one_line(why, 200), remedy, run.task_id)
    return None


def _shorten(error: str) -> str:
    error, half = error.encode(errors="replace").decode(), LONGEST_ERROR // 2
    return error if len(error) <= LONGEST_ERROR else f"{error[:half]}\n[…]\n{error[-half:]}"
