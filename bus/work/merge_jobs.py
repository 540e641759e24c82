"""The dispatcher's side of the merge queue: claim merges and discards, and record how they end."""

import json
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from sqlalchemy import func, select

from bus.base.operation import reading
from bus.base.states import MergeState, Outcome, Stage, State, Topic, WorkState
from bus.base.text import pluralize
from bus.core import boards, checkouts, hosts, lookup, tasks, workflows
from bus.errors import BusError
from bus.queue import merge_states, subtasks
from bus.store.models import CHECKOUT, MERGE, RUN, TASK, CheckoutRow, MergeRow, RunRow, TaskRow
from bus.store.sql import among, arg
from bus.store.transaction import Tx
from bus.work import assignments
from bus.work.assignments import Assignment

_OPEN = MERGE.select().where(MERGE.c.open).order_by(MERGE.c.asked_at, MERGE.c.id)
_LATEST_OF_BOTS = (
    select(func.max(RUN.c.id))
    .where(RUN.c.task_id == arg("task_id"), RUN.c.host.is_not(None))
    .group_by(RUN.c.bot)
    .order_by(func.min(RUN.c.id))
)
_LEFT_UNMERGED = (
    CHECKOUT.select()
    .join(TASK)
    .where(TASK.c.worktree.is_not(None), TASK.c.host == arg("host"), CHECKOUT.c.base.is_not(None))
    .where(among(CHECKOUT.c.state, (WorkState.UNMERGED, WorkState.KEPT)))
    .where(~among(TASK.c.state, (State.QUEUED, State.RUNNING)), TASK.c.run_id.is_(None))
    .where(~TASK.c.merging)
)
_GOING_ON = (MergeState.MERGING, MergeState.DISCARDING)
_CONFLICT = """Your work is being merged into {base}, and conflicts with what is there now. \
{base} has been merged into your worktree, and these files are in conflict:

{files}

Edit them so that both sides' changes work, and remove every conflict marker. Where one side \
deleted a file or it is binary, leave it as it should end up. You need not run git: the bus \
commits the files, verifies them and goes on with the merge. Answer with how you resolved each."""
_UNVERIFIED = """Your work is being merged into {base}. With the latest {base} in your worktree, \
{why}

Mend that. You need not run git: the bus commits your files, verifies them again and goes on with \
the merge. Answer with what you changed."""


@dataclass(frozen=True, slots=True)
class Job:
    """Everything that a host needs for one go at a merge or a discard."""

    row: MergeRow
    work: CheckoutRow
    run: Assignment  # as for a run of the task's bot, but with the job's own token
    verify: Sequence[str] | None
    lead: CheckoutRow | None  # the work whose branch is its base

    @property
    def conflicts(self) -> list[str]:
        return list(json.loads(self.row.conflicts))


class Report(NamedTuple):
    """How a job ended, as the state that its merge should have."""

    state: MergeState
    why: str = ""  # a line, and then any output
    commit: str | None = None  # the branch's head
    conflicts: Collection[str] = ()


@dataclass(slots=True)
class Claimed:
    new: list[Job] = field(default_factory=list)
    wanted: set[str] = field(default_factory=set)  # the tokens of the jobs that should go on
    again_in: float = float("inf")  # seconds, if one waits for something that gives no notice


def claim(tx: Tx, known: Collection[str], blocked: Collection[int]) -> Claimed:
    """Start this host's next jobs, one for each base. `blocked` tasks still have files in the way.

    Safe to repeat: a job whose token is not `known` is returned again, to be started over.
    """
    rows = [(row, tx.require(CHECKOUT, row.id)) for row in tx.all(_OPEN)]
    live = {tx.home.host, *(row.host for row in hosts.live(tx))}
    running = [work for row, work in rows if row.token and tx.require(TASK, row.id).host in live]
    # Subtasks that were asked for go first, so that they are part of their lead's merge.
    leads = {work.base_task_id for row, work in rows if row.state != MergeState.WAITING}
    claimed = Claimed()
    for row, work in rows:
        task = tx.require(TASK, row.id)
        if task.host and not hosts.is_local(tx, task.host):
            continue
        if not row.token:
            if row.state == MergeState.SENT_BACK or (
                row.state == MergeState.WAITING and row.id in blocked
            ):
                continue
            is_merge = row.state != MergeState.DISCARDING
            if is_merge and tx.value(lookup.NEXT_MESSAGE, task_id=task.id):
                merge_states.withdraw_for_new_work(tx, row)
                continue
            in_use = task.run_id or (task.chat_until or 0) > tx.now
            if in_use or (is_merge and task.id in leads) or not _has_room(tx, work, running):
                claimed.again_in = 1
                continue
            row = _start(tx, task, row, work)
            running.append(work)
        if row.state in _GOING_ON:
            claimed.wanted.add(str(row.token))
        if row.token not in known:
            claimed.new.append(_job(tx, task, row, work))
    return claimed


