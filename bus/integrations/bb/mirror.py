"""Keep cards in step with bb, which reports its threads' states but not their events."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from bus.base.operation import reading
from bus.board import threads
from bus.core import boards, current, tasks
from bus.integrations.bb import remote_threads
from bus.integrations.bb.remote_threads import SOURCE, THREADS, RemoteProject, RemoteThread
from bus.store import kv
from bus.store.models import TASK, THREAD, TaskRow
from bus.store.transaction import Tx

_TIMES = kv.Bucket(SOURCE, float)  # "met" is when bb was first reached
_BUSY = ("started", "waiting")


class ThreadChange(NamedTuple):
    thread: RemoteThread
    shown: bool  # it has a card, or is to get one


def connect(tx: Tx, projects: Iterable[RemoteProject]) -> None:
    """Link bb's projects, and record the first connection. Older threads count as backfill."""
    if not _TIMES.get(tx, "met"):
        _TIMES.put(tx, "met", tx.now)
    remote_threads.link(tx, projects)


@reading
def knows_projects(tx: Tx, listed: Iterable[RemoteThread]) -> bool:
    return all(remote_threads.board_of(tx, id) for id in {thread.project for thread in listed})


@reading
def changes(tx: Tx, listed: Iterable[RemoteThread]) -> list[ThreadChange]:
    """Return the listed threads that have a change to record, parents first."""
    fresh = {thread.id: thread for thread in listed}
    found: dict[str, ThreadChange] = {}
    for thread in fresh.values():
        before, task = THREADS.get(tx, thread.id), tx.one(current.BY_THREAD, thread=thread.id)
        if not (task or _needs_card(tx, thread, before)):
            if thread != before:
                found.setdefault(thread.id, ThreadChange(thread, shown=False))
        elif thread != before or not _is_mirrored(tx, task):
            for member in reversed([thread, *_ancestors(tx, thread, fresh)]):
                known = _is_mirrored(tx, tx.one(current.BY_THREAD, thread=member.id))
                if member is thread or not known:
                    if member.id in found and not found[member.id].shown:
                        del found[member.id]
                    found.setdefault(member.id, ThreadChange(member, shown=True))
    return sorted(found.values(), key=lambda one: one.shown)  # a hidden one may link two cards


def record(tx: Tx, batch: Iterable[ThreadChange], last_messages: Mapping[str, str | None]) -> None:
    for thread, shown in batch:
        if shown:
            _update_card(tx, thread, last_messages.get(thread.id))
        THREADS.put(tx, thread.id, thread)


def mark_deleted(tx: Tx, ids: Iterable[str]) -> None:
    """Record that bb has deleted these threads."""
    for id in ids:
        if task := tx.one(current.BY_THREAD, thread=id):
            threads.report(tx, task, "deleted")
        THREADS.delete(tx, id)


def _is_mirrored(tx: Tx, task: TaskRow | None) -> bool:
    """Whether bb's listing has filled in the card. A note or "New" can create it before that."""
    return bool(task and tx.require(THREAD, task.id).url)


def _needs_card(tx: Tx, thread: RemoteThread, before: RemoteThread | None) -> bool:
    if thread.hidden:
        return False
    board = remote_threads.board_of(tx, thread.project) or boards.DEFAULT
    days = tx.settings.board_named(board).backfill_days
    if days and (thread.phase in _BUSY or thread.updated_at >= tx.now - days * 86400):
        return True
    if before:
        return thread.phase not in (before.phase, "archived", None)
    return bool(thread.updated_at >= _TIMES.get(tx, "met", tx.now))


def _ancestors(
    tx: Tx, thread: RemoteThread, fresh: Mapping[str, RemoteThread]
) -> list[RemoteThread]:
    """Return a thread's visible ancestors, nearest first."""
    chain = {thread.id: thread}
    while thread.parent and thread.parent not in chain:
        if not (parent := fresh.get(thread.parent) or THREADS.get(tx, thread.parent)):
            break
        chain[parent.id] = thread = parent
    return [member for member in list(chain.values())[1:] if not member.hidden]


def _update_card(tx: Tx, thread: RemoteThread, message: str | None) -> None:
    board = remote_threads.board_of(tx, thread.project)
    task = threads.ensure(tx, thread.id, title=thread.title, board=board, source=SOURCE)
    stored = tx.require(THREAD, task.id)
    before = THREADS.get(tx, thread.id) if stored.url else None
    backfilled = not stored.url and thread.updated_at < _TIMES.get(tx, "met", 0)
    if not stored.url:
        task = threads.move_to_board(tx, task, boards.ensure(tx, board))
    task = _follow_parent(tx, task, thread)

    fields: dict[str, Any] = {"source": SOURCE, "url": thread.url}
    fields |= threads.card_fields(title=thread.title, branch=thread.branch, message=message)
    has_new_message = fields.get("last_message", stored.last_message) != stored.last_message
    happened = _infer_events(
        before.phase if before else None, thread.phase, has_new_message=has_new_message
    )
    for event in happened:
        threads.report(tx, tx.require(TASK, task.id), event, quietly=backfilled, **fields)
    if not happened:
        if thread.phase in ("idle", "failed"):
            fields["idle_state"] = threads.idle_state_after(tx, task, thread.phase)
        threads.report(tx, task, "changed", **fields)
    if backfilled:
        tx.update(TASK, task.id, moved_at=thread.updated_at, position=-thread.updated_at)


def _follow_parent(tx: Tx, task: TaskRow, thread: RemoteThread) -> TaskRow:
    cards = (tx.one(current.BY_THREAD, thread=one.id) for one in _ancestors(tx, thread, {}))
    parent = next(filter(None, cards), None)
    if parent and parent.id != task.parent_id:
        # Parent and child may have swapped, with the other's change not yet recorded.
        if parent.id in {row.id for row in tasks.descendants(tx, task)}:
            parent = threads.set_parent(tx, parent, None)
    elif parent or not task.parent_id:
        return task
    return threads.set_parent(tx, task, parent)


def _infer_events(was: str | None, now: str | None, *, has_new_message: bool) -> list[str]:
    """Infer the events between two polls. A whole turn can fit between them."""
    if now in ("idle", "failed") and was not in _BUSY:
        took_a_turn = has_new_message or (now == "failed" and was not in ("failed", "archived"))
        return ["started", now] if took_a_turn else []
    if now is None or now == was:
        return []
    return ["started", now] if now == "waiting" and was != "started" else [now]
