"""Apply the edits in a card's task file to the card.

A file does not say who saved it. While a run is live in the project it may have been an agent, so
a person must confirm any move that an agent may not make. No edit approves a scope.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import func, or_, select

from bus.base.operation import reading
from bus.base.states import EventKind, Hold, Kind, Outcome, Role, State
from bus.board import cards, move_requests
from bus.core import boards, card_texts, events, hosts, lookup, unmerged
from bus.staged import gates, transitions
from bus.store import kv
from bus.store.models import (
    BOARD,
    BRIEF,
    EVENT,
    OUTBOX,
    REVISION,
    RUN,
    TASK,
    BoardRow,
    RunRow,
    TaskRow,
)
from bus.store.rows import select_as
from bus.store.sql import arg
from bus.store.transaction import Tx

EDITOR = card_texts.FILE
CLOCK_SKEW = 2  # seconds between a file's time and a shared database's


class _RunSpan(NamedTuple):
    bot: str
    board_id: int
    started_at: float
    ended_at: float | None


_PROBLEMS = kv.Bucket("task file problems", dict[int, str])  # by board, and then by card
_CRITERIA = ("refined", "request", "title")  # besides the scope, whose edits always need approval
_CARDS = select(TASK.c.id).where(TASK.c.board_id == arg("board_id"), TASK.c.kind == Kind.CARD)
_changed = TASK.alias("changed")  # a card or a subtask, whose unmerged work its file names
_CHANGED_CARDS = (
    _CARDS.join(_changed, func.coalesce(_changed.c.root_id, _changed.c.id) == TASK.c.id)
    .join(EVENT, EVENT.c.task_id == _changed.c.id)
    .where(EVENT.c.board_id == arg("board_id"), EVENT.c.id > arg("after"))
)
_RUNS_SINCE = select_as(
    _RunSpan,
    select(RUN.c.bot, TASK.c.board_id, RUN.c.started_at, RUN.c.ended_at)
    .join(TASK, TASK.c.id == RUN.c.task_id)
    .where(or_(RUN.c.ended_at.is_(None), RUN.c.ended_at >= arg("since"))),
)
_BUSY_THREAD = select(TASK.c.id).where(
    TASK.c.kind == Kind.THREAD,
    TASK.c.board_id == arg("board_id"),
    TASK.c.state == State.RUNNING,
    ~TASK.c.removed,
)


class CardFields(NamedTuple):
    """The fields that a card and its file share. Either side may change them."""

    title: str
    role: Role | None  # none in a column that a person added
    request: str
    refined: str
    scope: str


@dataclass(frozen=True, slots=True)
class CardSnapshot:
    id: int
    sheet: CardFields
    status: str
    unmerged: str  # the work on it or under it that is not merged, if any
    approved: bool | None  # none where nothing needs approving
    removed: bool
    parent_id: int | None
    created_at: float
    receipts: list[RunRow]  # its runs of a stage that have ended


def snapshot(tx: Tx, id: int) -> CardSnapshot:
    task, brief = tx.require(TASK, id), tx.require(BRIEF, id)
    statuses = {State.QUEUED: "running", State.RUNNING: "running", State.FAILED: "failed"}
    work = unmerged.open_work(tx, task) if task.branch or task.delegates else []
    shared = [row for row in work if not row.private_to]
    return CardSnapshot(
        id=id,
        sheet=CardFields(
            title=task.title,
            role=boards.role_of(tx, task),
            request=brief.request,
            refined=brief.refined,
            scope=brief.scope,
        ),
        status="blocked" if task.hold == Hold.PERSON else statuses.get(State(task.state), "idle"),
        unmerged=unmerged.describe(tx, shared, 3).replace("\n", " "),
        approved=transitions.is_approved(brief) if task.staged else None,
        removed=bool(task.removed),
        parent_id=task.parent_id,
        created_at=task.created_at,
        receipts=[
            run
            for run in tx.all(lookup.RUNS, task_id=id)
            if run.stage and run.outcome not in (None, Outcome.DELEGATED)
        ],
    )


def findings(tx: Tx, run: RunRow) -> str:
    """Return a run's findings or error. For a `fail` verdict with neither, return its answer."""
    if run.verdict == "fail" and not (run.findings or run.error):
        return tx.require(OUTBOX, run.message_id).response or ""
    return run.findings or run.error or ""


@reading
def changed(tx: Tx, board_id: int, after: int | None) -> tuple[set[int], int]:
    """Return the cards with an event after a cursor (all of them for None), and the next cursor."""
    cursor = tx.value(events.LAST_ID)
    ids = tx.values(_CARDS if after is None else _CHANGED_CARDS, board_id=board_id, after=after)
    return set(ids), cursor


def add_from_file(
    tx: Tx,
    board_id: int,
    sheet: CardFields,
    saved_at: float,
    *,
    created_at: float | None,
    approved: bool,
    auto: bool,
) -> int:
    """Add a card for a new file. `approved` means that the file proves its scope is unchanged."""
    board, wanted = tx.require(BOARD, board_id), move_requests.column_for(tx, board_id, sheet.role)
    trusted = not _agent_was_running(tx, board, saved_at)
    allowed = trusted or _agent_may_move(board, Role.TODO, wanted.role)
    id = transitions.add_card(
        tx,
        board,
        sheet.title,
        sheet.request,
        column=wanted if allowed else None,
        auto=auto and trusted,
        brief={
            "refined": sheet.refined,
            "scope": sheet.scope,
            "approved_scope": sheet.scope if approved and trusted else None,
        },
    )
    if created_at and 0 < created_at < tx.now:  # any other date is a mistake
        tx.update(TASK, id, created_at=created_at)
    if not allowed:
        move_requests.ask(tx, id, sheet.role, "It was added while an agent was at work")
    return id


