"""What differs between a simple card and a staged one. `bus.app` registers both workflows."""

from typing import Any, NamedTuple, Protocol

from bus.base.states import State
from bus.store.models import ColumnRow, RunRow, TaskRow
from bus.store.transaction import Tx


class Ending(NamedTuple):
    """How a message ended."""

    state: State  # in which that leaves an idle task
    text: str  # the answer, or why there is none
    run: RunRow | None
    review: bool  # a person should look at the answer


class Workflow(Protocol):
    def message_added(self, tx: Tx, task: TaskRow, message_id: int, *, new_task: bool) -> None:
        """React to a message that has joined the task's line."""

    def objection(self, run: RunRow, answer: str) -> str | None:
        """Give the reason why a run's answer will not do, if there is one."""

    def message_ended(self, tx: Tx, task: TaskRow, changes: dict[str, Any], ending: Ending) -> None:
        """Write `changes` to the task, and move its card on."""

    def retried(self, tx: Tx, task: TaskRow) -> None:
        """React to a person's retry of the task's last message."""

    def agent_move(self, tx: Tx, task: TaskRow, column: ColumnRow) -> tuple[ColumnRow, str | None]:
        """Give the column that an agent's move really leads to, and a notice if that differs."""

    def move(self, tx: Tx, task: TaskRow, column: ColumnRow, changes: dict[str, Any]) -> None:
        """Put a card in a column, writing `changes` with it. The caller has checked permission."""

    def halt(self, tx: Tx, task: TaskRow, why: str) -> TaskRow:
        """Stop whatever the workflow has under way on a card, and give the task's new row."""

    def take_over(self, tx: Tx, task: TaskRow) -> None:
        """Take a card whose board has changed to this workflow."""

    def settings_changed(self, tx: Tx) -> None:
        """Bring the cards in line with bus.toml."""


BY_NAME: dict[str, Workflow] = {}


def of(task: TaskRow) -> Workflow:
    return BY_NAME["staged" if task.staged else "simple"]


def settings_changed(tx: Tx) -> None:
    for workflow in BY_NAME.values():
        workflow.settings_changed(tx)