@reading
def is_idle(tx: Tx) -> bool:
    return not tx.one(_OPEN)


@reading
def tokens(tx: Tx) -> dict[str, bool]:
    """Return the token of each job that has started, and whether it should go on."""
    return {row.token: row.state in _GOING_ON for row in tx.all(_OPEN) if row.token}


def note(tx: Tx, job: Job, doing: str | None, /, **values: Any) -> bool:
    """Record a job's progress. Return False if it should stop."""
    row = tx.get(MERGE, job.row.id)
    if not row or (row.token, row.state) != (job.row.token, MergeState.MERGING):
        return False
    merge_states.change(tx, row, MergeState.MERGING, doing or row.detail, **values)
    return True


def finish(tx: Tx, job: Job, report: Report) -> None:
    """Record how a job ended, and release its task. Only the first report counts."""
    row = tx.get(MERGE, job.row.id)
    if not row or row.token != job.row.token:
        return
    tx.wake.add(Topic.MERGE)
    if row.state == MergeState.DISCARDING != job.row.state and report.state != MergeState.MERGED:
        tx.update(MERGE, row.id, token=None)  # the discard is next, so the task stays held
        return
    tx.update(MERGE, row.id, token=None, open=row.state in _GOING_ON)
    row, task = tx.require(MERGE, row.id), tasks.settle(tx, tx.require(TASK, row.id), merging=False)
    if job.row.state == MergeState.DISCARDING:
        _discarded(tx, task, row, report)
    elif report.state is MergeState.MERGED:
        _mark_merged(tx, task, report.commit, report.why)
    elif row.state != MergeState.MERGING:
        pass  # it was cancelled
    elif report.state is MergeState.SENT_BACK:
        _send_back(tx, task, row, job, report)
    elif report.state is MergeState.NEEDS_PERSON:
        _give_up(tx, task, row, report.why)
    else:
        merge_states.change(tx, row, report.state, report.why)


@reading
def left_unmerged(tx: Tx) -> list[CheckoutRow]:
    """Return this host's unmerged work that no run and no merge is using."""
    return tx.all(_LEFT_UNMERGED, host=tx.home.host)


def merged_elsewhere(tx: Tx, seen: CheckoutRow, commit: str) -> None:
    """Record that a base has a task's work, unless the task has moved on since that was `seen`."""
    if seen not in left_unmerged(tx):
        return
    task = tx.require(TASK, seen.id)
    if seen.start or seen.head or seen.files:
        _mark_merged(tx, task, commit, f"is merged into {seen.base}")
    else:  # from release 0.1.0: its work may not even have begun, so the card is not done
        checkouts.update(tx, task.id, state=WorkState.EMPTY, start=commit, head=commit)
        subtasks.reconsider(tx, task)


def _mark_merged(tx: Tx, task: TaskRow, commit: str | None, summary: str) -> None:
    """Record that a task's base has all its work, and move its card to Done."""
    if commit:
        checkouts.update(tx, task.id, summary, state=WorkState.MERGED, head=commit)
    if row := tx.get(MERGE, task.id):
        cleared = {"conflicts": "[]", "sent_at": None}
        merge_states.change(tx, row, MergeState.MERGED, summary, **cleared)
    if commit and not tx.value(lookup.NEXT_MESSAGE, task_id=task.id):
        workflows.of(task).merge_ended(tx, task, subtasks.objection(tx, task))
    subtasks.reconsider(tx, task)


