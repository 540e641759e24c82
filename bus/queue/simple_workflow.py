"""The workflow of tasks that are not staged: the card moves as its messages run and end."""

from typing import Any

from bus.base.states import EventKind, Kind, Role, State, WorkState
from bus.core import boards, checkouts, events, lookup, merges, moves, tasks, unmerged
from bus.core.workflows import Ending
from bus.errors import Forbidden
from bus.queue import deadlocks, outbox, subtasks
from bus.store.models import OUTBOX, ColumnRow, RunRow, TaskRow
from bus.store.transaction import Tx


class SimpleWorkflow:
    def message_added(self, tx: Tx, task: TaskRow, message_id: int, *, new_task: bool) -> None:
        if not new_task and (message := tx.require(OUTBOX, message_id)).dependent:
            deadlocks.check_follow_up(tx, message)

    def objection(self, run: RunRow, answer: str) -> str | None:
        return None

    def message_ended(self, tx: Tx, task: TaskRow, changes: dict[str, Any], ending: Ending) -> None:
        answered = ending.state is State.DONE and task.kind == Kind.REQUEST and not ending.review
        is_finished = answered and not checkouts.is_unmerged(tx, task)
        event = subtasks.event_for(tx, task) if is_finished else "idle"
        changes = changes | moves.for_event(tx, task, event)
        task = tasks.settle(tx, task, idle_state=ending.state, **changes)
        accepted = task.worktree and ending.state is State.DONE and not ending.review
        if accepted and not subtasks.objection(tx, task):
            merges.enqueue_if_auto(tx, task)

    def retried(self, tx: Tx, task: TaskRow) -> None:
        pass

    def agent_move(self, tx: Tx, task: TaskRow, column: ColumnRow) -> tuple[ColumnRow, str | None]:
        if boards.role_of(tx, task) == Role.DONE and not task.finished_itself:
            raise Forbidden("A person marked this card done, and only a person may take it out.")
        return moves.instead_of_done(tx, task) if column.role == Role.DONE else (column, None)

    def move(self, tx: Tx, task: TaskRow, column: ColumnRow, changes: dict[str, Any]) -> None:
        moved = column.id != task.column_id
        if moved and task.idle_state == State.DONE and task.kind != Kind.REQUEST:
            changes = {"idle_state": State.IDLE} | changes
        task = tasks.settle(tx, task, **changes)
        events.emit(tx, EventKind.MOVED if moved else EventKind.CHANGED, task, column.name)

    def halt(self, tx: Tx, task: TaskRow, why: str) -> TaskRow:
        return task

    def send_back(self, tx: Tx, task: TaskRow, bot: str, text: str) -> None:
        outbox.post(tx, outbox.Draft(bot, text, subject="Merge", task=lookup.task_ref(task.id)))

    def merge_ended(self, tx: Tx, task: TaskRow, problem: str | None) -> None:
        if not problem:
            self._move_on(tx, task, "merged")

    def work_changed(self, tx: Tx, task: TaskRow) -> None:
        if task.state not in (State.DONE, State.IDLE) or checkouts.is_unmerged(tx, task):
            return
        role, own = boards.role_of(tx, task), checkouts.of(tx, task)
        is_merged = role == Role.REVIEW and own and own.state == WorkState.MERGED
        if role == Role.DOING and task.kind == Kind.REQUEST and not task.finished_itself:
            if task.delegates and task.state == State.DONE:
                self._move_on(tx, task, subtasks.event_for(tx, task))
        elif role != Role.DONE and (task.finished_itself or is_merged):
            has_work = unmerged.below(tx, task)  # a session's card has subtasks, but no runs
            if not has_work and not subtasks.objection(tx, task):
                self._move_on(tx, task, "merged")

    def take_over(self, tx: Tx, task: TaskRow) -> None:
        tasks.settle(tx, task, staged=False)

    def settings_changed(self, tx: Tx) -> None:
        pass

    def _move_on(self, tx: Tx, task: TaskRow, event: str) -> None:
        if changes := moves.for_event(tx, task, event):
            column = boards.layout(tx, task.board_id).by_id[changes["column_id"]]
            self.move(tx, task, column, changes | {"idle_state": State.DONE})
