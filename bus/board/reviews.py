"""A person's review of a task's changes: mark them as read, or send comments to its bot."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import StringConstraints

from bus.base.operation import Who, operation
from bus.base.states import Stage
from bus.base.text import visible, visible_line
from bus.board import compose, task_views
from bus.board.task_views import TaskView
from bus.core import checkouts, lookup
from bus.core.lookup import Ref
from bus.errors import Invalid, NotFound
from bus.staged import gates, transitions
from bus.store.models import BRIEF, CHECKOUT, CheckoutRow, TaskRow
from bus.store.transaction import Tx

Commit = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{40,64}$")]


@dataclass(frozen=True, slots=True)
class LineComment:
    path: str
    line: int
    quote: str  # the line's text
    text: str
    removed: bool = False  # the line is of the old file
    commit: Commit | None = None  # that was being read, if not the review's `head`


@operation(writes=True, who=Who.PERSON, team=True)
def mark_reviewed(tx: Tx, id: Ref, head: Commit | None = None) -> TaskView:
    """Record that a person has read a task's changes, up to the commit `head` or else all."""
    task = lookup.task(tx, id)
    _mark(tx, task, head)
    return task_views.recent_view(tx, task.id)


@operation(writes=True, who=Who.PERSON, team=True)
def request_changes(
    tx: Tx,
    id: Ref,
    text: str = "",
    comments: Sequence[LineComment] = (),
    head: Commit | None = None,
) -> TaskView:
    """Send a review to a task's bot, in its session. A staged card goes back to be developed.

    `head` is the commit that was reviewed.
    """
    task = lookup.task(tx, id)
    parts = [text.strip(), *(_describe(one) for one in comments if one.text.strip())]
    if not any(parts):
        raise Invalid("Say what should change: comment on a line, or write a few words.")
    row = _mark(tx, task, head)
    heading = f"Please make these changes to your work on `{row.branch}`."
    review = "\n\n".join(filter(None, [heading, *parts]))
    approved = task.staged and transitions.is_approved(tx.require(BRIEF, task.id))
    if not approved or task.stage == Stage.DEVELOP:
        return compose.respond(tx, id, review)
    if gate := transitions.open_gate(tx, task):
        transitions.answer_gate(tx, task, gate, gates.DEVELOP, gates.SEND_BACK, review)
    else:
        halted = transitions.halt(tx, task, "Changes were requested")
        transitions.pass_gate(tx, halted, gates.DEVELOP, review)
    return task_views.recent_view(tx, task.id)


def _mark(tx: Tx, task: TaskRow, head: str | None) -> CheckoutRow:
    if not (row := tx.get(CHECKOUT, task.id)):
        raise NotFound(f"{lookup.task_ref(task.id)} has had no worktree, so it has no changes.")
    checkouts.update(tx, task.id, "reviewed", reviewed=head or row.head)
    return row


def _describe(comment: LineComment) -> str:
    place = f"{'removed ' if comment.removed else ''}line {comment.line}"
    if comment.commit:
        place += f" as of commit {comment.commit[:12]}"
    path, quote = visible_line(comment.path), visible(comment.quote)
    # Longer than any run of backticks inside, so that both stay text.
    fence = "`" * max([2, *map(len, re.findall("`+", path + quote))]) + "`"
    name = f"{fence} {path} {fence}" if "`" in path else f"`{path}`"
    return f"{name}, {place}:\n{fence}\n{quote}\n{fence}\n{comment.text.strip()}"
