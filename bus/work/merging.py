"""Operations that decide what becomes of a task's work: merge it, keep it or discard it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from sqlalchemy import select

from bus.base.operation import Steps, Who, operation, procedure, reading
from bus.base.states import MergeState, Topic, WorkState
from bus.base.times import countdown
from bus.core import checkouts, current, hosts, lookup, merges, tasks, workflows
from bus.core.caller import Caller
from bus.core.checkouts import Changes
from bus.core.lookup import Ref
from bus.core.merges import Merge
from bus.errors import Brake, Forbidden, Invalid, NotFound, Refused, StoreError
from bus.queue import completion, merge_states, subtasks, waiting
from bus.store.models import CHECKOUT, MERGE, TASK, CheckoutRow, MergeRow, TaskRow
from bus.store.sql import arg
from bus.store.transaction import Tx
from bus.work import branches

MOST_AT_ONCE = 1000

_NOTHING_TO_DO = {
    WorkState.EMPTY: "has nothing to merge into {base}",
    WorkState.MERGED: "is already in {base}",
}
_OWNER = select(TASK.c.id).where(TASK.c.worktree.is_not(None), TASK.c.branch == arg("branch"))


@dataclass(frozen=True, slots=True)
class Discarded:
    task: str
    changes: Changes
    ref: str  # where its commits stay, in its repository
    repository: str


@operation(writes=True, who=Who.LOCAL, team=True)
def merge(tx: Tx, ids: Sequence[Ref], into: str | None = None) -> list[Merge]:
    """Queue each task's work to be verified and merged into its base, or into the branch `into`.

    An agent may merge only into its own task's branch. If any is refused, none is queued.
    """
    found = []
    for task in _tasks(tx, ids):
        work = branches.require(tx, task)
        _require_permission(tx, task, work, into)
        if into and into != work.base:
            work = _change_base(tx, task, into)
        if not merges.under_way(tx, task):
            _enqueue(tx, task, work)
        if (run := current.own_run(tx)) and run.agent:
            tx.update(MERGE, task.id, owed_to=run.message_id, given_to=None)
            tx.update(TASK, run.task_id, delegates=True)
        found.append(_view(tx, tx.require(MERGE, task.id)))
        _decided(tx, task.id)
    return found


@procedure(Topic.MERGE, who=Who.LOCAL, team=True)
def await_merges(
    caller: Caller, ids: Sequence[Ref], seen: Sequence[str] = (), timeout: float | None = None
) -> Steps[list[Merge]]:
    """Wait until the tasks' merges have all ended, or their summaries differ from those `seen`.

    An agent's wait also ends if one of them cannot go on until its turn does.
    """
    left, renew_in = countdown(timeout), countdown(0)
    found, earlier = caller(_read, ids), None
    try:
        while left() > 0 and not all(one.ended for one in found):
            if caller.actor.run and (found != earlier or renew_in() <= 0):
                found, renew_in = caller(_wait_in_run, ids), countdown(waiting.RENEW_EVERY)
            is_news = seen and [*seen] != [one.summary for one in found]
            if is_news or any(one.after_your_turn for one in found):
                break
            earlier = found
            yield left()
            with suppress(StoreError):  # a brief outage does not end the wait
                found = caller(_read, ids)
    finally:
        if caller.actor.run:
            with suppress(StoreError, Forbidden):  # the wait then expires by itself
                caller(_end_wait, found)
    return found


@operation(writes=True, who=Who.PERSON, team=True)
def keep(tx: Tx, id: Ref) -> Changes:
    """Mark a task's work as knowingly left unmerged, and cancel any merge. Its branch stays."""
    task = lookup.task(tx, id)
    if branches.require(tx, task).state == WorkState.UNMERGED:
        if merges.of(tx, task):
            row = tx.require(MERGE, task.id)
            _withdraw(tx, task, row, f"{tx.actor.name} chose to keep it on its branch")
        checkouts.update(tx, task.id, "kept unmerged", state=WorkState.KEPT)
        _decided(tx, task.id)
    return checkouts.view(tx.require(CHECKOUT, task.id))


