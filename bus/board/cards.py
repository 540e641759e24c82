"""Operations on a card: show, add, move, note, rename and remove."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import func, select

from bus.base.operation import Who, operation
from bus.base.states import EventKind, Kind, Role, State
from bus.base.text import one_line, printable
from bus.board import task_views, thread_requests, threads
from bus.board.task_views import TaskView
from bus.core import (
    boards,
    card_files,
    card_texts,
    decisions,
    events,
    lookup,
    moves,
    tasks,
    unmerged,
    workflows,
)
from bus.core.lookup import Ref
from bus.errors import Forbidden, HasUnmergedWork, Invalid
from bus.queue import completion, fan_out, outbox, subtasks
from bus.staged import transitions
from bus.store.models import BOARD, BRIEF, COLUMN, TASK, THREAD, ColumnRow, TaskRow
from bus.store.sql import arg
from bus.store.transaction import Tx
from bus.work import merging

LONGEST_NOTE = 300
STEP = 1e-4  # between the positions of cards that were put next to each other

# When all projects are shown, columns with the same key are merged, so their cards share one order.
_MERGE_KEY = func.coalesce(COLUMN.c.role, func.lower(COLUMN.c.name))
_KEY_OF = select(_MERGE_KEY).where(COLUMN.c.id == arg("column"))
_MERGED = select(COLUMN.c.id).where(arg("key") == _MERGE_KEY)
_IN_MERGED = TASK.c.column_id.in_(_MERGED) & TASK.c.root_id.is_(None) & ~TASK.c.removed
_ABOVE = (TASK.c.position < arg("at")) | (
    (TASK.c.position == arg("at")) & (TASK.c.id >= arg("card"))
)
_MAKE_ROOM = TASK.update().where(_IN_MERGED, _ABOVE).values(position=TASK.c.position - 2 * STEP)
_TOP = select(func.min(TASK.c.position)).where(_IN_MERGED)
_BELOW = _TOP.where(~_ABOVE)


@operation()
def show(tx: Tx, id: Ref | None = None) -> TaskView:
    """Show a task with its messages, runs and decisions. Without `id`, show the caller's own."""
    return task_views.full_view(tx, lookup.task(tx, id).id)


@operation(writes=True, who=Who.LOCAL, team=True)
def add(
    tx: Tx,
    title: str,
    body: str = "",
    board: str | None = None,
    column: int | str | None = None,
    bot: str | None = None,
    files: Sequence[str] = (),
) -> TaskView:
    """Add a card to a board. With `bot`, send it and its `files` to that bot to work on."""
    check_texts(tx, title, body)
    own = None if board else lookup.own_task(tx)
    row = tx.require(BOARD, own.board_id) if own else boards.ensure(tx, board)
    target = None if column is None else boards.layout(tx, row.id).find(column)
    staged = row.workflow == "staged"
    needs_person = target and (target.role != Role.TODO if staged else target.role == Role.DONE)
    if tx.actor.is_agent and target and needs_person:
        raise Forbidden(f"Only a person may put a card in {target.name}.")
    if bot and staged:
        raise Invalid("On a staged board, each stage's own bot does the work.")
    id = transitions.add_card(tx, row, title, body, column=target, auto=not tx.actor.is_agent)
    if bot:
        text = body if body.strip() else title
        outbox.post(tx, outbox.Draft(bot, text, task=lookup.task_ref(id), files=files))
    elif files:
        card_files.replace(tx, id, files)
    task = tx.require(TASK, id)
    return task_views.recent_view(
        tx, task.id, _shorten(tx, task, "title", title, tasks.LONGEST_TITLE)[1]
    )


