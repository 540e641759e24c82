"""The workflow of a staged card, which waits at a gate before each stage."""

from typing import Any

from sqlalchemy import select

from bus.base.states import EventKind, Role, Stage, State
from bus.core import boards, events, lookup, tasks, unmerged
from bus.core.workflows import Ending
from bus.errors import Forbidden, Refused
from bus.staged import gates, offers, stage_results, transitions
from bus.store.models import BOARD, BRIEF, COLUMN, RUN, TASK, ColumnRow, RunRow, TaskRow
from bus.store.sql import arg
from bus.store.transaction import Tx

_COLUMNS = select(COLUMN.c.id).join(BOARD).where(BOARD.c.name == arg("board"))
_WAITING_TO_RUN = TASK.select().where(
    TASK.c.column_id.in_(_COLUMNS.where(COLUMN.c.role != Role.DONE)),
    TASK.c.root_id.is_(None),
    ~TASK.c.removed,
    TASK.c.stage.is_not(None),
    TASK.c.run_id.is_(None),
)
_LAST_STAGE = (
    select(RUN.c.stage).where(RUN.c.task_id == arg("task_id")).order_by(RUN.c.id.desc()).limit(1)
)


class StagedWorkflow:
    def message_added(self, tx: Tx, task: TaskRow, message_id: int, *, new_task: bool) -> None:
        if task.stage:
            transitions.readdress(tx, task, task.stage)
            tasks.settle(tx, task)
        elif new_task:
            transitions.stop_at_gate(tx, task, auto=not tx.actor.is_agent)

    def objection(self, run: RunRow, answer: str) -> str | None:
        return gates.objection(run.stage, answer) if run.stage else None

    def message_ended(self, tx: Tx, task: TaskRow, changes: dict[str, Any], ending: Ending) -> None:
        stage_results.apply(tx, task, changes, ending)

    def retried(self, tx: Tx, task: TaskRow) -> None:
        """Restart the stage that failed or was cancelled here. Pass no further gate."""
        decision, gate = transitions.open_gate(tx, task), transitions.gate_of(tx, task)
        if decision and gate is gates.APPROVE:
            ref = lookup.task_ref(task.id)
            raise Refused(f"{ref} cannot run until its scope is approved: `bus advance {ref}`.")
        if decision and gate and gate.starts and task.idle_state in (State.FAILED, State.CANCELLED):
            splitting = tx.value(_LAST_STAGE, task_id=task.id) == Stage.SPLIT
            again = gates.SPLIT if splitting and gate.starts is Stage.REFINE else gate
            if gate.leads_to == boards.role_of(tx, task):
                transitions.answer_gate(tx, task, decision, again, gate.button, "")

    def agent_move(self, tx: Tx, task: TaskRow, column: ColumnRow) -> tuple[ColumnRow, str | None]:
        raise Forbidden("A staged card moves by its gates, which are a person's to pass.")

    def move(self, tx: Tx, task: TaskRow, column: ColumnRow, changes: dict[str, Any]) -> None:
        moved, was_removed = column.id != task.column_id, task.removed
        auto = moved and not _crosses_manual_gate(tx, task, column)
        if moved:
            task = transitions.halt(tx, task, f"Its card was moved to {column.name}")
            changes = {"idle_state": State.IDLE} | changes
        task = tasks.settle(tx, task, **changes)
        events.emit(tx, EventKind.MOVED if moved else EventKind.CHANGED, task, column.name)
        if moved or was_removed:
            transitions.stop_at_gate(tx, task, auto=auto)

    def halt(self, tx: Tx, task: TaskRow, why: str) -> TaskRow:
        return transitions.halt(tx, task, why)

    def send_back(self, tx: Tx, task: TaskRow, bot: str, text: str) -> None:
        if not transitions.is_approved(tx.require(BRIEF, task.id)):
            raise Refused("its scope is not approved")
        transitions.pass_gate(tx, task, gates.DEVELOP, text)

    def merge_ended(self, tx: Tx, task: TaskRow, problem: str | None) -> None:
        if not problem:
            transitions.move_to_gate(tx, task, Role.DONE, auto=False, news="")
        elif _is_concluding(tx, task) and unmerged.on_card(tx, task):
            offers.conclude(tx, task, problem)
        elif not task.stage and not transitions.open_gate(tx, task):
            transitions.stop_at_gate(tx, task, auto=False, news=problem)

    def work_changed(self, tx: Tx, task: TaskRow) -> None:
        if (task.finished_itself or transitions.open_gate(tx, task)) and _is_concluding(tx, task):
            offers.conclude(tx, task)

    def take_over(self, tx: Tx, task: TaskRow) -> None:
        transitions.stop_at_gate(tx, tasks.settle(tx, task, staged=True), auto=False)

    def settings_changed(self, tx: Tx) -> None:
        """Give each stage that is waiting to run to the bot that the settings now name."""
        for name, board in tx.settings.boards.items():
            for task in tx.all(_WAITING_TO_RUN, board=name) if board.workflow == "staged" else ():
                if task.stage and transitions.readdress(tx, task, task.stage):
                    tasks.settle(tx, task)
                    events.emit(tx, EventKind.CHANGED, task, "bot")


def _is_concluding(tx: Tx, task: TaskRow) -> bool:
    """Whether a card has only its merge left: it waits at the offer, or at no gate at all."""
    if task.stage or task.removed or boards.role_of(tx, task) != Role.REVIEW:
        return False
    gate = transitions.open_gate(tx, task)
    return not gate or bool(offers.stamp_of(gate))


def _crosses_manual_gate(tx: Tx, task: TaskRow, column: ColumnRow) -> bool:
    """Whether a move skips a manual gate. A move back counts, as it would redo work."""
    order = [*gates.BY_ROLE, Role.DONE]
    role = boards.role_of(tx, task)
    if role not in order or column.role not in order:
        return True
    start, end = order.index(role), order.index(Role(column.role))
    modes = boards.layout(tx, task.board_id).settings.gates
    crossed = (gates.BY_ROLE[role] for role in order[start:end])
    return end < start or any(getattr(modes, gate.setting) == "manual" for gate in crossed)
