"""Detect deadlocks among waits, delegations, `after` dependencies and bots' concurrency limits."""

from collections.abc import Sequence

from sqlalchemy import select

from bus.base.states import Status
from bus.core import current, lookup, tasks
from bus.errors import Brake
from bus.queue import delegation, routes
from bus.store.models import OUTBOX, WAIT, MessageRow, RunRow, WaitRow
from bus.store.rows import only
from bus.store.sql import arg
from bus.store.transaction import Tx

_AWAITED = only(WAIT.select(), "run_id", "message_id", "either").where(
    WAIT.c.message_id.is_not(None), WAIT.c.expires_at > arg("now")
)
# A task's messages run in order, so waiting for its last pending one means waiting for them all.
_LAST = (
    select(OUTBOX.c.id)
    .where(OUTBOX.c.task_id == arg("task_id"), OUTBOX.c.finished_at.is_(None))
    .order_by(OUTBOX.c.id.desc())
    .limit(1)
)
_BEFORE = _LAST.where(OUTBOX.c.id < arg("id"))
_HEADER = only(
    OUTBOX.select(), "id", "task_id", "to_bot", "status", "finished_at", "dependent", "suspended"
).where(OUTBOX.c.id == arg("id"))
_A_DEPENDENT = tasks.DEPENDENTS.limit(1)
LARGEST_SEARCH = 10_000


def check_follow_up(tx: Tx, message: MessageRow) -> None:
    """Refuse a new follow-up whose `after` closes a cycle.

    Only a dependent of its task can lead back to it, and the task's earlier messages had no cycle.
    """
    if tx.value(_A_DEPENDENT, task_id=message.task_id):
        graph = _Graph(tx, new=message.id)
        if message.id in (blocked := graph.blocked(message.id)):
            run = current.own_run(tx)
            key, task_id = (run.message_id, run.task_id) if run else (message.task_id,) * 2
            raise _brake(graph.cycle(message.id, blocked), key, task_id)


def refuse_wait(tx: Tx, run: RunRow, ids: Sequence[int], *, any: bool) -> None:
    """Raise if one of the messages can never be answered or, with `any`, if none can."""
    graph = _Graph(tx)
    blocked = graph.blocked(*ids)
    stuck = [id for id in ids if id in blocked]
    if len(stuck) >= (len(ids) if any else 1):
        raise _brake(graph.cycle(stuck[0], blocked), run.message_id, run.task_id)


def _brake(steps: list[str], key: int, task_id: int) -> Brake:
    return Brake(
        f"That would be a cycle in which nobody can finish: {'; '.join(steps)}. "
        "Send without waiting, or raise the bot's concurrency.",
        key=f"cycle {key}",
        task_id=task_id,
    )


def never_answered(tx: Tx, id: int) -> list[int]:
    """Return the messages that one which has just been suspended waits for, and that wait for it.

    A cycle through a live run is left to that run's wait, which is refused at its next renewal.
    """
    graph = _Graph(tx, with_runs=False)
    return sorted(graph.blocked(id) & graph.needs[id].keys())


class _Graph:
    """What blocks each message: any that it needs, or all those that fill its bot's slots.

    The messages of a wait for the first answer count as slots, as one of them is enough.
    """

    def __init__(self, tx: Tx, new: int | None = None, *, with_runs: bool = True) -> None:
        self.tx = tx
        self.new = new  # the search skips what precedes it
        self.live = {run.message_id: run for run in tx.all(current.LIVE_RUNS) if with_runs}
        self.waits: dict[int, list[WaitRow]] = {}
        for wait in tx.all(_AWAITED, now=tx.now):
            self.waits.setdefault(wait.run_id, []).append(wait)
        self.needs: dict[int, dict[int, str]] = {}  # by message: those that it needs, and why
        self.slots: dict[int, tuple[int, dict[int, str]]] = {}  # how many, and who holds them

    def cycle(self, start: int, blocked: set[int]) -> list[str]:
        """Describe each step of the cycle that blocks `start`."""
        steps: dict[int, str] = {}
        while start not in steps:
            following, step = next(iter(self._obstacles(start, blocked).items()))
            steps[start], start = step, following
        return list(steps.values())

    def blocked(self, *starts: int) -> set[int]:
        """Return the messages that can never end, among these and those that hold them up."""
        frontier = [*starts]
        while frontier and len(self.needs) < LARGEST_SEARCH:
            if (id := frontier.pop()) not in self.needs:
                self._explore(id)
                frontier += self.needs[id] | self.slots[id][1]
        # Assume that all are blocked, then clear each one that no blocked message holds up.
        blocked = set(self.needs)
        order = sorted(blocked)
        while True:
            before = len(blocked)
            for id in order:
                if id in blocked and not self._obstacles(id, blocked):
                    blocked.remove(id)
            if len(blocked) == before:
                return blocked

    def _obstacles(self, id: int, blocked: set[int]) -> dict[int, str]:
        slots, holders = self.slots[id]
        held = {other: step for other, step in holders.items() if other in blocked}
        needed = {other: step for other, step in self.needs[id].items() if other in blocked}
        return needed | held if len(held) >= slots else needed

    def _explore(self, id: int) -> None:
        tx = self.tx
        needs = self.needs[id] = {}
        self.slots[id] = 1, {}
        message = tx.one(_HEADER, id=id)
        if not message or message.finished_at:
            return
        bot = message.to_bot
        if run := self.live.get(id):
            choices: dict[int, str] = {}
            for wait in self.waits.get(run.id, ()):
                awaited = tx.one(_HEADER, id=wait.message_id)
                if awaited and awaited.status in (Status.PENDING, Status.DONE):
                    step = f"{bot} (message {id}) waits for {awaited.to_bot}"
                    (choices if wait.either else needs)[awaited.id] = step
            for other in routes.RETURNED.get(tx, id, []) if bot in tx.settings.remote_bots else ():
                needs[other] = (
                    f"{bot} (message {id}) waits, through another bus, for message {other}"
                )
            self.slots[id] = len(choices), choices
            return
        for owed in tx.all(delegation.AWAITED, cause=id) if message.suspended else ():
            needs[owed.id] = f"{bot} (message {id}) waits for {owed.to_bot}"
        if id != self.new and (earlier := tx.value(_BEFORE, task_id=message.task_id, id=id)):
            needs[earlier] = f"message {id} follows message {earlier}"
        for task in tasks.unfinished_dependencies(tx, id) if message.dependent else ():
            if last := tx.value(_LAST, task_id=task.id):
                needs[last] = f"message {id} comes after {lookup.task_ref(task.id)}"
        step = f"message {id} needs a free slot of {bot}"
        holders = {other: step for other, run in self.live.items() if run.bot == bot}
        self.slots[id] = tx.settings.bot(bot).concurrency, holders
