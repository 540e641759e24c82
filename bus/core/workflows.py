"""What differs between a simple card and a staged one. `bus.app` registers both workflows."""

from typing import Any, NamedTuple, Protocol

from bus.base.states import State
from bus.store.models import ColumnRow, RunRow, TaskRow
from bus.store.transaction import Tx


class Ending(NamedTuple):
    """How a message ended."""

    state: State  # the task's state, if no other message is pending
    text: str  # the answer, or why there is none
    run: RunRow | None
    review: bool  # a person should look at the answer


class Workflow(Protocol):
    def message_added(self, tx: Tx, task: TaskRow, message_id: int, *, new_task: bool) -> None:
        """React to a new message on the task."""

    def objection(self, run: RunRow, answer: str) -> str | None:
        """Return why a run's answer is not acceptable, or None if it is."""

    def message_ended(self, tx: Tx, task: TaskRow, changes: dict[str, Any], ending: Ending) -> None:
        """Write `changes` to the task, and move its card on."""

    def retried(self, tx: Tx, task: TaskRow) -> None:
        """React to a person's retry of the task's last message."""

    def agent_move(self, tx: Tx, task: TaskRow, column: ColumnRow) -> tuple[ColumnRow, str | None]:
        """Return the column that an agent's move really leads to, and a notice if it differs."""

    def move(self, tx: Tx, task: TaskRow, column: ColumnRow, changes: dict[str, Any]) -> None:
        """Put a card in a column, writing `changes` with it. The caller has checked permission."""

    def halt(self, tx: Tx, task: TaskRow, why: str) -> TaskRow:
        """Stop whatever the workflow is running on a card, and return the task's new row."""

    def send_back(self, tx: Tx, task: TaskRow, bot: str, text: str) -> None:
        """Have a task's bot mend what keeps its work from being merged."""

    def merge_ended(self, tx: Tx, task: TaskRow, problem: str | None) -> None:
        """Move a merged card to Done or, if there is a problem, leave it to a person."""

    def work_changed(self, tx: Tx, task: TaskRow) -> None:
        """Move on a card that stayed out of Done only for the work on it or under it."""

    def take_over(self, tx: Tx, task: TaskRow) -> None:
        """Convert a card whose board has changed to this workflow."""

    def settings_changed(self, tx: Tx) -> None:
        """Bring the cards in line with bus.toml."""


BY_NAME: dict[str, Workflow] = {}


def of(task: TaskRow) -> Workflow:
    return BY_NAME["staged" if task.staged else "simple"]


def settings_changed(tx: Tx) -> None:
    for workflow in BY_NAME.values():
        workflow.settings_changed(tx)
