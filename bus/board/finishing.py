"""Finish a card that has unmerged work: merge the work, keep it or discard it."""

from dataclasses import dataclass
from typing import Literal

from bus.base.operation import Who, operation
from bus.base.states import Role, WorkState
from bus.board import cards, task_views
from bus.board.task_views import TaskView
from bus.core import boards, checkouts, decisions, lookup, unmerged
from bus.core.lookup import Ref
from bus.errors import Refused
from bus.staged import offers
from bus.store.models import CHECKOUT, TASK, DecisionRow, TaskRow
from bus.store.transaction import Tx
from bus.work import merging

Choice = Literal["merge", "keep", "discard"]

DISCARDING = (
    "Discarding stops any run, and deletes the branch and the worktree, ignored files and all. "
    "Only the commits can be recovered, from refs/discarded/."
)


@dataclass(frozen=True, slots=True)
class WorkQuestion:
    """What to ask a person who moves a card to Done."""

    merges: list[str]  # the tasks that a merge would take
    question: str
    warning: str  # what discarding would lose
    stamp: str


@operation(who=Who.PERSON)
def unmerged_work(tx: Tx, id: Ref) -> WorkQuestion:
    """Describe the unmerged work on a card and under it, with the `stamp` that `finish` takes."""
    task = lookup.task(tx, id)
    rows = _all_work(tx, task)
    question = f"{unmerged.describe(tx, rows)}\nMerge it, keep it on its branch, or discard it?"
    merges = [lookup.task_ref(row.id) for row in with_bases(tx, task, rows)]
    return WorkQuestion(merges, question, warning(tx, rows), unmerged.stamp(tx, rows))


@operation(writes=True, who=Who.PERSON, team=True)
def finish(tx: Tx, id: Ref, work: Choice, stamp: str | None = None) -> TaskView:
    """Merge, keep or discard the unmerged work on a card and under it, and move the card to Done.

    With a `stamp`, it acts on exactly the work that was shown, and refuses if that has changed.
    """
    task = lookup.task(tx, id)
    rows = shown(tx, task, stamp)
    refs = [lookup.task_ref(row.id) for row in rows]
    if work == "merge":
        if task.fans_out and sum(row.parent_id == task.id for row in rows) > 1:
            raise Refused("Its attempts are at the same work, so open it and merge one of them.")
        merging.merge(tx, [lookup.task_ref(row.id) for row in with_bases(tx, task, rows)])
        if boards.role_of(tx, task) != Role.DONE:
            tx.update(TASK, task.id, finished_itself=True)  # once the merges have ended
        return task_views.recent_view(tx, task.id, f"The merge of {', '.join(refs)} is queued.")
    for ref in reversed(refs):
        (merging.keep if work == "keep" else merging.discard)(tx, ref)
    task = tx.require(TASK, task.id)
    done = boards.layout(tx, task.board_id).by_role.get(Role.DONE)
    if done and not task.removed and not unmerged.on_card(tx, task):
        cards.move(tx, done.id, lookup.task_ref(task.id))
    how = "kept unmerged" if work == "keep" else "discarded"
    return task_views.recent_view(tx, task.id, f"The work of {', '.join(refs)} is {how}.")


def answer_offer(tx: Tx, task: TaskRow, offer: DecisionRow, answer: str, feedback: str) -> None:
    """Merge or keep the work of a staged card that has passed validation."""
    decisions.close(tx, task, offer.id, answer, feedback or None)
    choice: Choice = "merge" if answer == offers.MERGE else "keep"
    finish(tx, lookup.task_ref(task.id), choice, offers.stamp_of(offer))


def shown(tx: Tx, task: TaskRow, stamp: str | None) -> list[TaskRow]:
    """Return the tasks whose work a stamp stands for: the card's own, or all on it and under it."""
    if task in unmerged.open_work(tx, task) and stamp == unmerged.stamp(tx, [task]):
        return [task]
    rows = _all_work(tx, task)
    if stamp not in (None, unmerged.stamp(tx, rows)):
        ref = lookup.task_ref(task.id)
        raise Refused(f"{ref}'s work has changed since you were shown it, so nothing was done.")
    return rows


def warning(tx: Tx, rows: list[TaskRow]) -> str:
    """Say what discarding the tasks' work would lose."""
    return f"{unmerged.describe(tx, rows)}\n{DISCARDING}"


def _all_work(tx: Tx, task: TaskRow) -> list[TaskRow]:
    if rows := unmerged.readable(tx, unmerged.on_card(tx, task)):
        return rows
    own = checkouts.of(tx, task)
    how = f" Its own is {own.state}." if own and own.state != WorkState.EMPTY else ""
    raise Refused(f"{lookup.task_ref(task.id)} has no unmerged work to decide on.{how}")


def with_bases(tx: Tx, card: TaskRow, rows: list[TaskRow]) -> list[TaskRow]:
    """Add the tasks on the card whose branches this work goes into. They are merged after it."""
    found = {row.id: row for row in rows}
    for row in rows:
        base = tx.require(CHECKOUT, row.id).base_task_id
        for above in unmerged.ancestors(tx, row) if row.id != card.id else ():
            if above.id == base and (own := checkouts.of(tx, above)):
                found[above.id] = above
                base = own.base_task_id
            if above.id == card.id:
                break
    return [*found.values()]
