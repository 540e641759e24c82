"""The workflow of a staged card, which waits at a gate before each stage."""

from typing import Any

from bus import events, gates, stage_endings, tasks, workflow
from bus.errors import Forbidden
from bus.states import State
from bus.store.sql import Row
from bus.store.transaction import Tx
from bus.workflows import Ending


class StagedWorkflow:
    def message_added(self, tx: Tx, task: Row, message_id: int, *, new_task: bool) -> None:
        workflow.receive(tx, task, fresh=new_task)

    def objection(self, run: Row, answer: str) -> str | None:
        return gates.objection(run.stage, answer) if run.stage else None

    def message_ended(self, tx: Tx, task: Row, changes: dict[str, Any], ending: Ending) -> None:
        task = task._replace(**changes)
        stage_endings.follow(tx, task, changes, ending.run, ending.text, ending.state)

    def retried(self, tx: Tx, task: Row) -> None:
        workflow.resume(tx, task)

    def agent_move(self, tx: Tx, task: Row, column: Row) -> tuple[Row, str | None]:
        raise Forbidden("A staged card moves by its gates, which are a person's to pass.")

    def move(self, tx: Tx, task: Row, column: Row, changes: dict[str, Any]) -> None:
        moved, was_removed = column.id != task.column_id, task.removed
        auto = moved and not workflow.crosses_manual_gate(tx, task, column)
        if moved:
            task = workflow.halt(tx, task, f"Its card was moved to {column.name}")
            changes = {"rest": State.IDLE} | changes
        task = tasks.settle(tx, task, **changes)
        events.emit(tx, "moved" if moved else "changed", task, column.name)
        if moved or was_removed:
            workflow.rest(tx, task, auto=auto)

    def halt(self, tx: Tx, task: Row, why: str) -> Row:
        return workflow.halt(tx, task, why)

    def take_over(self, tx: Tx, task: Row) -> None:
        workflow.rest(tx, tasks.settle(tx, task, staged=True), auto=False)

    def settings_changed(self, tx: Tx) -> None:
        workflow.reassign(tx)
