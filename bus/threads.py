"""Outside threads, whose lifecycle events make and move cards."""

from typing import Any, Literal

from bus import boards, decisions, endings, events, faces, lookup, moves, tasks
from bus.actor import bot_name
from bus.errors import Forbidden, Invalid
from bus.faces import Card
from bus.models import BOARD, TASK
from bus.operation import operation
from bus.states import Kind, Role, State
from bus.store.sql import Row
from bus.store.transaction import Tx
from bus.text import one_line

Lifecycle = Literal["created", "started", "waiting", "idle", "failed", "archived", "deleted"]
LONGEST_ID = 200

_RESTS = {
    "started": State.RUNNING,
    "waiting": State.WAITING,
    "idle": State.IDLE,
    "failed": State.FAILED,
    "archived": State.DONE,
    "deleted": State.CANCELLED,
}


@operation(writes=True)
def thread(
    tx: Tx,
    event: Lifecycle,
    id: str,
    title: str | None = None,
    board: str | None = None,
    parent: str | None = None,
    message: str | None = None,
    branch: str | None = None,
    source: str | None = None,
    addressable: bool = False,
) -> Card:
    """Report what a thread did. `addressable` gives its card a name that messages can be sent to."""
    task = ensure(tx, id, title=title, board=board, source=source and bot_name(source))
    facts: dict[str, Any] = {
        "title": title and one_line(title, tasks.LONGEST_TITLE),
        "last_message": message and one_line(message, 2000),
        "branch": branch and one_line(branch, 200),
    }
    if addressable and not task.handle:
        facts["handle"] = facts["assignee"] = _free_handle(tx, task)
    if parent:
        task = adopt(tx, task, _parent(tx, task, parent))
    report(tx, task, event, **{name: value for name, value in facts.items() if value})
    return faces.card(tx, tx.get(TASK, task.id))


def ensure(
    tx: Tx, id: str, *, title: str | None, board: Row | str | None, source: str | None
) -> Row:
    """The thread's task, made if it is new. `board` is a row, a name or a path."""
    id = id.strip()
    if not id or len(id) > LONGEST_ID or not id.isprintable():
        raise Invalid(f"A thread's id is up to {LONGEST_ID} printable characters.")
    if task := tx.one(lookup.BY_THREAD, thread=id):
        if not lookup.reaches(tx, task):
            raise Forbidden(f"Thread {id} is not {tx.actor.name}'s.")
        return task
    row = board if isinstance(board, tuple) else boards.ensure(tx, board)
    name = (title or "").strip() or id
    task = tx.get(TASK, tasks.create(tx, Kind.THREAD, name, row, thread=id, source=source))
    events.emit(tx, "created", task)
    return task


def report(tx: Tx, task: Row, event: str, **facts: Any) -> None:
    """Apply an event and what is known of the thread. What changes nothing leaves no trace."""
    if event == "deleted":
        task = _let_go(tx, task)
        facts["removed"] = True
    elif event == "archived" and tx.actor.is_agent:
        # It is asking for Done, which is a person's to give.
        event, facts = "idle", facts | _to_review(tx, task)
    if event in _RESTS:
        facts = {"rest": _RESTS[event]} | moves.after(tx, task, event) | facts
    changes = {name: value for name, value in facts.items() if getattr(task, name) != value}
    if changes:
        tasks.settle(tx, task, **changes)
        happened = "rest" in changes or "column_id" in changes
        events.emit(tx, {"waiting": "blocked"}.get(event, event) if happened else "changed", task)


def adopt(tx: Tx, task: Row, parent: Row) -> Row:
    """Roll a task, and all that is under it, up under its parent's top-level card."""
    root_id = parent.root_id or parent.id
    if (task.parent_id, task.root_id) == (parent.id, root_id):
        return task
    family = [task, *descendants(tx, task)]
    if parent.id in {member.id for member in family}:
        raise Invalid("A thread cannot be its own ancestor.")
    for member in family:
        tx.update(TASK, member.id, root_id=root_id)
    tx.update(TASK, task.id, parent_id=parent.id)
    events.emit(tx, "changed", parent)
    return tx.get(TASK, task.id)


def descendants(tx: Tx, task: Row) -> list[Row]:
    children: dict[int, list[Row]] = {}
    for row in tx.all(tasks.CHILDREN, root_id=task.root_id or task.id):
        children.setdefault(row.parent_id, []).append(row)
    found = [task]
    for row in found:
        found += children.pop(row.id, [])
    return found[1:]


def _parent(tx: Tx, task: Row, ref: str) -> Row:
    if ref[:1] == "t" and lookup.names_message(ref[1:]) and tx.get(TASK, int(ref[1:])):
        return tx.one(lookup.BY_THREAD, thread=ref) or lookup.task(tx, ref)
    return ensure(tx, ref, title=None, board=tx.get(BOARD, task.board_id), source=task.source)


def _to_review(tx: Tx, task: Row) -> dict[str, Any]:
    review = boards.layout(tx, task.board_id).by_role.get(Role.REVIEW)
    return (
        moves.to(tx, review)
        if review and moves.after(tx, task, "archived") and review.id != task.column_id
        else {}
    )


def _let_go(tx: Tx, task: Row) -> Row:
    """The thread is gone: nothing more is owed to it, and its children stand by themselves."""
    why = "Its thread was deleted"
    endings.cancel_all(tx, task, why)
    for message in tx.all(lookup.PENDING_FOR, bot=task.handle):
        endings.cancel(tx, message, why)
    for row in tx.all(decisions.OPEN_ON_TASK, task_id=task.id):
        decisions.close(tx, task, row.id, None)
    for child in [] if task.root_id else descendants(tx, task):
        if child.parent_id == task.id:
            for member in descendants(tx, child):
                tx.update(TASK, member.id, root_id=child.id)
            tx.update(TASK, child.id, parent_id=None, root_id=None)
    tx.update(TASK, task.id, questions=0)
    return tx.get(TASK, task.id)


def _free_handle(tx: Tx, task: Row) -> str:
    handle = f"{(task.source or 'session')[:40]}-{task.id}"
    while handle in tx.settings.bots:
        handle += "s"
    return handle
