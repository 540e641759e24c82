"""The workflow of a staged card, which waits at a gate before each stage."""

from typing import Any

from bus.base.states import EventKind, State
from bus.core import events, tasks
from bus.core.workflows import Ending
from bus.errors import Forbidden
from bus.staged import gates, stage_results, transitions
from bus.store.models import ColumnRow, RunRow, TaskRow
from bus.store.transaction import Tx


class StagedWorkflow:
    def message_added(self, tx: Tx, task: TaskRow, message_id: int, *, new_task: bool) -> None:
        transitions.receive_message(tx, task, fresh=new_task)

    def objection(self, run: RunRow, answer: str) -> str | None:
        return gates.objection(run.stage, answer) if run.stage else None

    def message_ended(self, tx: Tx, task: TaskRow, changes: dict[str, Any], ending: Ending) -> None:
        task = task._replace(**changes)
        stage_results.apply(tx, task, changes, ending.run, ending.text, ending.state)

    def retried(self, tx: Tx, task: TaskRow) -> None:
        transitions.resume_stage(tx, task)

    def agent_move(self, tx: Tx, task: TaskRow, column: ColumnRow) -> tuple[ColumnRow, str | None]:
        raise Forbidden("A staged card moves by its gates, which are a person's to pass.")

    def move(self, tx: Tx, task: TaskRow, column: ColumnRow, changes: dict[str, Any]) -> None:
        moved, was_removed = column.id != task.column_id, task.removed
        auto = moved and not transitions.crosses_manual_gate(tx, task, column)
        if moved:
            task = transitions.halt(tx, task, f"Its card was moved to {column.name}")
            changes = {"idle_state": State.IDLE} | changes
        task = tasks.settle(tx, task, **changes)
        events.emit(tx, EventKind.MOVED if moved else EventKind.CHANGED, task, column.name)
        if moved or was_removed:
            transitions.stop_at_gate(tx, task, auto=auto)

    def halt(self, tx: Tx, task: TaskRow, why: str) -> TaskRow:
        return transitions.halt(tx, task, why)

    def take_over(self, tx: Tx, task: TaskRow) -> None:
        transitions.stop_at_gate(tx, tasks.settle(tx, task, staged=True), auto=False)

    def settings_changed(self, tx: Tx) -> None:
        transitions.reassign(tx)