@operation(writes=True, who=Who.PERSON, team=True)
def discard(tx: Tx, id: Ref) -> Discarded:
    """Stop a task, and delete its worktree and branch. Its commits stay under the returned `ref`."""
    task = lookup.task(tx, id)
    work = branches.require(tx, task)
    if work.state == WorkState.MERGED:
        raise Refused(f"{lookup.task_ref(task.id)} is in {work.base}, so git must take it out.")
    if work.state != WorkState.DISCARDED:
        why = f"{tx.actor.name} discarded its work"
        if row := merges.under_way(tx, task):
            _withdraw(tx, task, row, why)
        completion.cancel_all(tx, workflows.of(task).halt(tx, tx.require(TASK, task.id), why), why)
        merges.begin(tx, task, MergeState.DISCARDING, "is being discarded")
        checkouts.update(tx, task.id, "discarded", state=WorkState.DISCARDED)
        task = tasks.settle(tx, tx.require(TASK, task.id), merging=True)
        workflows.of(task).merge_ended(tx, task, f"{why}.")
        _decided(tx, task.id)
    changes = checkouts.view(tx.require(CHECKOUT, task.id))
    return Discarded(lookup.task_ref(task.id), changes, discarded_ref(work), work.repository)


def discarded_ref(work: CheckoutRow) -> str:
    return f"refs/discarded/{work.branch}"


def cancel(tx: Tx, task: TaskRow) -> bool:
    """Cancel a task's merge. Return False if none is under way."""
    if not (row := merges.under_way(tx, task)):
        return False
    _require_permission(tx, task, branches.require(tx, task), None)
    _withdraw(tx, task, row, f"{tx.actor.name} cancelled the merge")
    return True


def _decided(tx: Tx, task_id: int) -> None:
    """Move on the cards that waited for a decision about this task's work."""
    task = tx.require(TASK, task_id)
    workflows.of(task).work_changed(tx, task)
    subtasks.reconsider(tx, task)


def _withdraw(tx: Tx, task: TaskRow, row: MergeRow, why: str) -> None:
    """Cancel a merge. If it is running, it holds its task until its host has stopped it."""
    merge_states.change(tx, row, MergeState.CANCELLED, f"was not merged: {why}")
    if row.state == MergeState.SENT_BACK and row.message_id:
        completion.cancel(tx, lookup.message(tx, row.message_id), why)
    if row.token and hosts.bound_to(tx, task) and not _is_served(tx, task):
        tx.update(MERGE, row.id, token=None, open=False)
        tasks.settle(tx, task, merging=False)
    workflows.of(task).merge_ended(tx, tx.require(TASK, task.id), f"{why}.")


def _tasks(tx: Tx, ids: Sequence[Ref]) -> list[TaskRow]:
    if not 0 < len(ids) <= MOST_AT_ONCE:
        raise Invalid(f"Name from 1 to {MOST_AT_ONCE:,} tasks.")
    found = {task.id: task for task in (lookup.task(tx, id) for id in ids)}
    return [*found.values()]


def _require_permission(tx: Tx, task: TaskRow, work: CheckoutRow, into: str | None) -> None:
    run = current.own_run(tx)
    is_lead = run and not run.outcome and run.task_id == work.base_task_id and not into
    if tx.actor.is_agent and not is_lead:
        raise Forbidden(
            f"Only a person may merge {lookup.task_ref(task.id)} into {into or work.base}. An agent "
            "merges only its subtasks, into its own task's branch."
        )


