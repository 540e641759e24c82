"""A staged card's last gate: once it has passed validation, offer to merge its work."""

from bus.base.states import Role
from bus.core import decisions, unmerged
from bus.queue import subtasks
from bus.staged import gates, transitions
from bus.store.models import TASK, DecisionRow, TaskRow
from bus.store.transaction import Tx

MERGE, KEEP = gates.MERGE, "Keep"
_PREFIX = "merge "  # of the decision's `gate`, before the stamp of the work that it offers


def stamp_of(decision: DecisionRow) -> str | None:
    """Return the stamp of the work that a decision offers to merge, if it is such an offer."""
    gate = decision.gate or ""
    return gate.removeprefix(_PREFIX) if gate.startswith(_PREFIX) else None


def conclude(tx: Tx, task: TaskRow, news: str = "") -> None:
    """Offer a validated card's unmerged work or, with none and no other objection, finish it."""
    rows, earlier = unmerged.on_card(tx, task), transitions.open_gate(tx, task)
    stamp, undecided = unmerged.stamp(tx, rows), unmerged.undecided(tx, rows)
    if earlier and undecided and stamp_of(earlier) == stamp:
        return
    if earlier:
        decisions.close(tx, task, earlier.id, None)
    if undecided:
        shared = [row for row in rows if row.private_to in (None, task.private_to)]
        text = f"{news}\n{unmerged.describe(tx, shared)}\nMerge it?".strip()
        choices = [MERGE, KEEP, gates.SEND_BACK]
        decisions.open(tx, task, "gate", text, choices, gate=_PREFIX + stamp)
    elif rows:
        tx.update(TASK, task.id, finished_itself=True)  # once their merges have ended
    elif objection := subtasks.objection(tx, task):
        transitions.stop_at_gate(tx, task, auto=False, news=f"{news} {objection}".strip())
    else:
        transitions.move_to_gate(tx, task, Role.DONE, auto=False, news="")
