"""`Card`: what a listing shows of a task."""

import re
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import case, exists, func, select

from bus.base.states import Hold, Kind, Role, Stage, State, WorkState
from bus.base.text import one_line
from bus.board import thread_requests
from bus.core import (
    access,
    boards,
    checkouts,
    decisions,
    lookup,
    merges,
    unmerged,
)
from bus.core.checkouts import Changes
from bus.core.decisions import Decision
from bus.core.merges import Merge
from bus.queue import delegation
from bus.store.models import (
    CHECKOUT,
    OUTBOX,
    TASK,
    THREAD,
    DecisionRow,
    TaskRow,
    ThreadRow,
)
from bus.store.rows import only
from bus.store.sql import arg, in_list, limited
from bus.store.transaction import Tx
from bus.work import logs

CHILDREN_SHOWN = 20
CACHED_EXCERPTS = 5000


@dataclass(slots=True, kw_only=True)
class Card:
    id: str
    board: str
    title: str
    column: str
    column_id: int
    role: Role | None
    state: State
    waits_for: Hold | None
    note: str | None
    assignee: str | None
    kind: Kind
    parent: str | None
    branch: str | None
    last_message: str | None
    step: str | None  # what its running agent is doing
    staged: bool
    stage: Stage | None
    gate: Decision | None  # the gate that it waits at
    question: str | None  # its first open question
    permission: Decision | None  # that question, if it is a permission that fits whole on a card
    thread: str | None
    source: str | None  # the program that the thread lives in
    handle: str | None  # the name that messages to the thread go to
    url: str | None
    moving_to: str | None  # the column that it moves to once the thread's program agrees
    trouble: str | None
    removed: bool
    created_at: float
    moved_at: float
    # Up to 20, with the active, failed and unmerged first.
    children: list["Card"] = field(default_factory=list)
    child_count: int = 0
    failed_children: int = 0
    waiting_on: list[str] = field(default_factory=list)  # the bots that it has delegated to
    changes: Changes | None = None  # the work on its branch, if it has had a worktree
    merge: Merge | None = None
    stamp: str | None = None  # of its own work, for `finish`
    unmerged_children: int = 0  # its subtasks with unmerged work, at any depth
    excerpt: str | None = None  # what a search matched, unless that is its title or a label
    marks: list[tuple[int, int]] = field(default_factory=list)  # the matches in `excerpt`

    @property
    def is_unmerged(self) -> bool:
        return bool(self.changes and self.changes.state is WorkState.UNMERGED)


_OPENING_HEADING = re.compile(r"\A\s*#+ .*\n\s*(?=\S)")  # the text under it says more
_NEWEST = only(lookup.NEWEST_MESSAGE, "id", "created_at", "finished_at")
_EXCERPT = select(lookup.EXCERPT).where(OUTBOX.c.id == arg("id"))
_excerpts: dict[tuple[int, float, float | None], str] = {}
_IS_CHILD = (TASK.c.root_id == arg("root_id")) & ~TASK.c.removed & access.in_scope()
_IS_FAILED = TASK.c.state == State.FAILED
_IS_UNMERGED = TASK.c.branch.is_not(None) & exists().where(
    CHECKOUT.c.id == TASK.c.id, CHECKOUT.c.state == WorkState.UNMERGED
)
_ACTIVE_FIRST = case(
    (TASK.c.hold == Hold.PERSON, 0),
    (TASK.c.state == State.RUNNING, 1),
    (_IS_FAILED, 2),
    (_IS_UNMERGED, 3),
    else_=4,
)
_CHILDREN = limited(TASK.select().where(_IS_CHILD).order_by(_ACTIVE_FIRST, TASK.c.id.desc()))
_CHILD_COUNT = select(func.count()).where(_IS_CHILD)
_FAILED_COUNT = _CHILD_COUNT.where(_IS_FAILED)
_THREADS = THREAD.select().where(in_list(THREAD.c.id, "ids"))


