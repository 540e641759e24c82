"""Hold a message while its agent waits for the messages that it sent, and resume it afterwards.

Such a message is `owed_to` its cause. Once it has ended, it is `given_to` the cause's next run,
whose prompt has its outcome. It stays owed until that turn completes, so a failed turn loses none.
A merge that the agent asked for is owed and given in the same way.
"""

from collections.abc import Iterable

from sqlalchemy import select

from bus.base.actor import OPERATOR
from bus.base.operation import reading
from bus.base.states import Status
from bus.core import current, merges, tasks
from bus.queue import causes
from bus.store.models import MERGE, OUTBOX, TASK, MergeRow, MessageRow, RunRow, TaskRow
from bus.store.rows import only
from bus.store.sql import among, arg, limited
from bus.store.transaction import Tx

_IS_OWED = OUTBOX.c.owed_to == arg("cause")
_IS_GIVEN = _IS_OWED & (OUTBOX.c.given_to == arg("run"))
_IS_AWAITED = _IS_OWED & (OUTBOX.c.status == Status.PENDING)

HEADERS = only(OUTBOX.select(), "id", "task_id", "to_bot", "status", "suspended")
AWAITED = HEADERS.where(_IS_AWAITED)
GIVEN = HEADERS.where(_IS_GIVEN).order_by(OUTBOX.c.id)
AWAITED_BOTS = select(OUTBOX.c.to_bot).where(_IS_AWAITED).distinct().order_by(OUTBOX.c.to_bot)
_SOME_AWAITED = limited(AWAITED)
_HEADER = HEADERS.where(OUTBOX.c.id == arg("id"))
_OUTSTANDING = select(OUTBOX.c.id).where(_IS_OWED, OUTBOX.c.given_to.is_(None)).limit(1)
_GIVE = (
    OUTBOX.update().where(_IS_OWED, OUTBOX.c.status != Status.PENDING).values(given_to=arg("run"))
)
_ACKNOWLEDGE = OUTBOX.update().where(_IS_GIVEN).values(owed_to=None, seen=True)

OWED_MERGES = MERGE.select().where(MERGE.c.owed_to == arg("cause")).order_by(MERGE.c.id)
_MERGES = MERGE.update().where(MERGE.c.owed_to == arg("cause"))
_GIVE_MERGES = _MERGES.where(~among(MERGE.c.state, merges.UNDER_WAY)).values(given_to=arg("run"))
_ACKNOWLEDGE_MERGES = _MERGES.where(MERGE.c.given_to == arg("run")).values(owed_to=None)


def record_send(
    tx: Tx, to: str, due_at: float, needs: Iterable[TaskRow], *, reply: bool
) -> int | None:
    """Note that the caller's run sends a message. Return the message that it is owed to, if any.

    `needs` are the tasks that it follows up on or comes after.
    """
    if not (run := current.own_run(tx)):
        return None
    if "delegates" not in tx.cache:
        tx.cache["delegates"] = True
        tx.update(TASK, run.task_id, delegates=True)
    chain, _ = causes.of_run(tx, run)
    waits = run.agent and reply and due_at <= tx.now and can_wait(chain, to, needs)
    return run.message_id if waits else None


def can_wait(chain: list[MessageRow], to: str, needs: Iterable[TaskRow]) -> bool:
    """Whether the first message of a chain of causes can wait for one that it causes."""
    # Whoever is above it may be blocked on its answer, and their tasks cannot go on before it.
    is_report = to != chain[0].to_bot and to in (OPERATOR, *(row.from_bot for row in chain))
    return not (is_report or {task.id for task in needs} & {row.task_id for row in chain})


def give(tx: Tx, message_id: int, run_id: int) -> None:
    """Fix which outcomes a new run is given. Any that end later are for a later run."""
    tx.post(_GIVE, cause=message_id, run=run_id)
    tx.post(_GIVE_MERGES, cause=message_id, run=run_id)


def acknowledge(tx: Tx, run: RunRow) -> None:
    """Record that a run's turn has had the outcomes in its prompt."""
    tx.post(_ACKNOWLEDGE, cause=run.message_id, run=run.id)
    tx.post(_ACKNOWLEDGE_MERGES, cause=run.message_id, run=run.id)


def waive(tx: Tx, message: MessageRow) -> None:
    """Record that the caller knows how a message ended, if it is the run that it is owed to."""
    if message.owed_to and (run := current.own_run(tx)) and run.message_id == message.owed_to:
        tx.update(OUTBOX, message.id, owed_to=None)


def is_outstanding(tx: Tx, run: RunRow) -> bool:
    """Whether a run has yet to hear the outcome of something that it delegated."""
    return bool(run.agent) and (
        bool(tx.value(_OUTSTANDING, cause=run.message_id))
        or any(not row.given_to for row in tx.all(OWED_MERGES, cause=run.message_id))
    )


@reading
def will_resume(tx: Tx, token: str) -> bool:
    """Whether a turn that has just ended is not the last, so that `verify` should wait."""
    return bool((run := current.run_by_token(tx, token)) and is_outstanding(tx, run))


def awaited(tx: Tx, message_id: int | None, limit: int) -> list[MessageRow]:
    return tx.all(_SOME_AWAITED, cause=message_id, limit=limit)


def suspend(tx: Tx, message: MessageRow) -> None:
    """Hold a message, unless all that it is owed has ended. The caller settles its task."""
    tx.update(OUTBOX, message.id, suspended=_awaits_any(tx, message.id))


def wake(tx: Tx, message: MessageRow) -> TaskRow:
    """Queue a suspended message. If answers are outstanding after that turn, it waits again."""
    tx.update(OUTBOX, message.id, suspended=False)
    return tasks.settle(tx, tx.require(TASK, message.task_id))


def resume_causes(tx: Tx, ended: Iterable[MessageRow]) -> None:
    """Queue each suspended message that waited only for these."""
    for id in {message.owed_to for message in ended if message.owed_to}:
        resume(tx, id)


def resume(tx: Tx, message_id: int) -> None:
    """Queue a message if it is suspended, and all that it waited for has ended."""
    cause = tx.one(_HEADER, id=message_id)
    if cause and cause.suspended and not _awaits_any(tx, message_id):
        wake(tx, cause)


def awaited_merges(tx: Tx, message_id: int | None) -> list[MergeRow]:
    return [row for row in tx.all(OWED_MERGES, cause=message_id) if row.state in merges.UNDER_WAY]


def _awaits_any(tx: Tx, message_id: int) -> bool:
    return bool(awaited(tx, message_id, 1) or awaited_merges(tx, message_id))