def apply_edits(
    tx: Tx, id: int, edits: dict[str, Any], saved_at: float, as_of: float | None
) -> None:
    """Apply a file's edits to `CardFields`. A move works like a drag, so passes no manual gate.

    `as_of` is when the file last matched the card, if it is not based on the last one written.
    """
    if not edits:
        return
    before, task = snapshot(tx, id).sheet, tx.require(TASK, id)
    for name in edits.keys() - {"role"}:
        if undone := card_texts.undone_by_file(tx, task, name, edits[name], as_of):
            tx.update(REVISION, undone.id, clashed=True)
            _record_loss(tx, "went back to older texts", id)
    if "title" in edits:
        cards.retitle(tx, tx.require(TASK, id), edits["title"])
    texts = {name: edits[name] for name in card_texts.BRIEF_FIELDS if name in edits}
    transitions.revise(tx, tx.require(TASK, id), **texts)
    _revoke_if_agent_edited(tx, tx.require(TASK, id), before, saved_at)
    if "role" not in edits:
        return
    task = tx.require(TASK, id)
    board = tx.require(BOARD, task.board_id)
    column = move_requests.column_for(tx, board.id, edits["role"])
    harmless = _agent_may_move(board, boards.role_of(tx, task), column.role)
    if not harmless and _agent_was_running(tx, board, saved_at):
        move_requests.ask(tx, id, edits["role"], "It was edited while an agent was at work")
    elif column.id != task.column_id:
        cards.place(tx, task, column)


def _revoke_if_agent_edited(tx: Tx, task: TaskRow, before: CardFields, saved_at: float) -> None:
    """Revoke approval, so that a run cannot reach Done by rewriting its own criteria."""
    now = snapshot(tx, task.id).sheet
    old, new = before._asdict(), now._asdict()
    edited = [name for name in _CRITERIA if not gates.same_scope(old[name], new[name])]
    board = tx.require(BOARD, task.board_id)
    if not (task.staged and edited and _agent_was_running(tx, board, saved_at)):
        return
    tx.update(BRIEF, task.id, approved_scope=None)  # wherever the card is, as it may come back
    if now.role in gates.NEEDS_APPROVAL:
        why = f"{edited[0].title()} was edited in its file while an agent was at work"
        transitions.require_new_approval(tx, task, why)


def remove_card(tx: Tx, id: int) -> None:
    """Remove the card of a deleted file. It keeps its history, and returns if the file does."""
    if not tx.require(TASK, id).removed:
        cards.remove(tx, lookup.task_ref(id))
        _record_loss(tx, "are gone, so their cards are off the board", id)
    move_requests.withdraw_if_moot(tx, id)


def _record_loss(tx: Tx, what: str, id: int) -> None:
    tx.cache.setdefault("losses", {}).setdefault(what, set()).add(id)


def report_losses(tx: Tx) -> None:
    """Alert the operator to what files removed or replaced. Once a batch, as git changes many."""
    for what, ids in tx.cache.pop("losses", {}).items():
        refs = " ".join(map(lookup.task_ref, sorted(ids)))
        text = f"Task files {what}. To undo that: `bus recover {refs}`."
        events.alert(tx, f"files {what} {min(ids)} {tx.now}", text, min(ids))


def set_problems(tx: Tx, board_id: int, problems: dict[int, str]) -> None:
    """Record which of a board's cards are out of step with their files, and why."""
    known = _PROBLEMS.get(tx, board_id, {})
    _PROBLEMS.put(tx, board_id, problems)
    for id in {id for id, _ in known.items() ^ problems.items()}:
        if task := tx.get(TASK, id):
            events.emit(tx, EventKind.CHANGED, task, "file")


def problem(tx: Tx, task: TaskRow) -> str | None:
    has_files = boards.layout(tx, task.board_id).settings.tasks_folder
    return _PROBLEMS.get(tx, task.board_id, {}).get(task.id) if has_files else None


def restore(tx: Tx, id: int) -> None:
    task = tx.require(TASK, id)
    cards.place(tx, task, boards.layout(tx, task.board_id).by_id[task.column_id])


def _agent_may_move(board: BoardRow, source: str | None, target: str | None) -> bool:
    return source == target or (board.workflow != "staged" and Role.DONE not in (source, target))


def _agent_was_running(tx: Tx, board: BoardRow, saved_at: float) -> bool:
    """Whether a run was live in the project when the file was saved. It may have ended since."""
    skew = 0 if hosts.is_single_host(tx) else CLOCK_SKEW
    # Cached for the whole batch of files, as the query reads every run.
    since, runs, thread_running = tx.cache.get("agents") or (float("inf"), [], False)
    if saved_at - skew < since:
        since = saved_at - skew - 60
        project = (tx.home.path / str(tx.settings.board_named(board.name).path)).resolve()
        local_bots = {
            name
            for name, bot in tx.settings.bots.items()
            if bot.cwd and (tx.home.path / bot.cwd).resolve().is_relative_to(project)
        }
        rows = tx.all(_RUNS_SINCE, since=since)
        runs = [span for bot, board_id, *span in rows if board_id == board.id or bot in local_bots]
        thread_running = bool(tx.value(_BUSY_THREAD, board_id=board.id))
        tx.cache["agents"] = since, runs, thread_running
    # A file's clock ticks coarsely, so it can seem to be saved just before its run began.
    began_by = saved_at + max(skew, 0.02)
    in_run = any(start <= began_by and saved_at - skew <= (end or saved_at) for start, end in runs)
    return in_run or (thread_running and tx.now - saved_at < 60)