@operation(writes=True, team=True)
def move(
    tx: Tx,
    column: int | str,
    id: Ref | None = None,
    note: str | None = None,
    below: Ref | None = None,
    confirm: bool = False,
    ask: bool = False,
) -> TaskView:
    """Move a card to the top of a column, or to just under the card `below`.

    A move to Done keeps any unmerged work on its branch. With `ask`, it is refused instead.
    """
    task = _find_card(tx, id)
    target, notice = _allowed_column(tx, task, boards.layout(tx, task.board_id).find(column))
    if rows := _work_left(tx, task, target):
        if ask:
            raise HasUnmergedWork(unmerged.describe(tx, rows))
        refs = " ".join(lookup.task_ref(row.id) for row in rows)
        kept = f"That work is kept, and `bus merge {refs}` merges it."
        notice = f"{unmerged.describe(tx, rows)}\n{kept}"
    if note is not None:
        outbox.check_size(tx, note, "note")
        cut = annotate(tx, task, note)
        task, notice = tx.require(TASK, task.id), notice or cut
    anchor = None if below is None else lookup.task(tx, below).id
    if anchor and not notice and not _anchor(tx, target, anchor):
        notice = f"{lookup.task_ref(anchor)} is not in {target.name}, so this went to the top."
    card_texts.touch(tx, task)
    if thread_requests.request_move(tx, task, target, anchor, confirm=confirm):
        notice = f"It moves to {target.name} once {tx.require(THREAD, task.id).source} has agreed."
    else:
        place(tx, task, target, anchor)
    return task_views.recent_view(tx, task.id, notice)


@operation(writes=True, team=True)
def note(tx: Tx, text: str, id: Ref | None = None, base: str | None = None) -> TaskView:
    """Set a card's one-line note, or clear it. `base` detects a conflict, as in `edit`."""
    task = _find_card(tx, id)
    outbox.check_size(tx, text, "note")
    clash = card_texts.save_clash_if_stale(tx, task, "note", text, base)
    return task_views.recent_view(tx, task.id, clash or annotate(tx, task, text))


@operation(writes=True, team=True)
def rename(tx: Tx, title: str, id: Ref | None = None, base: str | None = None) -> TaskView:
    """Rename a card and, if possible, its thread. `base` detects a conflict, as in `edit`."""
    task = _find_card(tx, id)
    if tx.actor.is_agent and task.staged and transitions.is_approved(tx.require(BRIEF, task.id)):
        raise Forbidden(
            "An approved card is judged by its title too, so only a person may rename it."
        )
    check_texts(tx, title)
    clash = card_texts.save_clash_if_stale(tx, task, "title", title, base)
    return task_views.recent_view(tx, task.id, clash or retitle(tx, task, title))


def check_texts(tx: Tx, title: str, body: str = "") -> None:
    """Refuse a blank title, and a title or body that is too large."""
    if not title.strip():
        raise Invalid("A card needs a title.")
    outbox.check_size(tx, title, "title")
    outbox.check_size(tx, body, "body")


def retitle(tx: Tx, task: TaskRow, text: str) -> str | None:
    """Rename a card, and return any notice to show. The caller has checked permission."""
    title, notice = _shorten(tx, task, "title", text, tasks.LONGEST_TITLE)
    if (thread := tasks.thread_of(tx, task)) and thread_requests.can_act(tx, thread):
        if title != task.title:
            card_texts.save_version(tx, task, "title", title)
        thread_requests.request(tx, task, thread_requests.Action.RENAME, title=title)
        return f"The title changes once {thread.source} has agreed."
    old = card_texts.write(tx, task, "title", title)
    events.emit(tx, EventKind.CHANGED, task, "title")
    transitions.handle_edit(tx, tx.require(TASK, task.id), "title", old, title)
    return notice


def annotate(tx: Tx, task: TaskRow, text: str) -> str | None:
    """Set a card's note, and return any notice to show. The caller has checked permission."""
    line, notice = _shorten(tx, task, "note", text, LONGEST_NOTE)
    card_texts.write(tx, task, "note", line)
    events.emit(tx, EventKind.NOTED if line else EventKind.CHANGED, task, line)
    return notice


@operation(writes=True, who=Who.PERSON, team=True)
def remove(tx: Tx, id: Ref) -> TaskView:
    """Take a card off the board and cancel its work, but not a thread's. A move brings it back."""
    task, why = lookup.task(tx, id), "Its card was removed"
    task = workflows.of(task).halt(tx, task, why)
    if task.kind != Kind.THREAD:
        task = _cancel_work(tx, task, why)
    thread_requests.withdraw_moves(tx, task)
    tx.update(TASK, task.id, removed=True)
    tasks.dismiss(tx, task)
    events.emit(tx, EventKind.REMOVED, task)
    subtasks.reconsider(tx, task)
    left = unmerged.describe(tx, unmerged.readable(tx, unmerged.on_card(tx, task)))
    return task_views.recent_view(tx, task.id, left or None)