def _has_room(tx: Tx, work: CheckoutRow, running: list[CheckoutRow]) -> bool:
    """Whether no running job moves its base or its branch, or works on its base."""
    return len(running) < tx.settings.dispatcher.max_workers and not any(
        (other.repository == work.repository and {other.base, other.branch} & {work.base})
        or other.base_task_id == work.id
        for other in running
    )


def _start(tx: Tx, task: TaskRow, row: MergeRow, work: CheckoutRow) -> MergeRow:
    tx.update(MERGE, row.id, token=f"m{row.id}-{os.urandom(12).hex()}")
    if row.state != MergeState.DISCARDING:
        merge_states.change(tx, row, MergeState.MERGING, f"is being merged into {work.base}")
    tasks.settle(tx, task, merging=True, host=tx.home.host)
    return tx.require(MERGE, row.id)


def _job(tx: Tx, task: TaskRow, row: MergeRow, work: CheckoutRow) -> Job:
    run = assignments.for_run(tx, _authors_run(tx, task))
    verify = run.board.verify or run.board.stages.develop.verify or run.settings.verify
    stop = None if row.state in _GOING_ON else Outcome.CANCELLED
    run = replace(run, token=str(row.token), age=0, stop=stop)
    return Job(row, work, run, verify, tx.get(CHECKOUT, work.base_task_id))


def _authors_run(tx: Tx, task: TaskRow) -> RunRow:
    """Return the latest run of the bot whose work it is, rather than of one that reviewed it."""
    runs = [tx.require(RUN, id) for id in tx.values(_LATEST_OF_BOTS, task_id=task.id)]
    developer = task.staged and boards.layout(tx, task.board_id).settings.stage("develop").bot
    run = max(runs, key=lambda run: (run.bot == developer, tx.settings.bot(run.bot).worktree))
    return run._replace(stage=Stage.DEVELOP if task.staged else None)


def _send_back(tx: Tx, task: TaskRow, row: MergeRow, job: Job, report: Report) -> None:
    bot, base = job.run.bot, job.work.base
    tx.update(MERGE, row.id, conflicts=json.dumps([*report.conflicts]), sent_at=report.commit)
    summary, _, output = report.why.partition("\n")
    if tx.value(lookup.NEXT_MESSAGE, task_id=task.id) and not report.conflicts:
        return merge_states.withdraw_for_new_work(tx, row)
    if row.returns >= job.run.board.max_returns:
        tries = f"it has gone back to {bot} {pluralize(row.returns, 'time')} (max_returns)"
        return _give_up(tx, task, row, f"{summary}, and {tries}\n{output}")
    template = _CONFLICT if report.conflicts else _UNVERIFIED
    text = template.format(base=base, files="\n".join(report.conflicts), why=report.why)
    try:
        with tx.savepoint():
            workflows.of(task).send_back(tx, task, bot, text)
    except BusError as error:
        return _give_up(tx, task, row, f"{summary}, and it cannot go back to {bot}: {error}")
    sent = tx.all(lookup.NEWEST_MESSAGE, task_id=task.id)[0]
    detail = f"went back to {bot}, as {report.why}"
    again = {"message_id": sent.id, "returns": row.returns + 1}
    return merge_states.change(tx, row, MergeState.SENT_BACK, detail, **again)


def _give_up(tx: Tx, task: TaskRow, row: MergeRow, why: str) -> None:
    merge_states.change(tx, row, MergeState.NEEDS_PERSON, merge_states.not_merged(task.id, why))
    workflows.of(task).merge_ended(tx, task, f"It was not merged: {why}")


def _discarded(tx: Tx, task: TaskRow, row: MergeRow, report: Report) -> None:
    if report.state is MergeState.NEEDS_PERSON:
        checkouts.update(tx, task.id, state=WorkState.UNMERGED)
        merge_states.change(tx, row, report.state, f"was not discarded: {report.why}")
    else:
        tx.update(TASK, task.id, worktree=None)
        checkouts.update(tx, task.id, state=WorkState.DISCARDED)
        cleared = {"conflicts": "[]", "sent_at": None, "fixes": ""}
        merge_states.change(tx, row, MergeState.CANCELLED, "was discarded", **cleared)
