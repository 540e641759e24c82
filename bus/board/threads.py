"""Create and move the cards of outside threads, as their lifecycle events are reported."""

from typing import Any, Literal

from bus.base.actor import bot_name
from bus.base.operation import operation
from bus.base.states import EventKind, Kind, Role, State
from bus.base.text import one_line
from bus.board import task_views, thread_requests
from bus.board.task_views import TaskView
from bus.core import access, boards, card_texts, current, decisions, events, lookup, moves, tasks
from bus.errors import Forbidden, Invalid
from bus.queue import completion
from bus.store import kv
from bus.store.models import BOARD, TASK, THREAD, BoardRow, ColumnRow, TaskRow, ThreadRow
from bus.store.sql import arg
from bus.store.transaction import Tx

Lifecycle = Literal["created", "started", "waiting", "idle", "failed", "archived", "deleted"]
MAX_ID_LENGTH = 200

_IDLE_STATES = {
    "started": State.RUNNING,
    "waiting": State.WAITING,
    "idle": State.IDLE,
    "failed": State.FAILED,
    "archived": State.DONE,
    "deleted": State.CANCELLED,
}
# Parents that a child has named, but that have not been reported themselves.
_PLACEHOLDERS = kv.Bucket("thread known from a child", bool)
_REROOT = TASK.update().where(TASK.c.root_id == arg("old")).values(root_id=arg("new"))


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
) -> TaskView:
    """Report an outside thread's event, which creates or updates its card.

    `addressable` gives the card a name that messages can be sent to.
    """
    task = ensure(tx, id, title=title, board=board, source=source and bot_name(source))
    known = tx.require(THREAD, task.id)
    if task.title == known.external_id and _PLACEHOLDERS.get(tx, task.title):
        _PLACEHOLDERS.delete(tx, task.title)
        if board or tx.actor.project:  # a placeholder was put on its child's board, as a guess
            task = move_to_board(tx, task, boards.ensure(tx, board))
    fields = card_fields(title=title, message=message, branch=branch)
    if fields:
        access.require_writable(tx, task)
    if addressable and not known.handle:
        fields["handle"] = fields["assignee"] = _free_handle(tx, known)
    if parent:
        task = set_parent(tx, task, _find_parent(tx, task, parent, known.source))
    notice = None
    if event == "archived" and tx.actor.is_agent:
        event, notice = "idle", "Only a person marks work done."
        if moves.for_event(tx, task, "archived"):
            review, notice = moves.instead_of_done(tx, task)
            if review.id != task.column_id:
                fields |= moves.to_column(tx, review)
    report(tx, task, event, **fields)
    return task_views.recent_view(tx, task.id, notice)


def ensure(
    tx: Tx, id: str, *, title: str | None, board: BoardRow | str | None, source: str | None
) -> TaskRow:
    """Return a thread's task, creating it if it is new. `board` is a row, a name or a path."""
    id = id.strip()
    if not id or len(id) > MAX_ID_LENGTH or not id.isprintable():
        raise Invalid(f"A thread's id is up to {MAX_ID_LENGTH} printable characters.")
    if task := tx.one(current.BY_THREAD, thread=id):
        access.require_own_thread(tx, task, id)
        return task
    if source in thread_requests.SOURCES and not access.is_unconfined(tx):
        raise Forbidden(f"A bot's token cannot speak for {source}.")
    row = boards.ensure(tx, board) if board is None or isinstance(board, str) else board
    return create(tx, (title or "").strip() or id, row, source=source, external_id=id)


def create(
    tx: Tx,
    title: str,
    board: BoardRow,
    *,
    source: str | None,
    external_id: str | None = None,
    column: ColumnRow | None = None,
) -> TaskRow:
    """Create a thread's card, and return its task."""
    task = tx.require(TASK, tasks.create(tx, Kind.THREAD, title, board, column=column))
    tx.append(THREAD, id=task.id, external_id=external_id, source=source)
    events.emit(tx, EventKind.CREATED, task)
    return task


def card_fields(*, title: str | None, message: str | None, branch: str | None) -> dict[str, Any]:
    """Shorten a report's texts for its card. Blank ones are left out, so the card keeps its own."""
    fields = {
        "title": one_line(title or "", tasks.LONGEST_TITLE),
        "last_message": one_line(message or "", 2000),
        "branch": one_line(branch or "", 200),
    }
    return {name: value for name, value in fields.items() if value}