def cards(tx: Tx, rows: list[TaskRow]) -> list[Card]:
    """Return a card for each task."""
    ids = [task.id for task in rows if task.kind == Kind.THREAD]
    threads = {row.id: row for row in tx.all(_THREADS, ids=str(ids))} if ids else {}
    pairs = ((task, threads.get(task.id)) for task in rows)
    return [Card(**card_fields(tx, *access.redacted(tx, *pair))) for pair in pairs]


def card_fields(tx: Tx, task: TaskRow, thread: ThreadRow | None) -> dict[str, Any]:
    layout = boards.layout(tx, task.board_id)
    column = layout.by_id[task.column_id]
    reads_all = access.may_read_task(tx, task)  # the children and last message may be other bots'
    last = (thread and thread.last_message) or (_last_message(tx, task) if reads_all else None)
    of_root, children = {"root_id": task.id, "scope": access.scope(tx)}, []
    if reads_all and not task.root_id:
        children = tx.all(_CHILDREN, limit=CHILDREN_SHOWN, **of_root)
    waits = reads_all and task.hold == Hold.ANSWERS
    may_have_children = children or (task.root_id and task.delegates)
    below = unmerged.readable(tx, unmerged.below(tx, task)) if may_have_children else []
    changes = checkouts.changes(tx, task) if reads_all else None
    has_more = len(children) == CHILDREN_SHOWN
    may_have_decisions = task.questions or task.staged or task.kind == Kind.CARD
    pending = tx.all(decisions.OPEN_ON_TASK, task_id=task.id) if may_have_decisions else []
    asked = [row for row in pending if access.may_read_decision(tx, row)]
    question = next((row for row in asked if row.kind != "gate"), None)
    return {
        "id": lookup.task_ref(task.id),
        "board": layout.name,
        "title": task.title,
        "column": column.name,
        "column_id": column.id,
        "role": column.role and Role(column.role),
        "state": State(task.state),
        "waits_for": task.hold and Hold(task.hold),
        "note": task.note,
        "assignee": task.assignee,
        "kind": Kind(task.kind),
        "parent": task.parent_id and lookup.task_ref(task.parent_id),
        "branch": task.branch,
        "last_message": last and one_line(_OPENING_HEADING.sub("", last), 200),
        "step": logs.step(tx, task),
        "staged": bool(task.staged),
        "stage": task.stage and Stage(task.stage),
        "gate": next((decisions.view(row) for row in asked if row.kind == "gate"), None),
        "question": question and one_line(question.text, 200),
        "permission": decisions.view(question) if question and _fits_a_card(question) else None,
        "thread": thread and thread.external_id,
        "source": thread and thread.source,
        "handle": thread and thread.handle,
        "url": thread and thread.url,
        "moving_to": thread_requests.destination(tx, task, thread),
        "trouble": thread and thread.trouble,
        "removed": bool(task.removed),
        "created_at": task.created_at,
        "moved_at": task.moved_at,
        "children": cards(tx, children) if children else [],
        "child_count": tx.value(_CHILD_COUNT, **of_root) if has_more else len(children),
        "failed_children": tx.value(_FAILED_COUNT, **of_root) if children else 0,
        "waiting_on": tx.values(delegation.AWAITED_BOTS, cause=task.pending_from) if waits else [],
        "changes": changes,
        "merge": changes and merges.of(tx, task),
        "stamp": unmerged.stamp(tx, [task]) if changes else None,
        "unmerged_children": len(below),
    }


def _fits_a_card(row: DecisionRow) -> bool:
    text = row.text + (row.document or "")
    return row.kind == "permission" and len(text) <= 300 and text.count("\n") < 8


def _last_message(tx: Tx, task: TaskRow) -> str | None:
    """Return the start of a task's newest message, or of its answer or error.

    It is cached until the message ends, as the database may read megabytes to return it.
    """
    if not (message := tx.one(_NEWEST, task_id=task.id)):
        return None
    key = message.id, message.created_at, message.finished_at
    if (excerpt := _excerpts.get(key)) is None:
        if len(_excerpts) >= CACHED_EXCERPTS:
            _excerpts.clear()
        excerpt = _excerpts[key] = tx.value(_EXCERPT, id=message.id)
    return excerpt