def place(tx: Tx, task: TaskRow, column: ColumnRow, below: int | None = None) -> None:
    """Move a card to a column, putting it back if removed. The caller has checked permission."""
    moved = column.id != task.column_id
    changes: dict[str, Any] = {"removed": False}
    if task.kind == Kind.THREAD:
        tx.update(THREAD, task.id, trouble=None)
    if moved or task.removed:
        changes |= moves.to_column(tx, column)
    if column.role != Role.DONE:  # Done is ordered by when cards finished
        changes["position"] = _position(tx, column, _anchor(tx, column, below))
    if moved and column.role == Role.DONE:
        changes["idle_state"] = State.DONE
        tasks.dismiss(tx, task)
    left = _work_left(tx, task, column)
    workflows.of(task).move(tx, task, column, changes)
    for row in left:
        merging.keep(tx, lookup.task_ref(row.id))
    subtasks.reconsider(tx, task)


def _cancel_work(tx: Tx, task: TaskRow, why: str) -> TaskRow:
    """Cancel a card's messages, withdraw its questions, and return its new row."""
    for member in fan_out.members(tx, task):
        completion.cancel_all(tx, member, why)
    if (task := tx.require(TASK, task.id)).questions:
        for row in tx.all(decisions.OPEN_ON_TASK, task_id=task.id):
            decisions.close(tx, task, row.id, None)
        return tasks.settle(tx, task, questions=0)
    return task


def _work_left(tx: Tx, task: TaskRow, column: ColumnRow) -> list[TaskRow]:
    """Return the tasks whose work would be left unmerged by this move, if it is to Done."""
    if column.role != Role.DONE or column.id == task.column_id:
        return []
    return unmerged.undecided(tx, unmerged.readable(tx, unmerged.on_card(tx, task)))


def _find_card(tx: Tx, id: Ref | None) -> TaskRow:
    """Return the card named, or the caller's own, which is created if its thread is new."""
    actor = tx.actor
    if id is None and actor.thread and not lookup.own_task(tx):
        source = actor.name if actor.guessed else None
        return threads.ensure(tx, actor.thread, title=None, board=None, source=source)
    return lookup.task(tx, id)


def _allowed_column(tx: Tx, task: TaskRow, column: ColumnRow) -> tuple[ColumnRow, str | None]:
    """Return the column that the caller may move the card to, and a notice if it is another."""
    if not tx.actor.is_agent or column.id == task.column_id:
        return column, None
    return workflows.of(task).agent_move(tx, task, column)


def _anchor(tx: Tx, column: ColumnRow, id: int | None) -> TaskRow | None:
    """Return the card to go below, if it is shown in that column or one merged with it."""
    card = tx.get(TASK, id)
    if not card or card.removed or card.root_id:
        return None
    merged = tx.value(_KEY_OF, column=card.column_id) == tx.value(_KEY_OF, column=column.id)
    return card if merged else None


def _position(tx: Tx, column: ColumnRow, anchor: TaskRow | None) -> float:
    """Return a position below `anchor`, or at the top.

    Positions are negated times, so they also order the cards of several boards.
    """
    key = tx.value(_KEY_OF, column=column.id)
    if not anchor:
        return float(min(-tx.now, (tx.value(_TOP, key=key) or 0) - STEP))
    where = {"key": key, "at": anchor.position, "card": anchor.id}
    following = tx.value(_BELOW, **where)
    if following is None or following - anchor.position > 2 * STEP:
        return anchor.position + STEP
    tx.run(_MAKE_ROOM, **where)
    return anchor.position - STEP


def _shorten(tx: Tx, task: TaskRow, field: str, text: str, width: int) -> tuple[str, str | None]:
    """Fit a text on one line. If that cuts it, save it whole as a version and return a notice."""
    line = one_line(text, width)
    if line == printable(" ".join(text.split())) or text == card_texts.current(tx, task.id, field):
        return line, None
    where = f"{lookup.task_ref(task.id)} {card_texts.save_version(tx, task, field, text)}"
    return line, f"A {field} shows {width} characters. `bus versions {where}` has all of it."