def report(tx: Tx, task: TaskRow, event: str, *, quietly: bool = False, **fields: Any) -> None:
    """Apply an event, and set task or thread columns. If nothing changes, emit no event."""
    if event == "deleted":
        task = _clean_up_deleted(tx, task)
        fields["removed"] = True
    elif event == "archived":
        fields["trouble"] = None
    if event in _IDLE_STATES:
        idle_state = idle_state_after(tx, task, event)
        fields = {"idle_state": idle_state} | moves.for_event(tx, task, event) | fields
    renamed = card_texts.use_thread_title(tx, task, fields.pop("title", None))
    stored = task._asdict() | tx.require(THREAD, task.id)._asdict()
    changes = {name: value for name, value in fields.items() if stored[name] != value}
    if changes or renamed:
        if of_thread := {name: changes.pop(name) for name in [*changes] if name in THREAD.c}:
            tx.update(THREAD, task.id, **of_thread)
        tasks.settle(tx, task, **changes)
        happened = not quietly and ("idle_state" in changes or "column_id" in changes)
        kind = EventKind("blocked" if event == "waiting" else event) if happened else None
        events.emit(tx, kind or EventKind.CHANGED, task)


def idle_state_after(tx: Tx, task: TaskRow, event: str) -> State:
    """Return the idle state after an event. A card in Done stays done when its thread stops."""
    if event in ("idle", "failed") and boards.role_of(tx, task) == Role.DONE:
        return State.DONE
    return _IDLE_STATES[event]


def set_parent(tx: Tx, task: TaskRow, parent: TaskRow | None) -> TaskRow:
    """Nest a task and its descendants under a parent's card or, with None, make it top-level."""
    parent_id, root_id = (parent.id, parent.root_id or parent.id) if parent else (None, None)
    if (task.parent_id, task.root_id) == (parent_id, root_id):
        return task
    family = [member.id for member in tasks.descendants(tx, task)] if task.root_id else []
    if task.id in (parent_id, root_id) or parent_id in family:
        raise Invalid("A thread cannot be its own ancestor.")
    tx.post(_REROOT, old=task.id, new=root_id or task.id)  # a top-level card's whole family
    for id in family:
        tx.update(TASK, id, root_id=root_id or task.id)
    tx.update(TASK, task.id, parent_id=parent_id, root_id=root_id)
    events.emit(tx, EventKind.CHANGED, parent or task)
    return tx.require(TASK, task.id)


def move_to_board(tx: Tx, task: TaskRow, board: BoardRow) -> TaskRow:
    """Move a card to another board, into the column with the same role."""
    if task.board_id == board.id:
        return task
    layout = boards.layout(tx, board.id)
    column = layout.by_role.get(boards.role_of(tx, task) or "") or layout.columns[0]
    tx.update(TASK, task.id, board_id=board.id, column_id=column.id)
    events.emit(tx, EventKind.CHANGED, task)  # one event for each board
    events.emit(tx, EventKind.CHANGED, task := tx.require(TASK, task.id))
    return task


def _find_parent(tx: Tx, task: TaskRow, ref: str, source: str | None) -> TaskRow | None:
    ref = ref.strip()
    if not tx.one(current.BY_THREAD, thread=ref):
        is_task_ref = ref.startswith("t") and lookup.is_message_id(ref[1:])
        if is_task_ref and tx.get(TASK, lookup.number(ref[1:])) is not None:
            return lookup.task(tx, ref)
        _PLACEHOLDERS.put(tx, ref, True)
    parent = ensure(tx, ref, title=None, board=tx.require(BOARD, task.board_id), source=source)
    return None if _is_deleted(parent) else parent


def _is_deleted(task: TaskRow) -> bool:
    return bool(task.kind == Kind.THREAD and task.removed and task.idle_state == State.CANCELLED)


def _clean_up_deleted(tx: Tx, task: TaskRow) -> TaskRow:
    """Cancel a deleted thread's messages and questions, and make its children top-level."""
    why = "Its thread was deleted"
    completion.cancel_all(tx, task, why)
    for message in tx.all(lookup.PENDING_FOR, bot=tx.require(THREAD, task.id).handle):
        completion.cancel(tx, message, why)
    for row in tx.all(decisions.OPEN_ON_TASK, task_id=task.id):
        decisions.close(tx, task, row.id, None)
    roots: dict[int | None, int | None] = {task.id: None}  # the new root of each task's children
    for member in [] if task.root_id else tasks.descendants(tx, task):
        root_id = roots[member.parent_id]
        roots[member.id] = root_id or (None if _is_deleted(member) else member.id)
        tx.update(TASK, member.id, root_id=root_id, parent_id=root_id and member.parent_id)
    tx.update(TASK, task.id, questions=0)
    return tx.require(TASK, task.id)


def _free_handle(tx: Tx, thread: ThreadRow) -> str:
    handle = f"{(thread.source or 'session')[:40]}-{thread.id}"
    while handle in tx.settings.bots:
        handle += "s"
    return handle