def _change_base(tx: Tx, task: TaskRow, into: str) -> CheckoutRow:
    if row := merges.under_way(tx, task):
        ref = lookup.task_ref(task.id)
        raise Refused(f"{ref} {merges.view(tx, row).summary}. `bus cancel {ref}` stops that.")
    if into == task.branch or len(into) > 255 or not into.isprintable():
        raise Invalid(f"{into[:80]!r} is not a branch that it can merge into.")
    owner = tx.value(_OWNER, branch=into)
    checkouts.update(tx, task.id, base=into, base_task_id=owner)
    return tx.require(CHECKOUT, task.id)


def _enqueue(tx: Tx, task: TaskRow, work: CheckoutRow) -> None:
    ref = lookup.task_ref(task.id)
    if work.state == WorkState.DISCARDED:
        raise Refused(f"{ref}'s work was discarded. Its commits are in {discarded_ref(work)}.")
    if branches.is_busy(tx, task):
        raise Refused(
            f"{ref} is {task.state}, so its work is not finished. Wait for its answer, or cancel it."
        )
    if task.merging:
        raise Refused(f"{ref}'s last merge is still stopping. Try again in a moment.")
    if not work.base:
        raise Refused(
            f"{ref} started from a tag or a detached commit, so it has no branch to merge into. "
            f"Name one: `bus merge {ref} --into BRANCH`."
        )
    # Someone may have worked in its folder since, so a dispatcher looks, if there is one.
    if work.state in _NOTHING_TO_DO and not (task.worktree and _is_served(tx, task)):
        merges.begin(tx, task, MergeState.MERGED, nothing_to_do(work))
    else:
        merges.enqueue(tx, task)


def nothing_to_do(work: CheckoutRow) -> str:
    return _NOTHING_TO_DO[WorkState(work.state)].format(base=work.base)


def _is_served(tx: Tx, task: TaskRow) -> bool:
    return any(hosts.bound_to(tx, task) in (None, row.host) for row in hosts.live(tx))


def _view(tx: Tx, row: MergeRow) -> Merge:
    shown, task = merges.view(tx, row), tx.require(TASK, row.id)
    if shown.ended or _is_served(tx, task):
        return shown
    where = f" on {task.host}" if hosts.bound_to(tx, task) else ""
    why = f"no daemon is running{where}. It goes on once `bus serve` does."
    return replace(shown, summary=f"{shown.summary.rstrip('.')}, but {why}", unserved=True)


def _rows(tx: Tx, ids: Sequence[Ref]) -> list[MergeRow]:
    rows = {task.id: tx.get(MERGE, branches.require(tx, task).id) for task in _tasks(tx, ids)}
    if missing := [lookup.task_ref(id) for id, row in rows.items() if not row]:
        raise NotFound(f"Nobody has asked to merge {missing[0]}.")
    return [*filter(None, rows.values())]


@reading
def _read(tx: Tx, ids: Sequence[Ref]) -> list[Merge]:
    return [_view(tx, row) for row in _rows(tx, ids)]


def _wait_in_run(tx: Tx, ids: Sequence[Ref]) -> list[Merge]:
    """Free the caller's slot while it waits, and mark each merge that its own turn holds up."""
    waiting.begin(tx)
    return [replace(_view(tx, row), after_your_turn=_is_held_up(tx, row)) for row in _rows(tx, ids)]


def _is_held_up(tx: Tx, row: MergeRow) -> bool:
    try:
        if row.state == MergeState.SENT_BACK:
            with tx.savepoint():
                waiting.begin(tx, message_id=row.message_id)
    except Brake:  # its bot has no slot but the caller's
        return True
    return row.state == MergeState.WAITING


def _end_wait(tx: Tx, found: Sequence[Merge]) -> None:
    """End the caller's wait. It need not be resumed with the outcomes that it now has."""
    if run := current.own_run(tx):
        waiting.end_all_for(tx)
        for row, shown in zip(_rows(tx, [one.task for one in found]), found, strict=True):
            waiting.end_all_for(tx, message_id=row.message_id)
            if shown.ended and row.owed_to == run.message_id:
                tx.update(MERGE, row.id, owed_to=None)
