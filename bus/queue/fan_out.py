"""The card of messages that were sent together. It has none itself, and follows its children."""

from collections.abc import Sequence

from sqlalchemy import select

from bus.base.states import EventKind, Kind, State
from bus.core import events, lookup, moves, tasks
from bus.queue import subtasks
from bus.store.models import BOARD, TASK, TaskRow
from bus.store.sql import among, arg
from bus.store.transaction import Tx

_UNFINISHED = (State.QUEUED, State.RUNNING, State.WAITING)
_IS_MEMBER = (TASK.c.root_id == arg("id")) & (TASK.c.parent_id == arg("id"))
_MEMBERS = TASK.select().where(_IS_MEMBER).order_by(TASK.c.id)
# The card takes the first of these states that applies to any of its children.
_A_MEMBER = {
    states[0]: select(TASK.c.id).where(_IS_MEMBER, among(TASK.c.state, states)).limit(1)
    for states in ((State.RUNNING, *_UNFINISHED), (State.DONE,), (State.FAILED,))
}


def group(tx: Tx, refs: Sequence[str]) -> None:
    """Put new tasks under one card. What an agent sends from its own card is under that already."""
    rows = [lookup.task(tx, ref) for ref in refs]
    rows = [row for row in rows if row.kind == Kind.REQUEST and not (row.root_id or row.delegates)]
    if len(rows) < 2 or len({(row.board_id, row.private_to) for row in rows}) > 1:
        return
    first = rows[0]
    id = tasks.create(
        tx,
        Kind.REQUEST,
        first.title,
        tx.require(BOARD, first.board_id),
        private_to=first.private_to,
        fans_out=True,
        delegates=True,
    )
    for row in rows:
        tx.update(TASK, row.id, parent_id=id, root_id=id)
    events.emit(tx, EventKind.CREATED, card := tx.require(TASK, id))
    _follow(tx, card)


def members(tx: Tx, task: TaskRow) -> list[TaskRow]:
    """Return the tasks that a card stands for: its children if it fans out, or else itself."""
    return (follows_children(task) and children(tx, task)) or [task]


def children(tx: Tx, card: TaskRow) -> list[TaskRow]:
    return tx.all(_MEMBERS, id=card.id)


def follow(tx: Tx, child: TaskRow) -> None:
    """Update the card above a task that has been given a message, or whose message has ended."""
    if child.root_id and follows_children(card := tx.require(TASK, child.root_id)):
        _follow(tx, card)


def follows_children(card: TaskRow) -> bool:
    """A card that has been sent a message of its own is from then on like any other."""
    return bool(card.fans_out and not card.pending_from)


def _follow(tx: Tx, card: TaskRow) -> None:
    found = (state for state, query in _A_MEMBER.items() if tx.value(query, id=card.id))
    if (state := next(found, State.CANCELLED)) == card.idle_state:
        return
    event = "started" if state is State.RUNNING else "idle"
    changes = moves.for_event(
        tx, card, subtasks.event_for(tx, card) if state is State.DONE else event
    )
    events.emit(tx, EventKind.CHANGED, tasks.settle(tx, card, idle_state=state, **changes), state)
