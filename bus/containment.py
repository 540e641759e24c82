"""Keeping a fault in one message from stopping the others that share its transaction."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import literal, select

from bus import bots, endings, events, lookup, runs, tasks
from bus.caller import Caller
from bus.errors import StoreError
from bus.models import ALERT, OUTBOX, RUN, TASK
from bus.states import Outcome, State, Status, Topic, answer_topic
from bus.store.transaction import Tx
from bus.text import one_line

P = ParamSpec("P")
T = TypeVar("T")

_NOTHING = select(literal(1))
# What every DB-API driver calls the errors that the same statement would meet again.
_REPEATABLE = {"DataError", "IntegrityError", "ProgrammingError"}

log = logging.getLogger("bus")


class Poisoned(Exception):
    """Work on one task raised, and would raise again."""

    def __init__(self, task_id: int) -> None:
        self.task_id = task_id


@contextmanager
def blaming(tx: Tx, task_id: int) -> Iterator[None]:
    """Blame the task for whatever the block raises, unless that is the database's own trouble."""
    try:
        yield
        tx.one(_NOTHING)  # PostgreSQL reports an error only when a result is read
    except Exception as error:
        repeatable = _REPEATABLE & {kind.__name__ for kind in type(error).__mro__}
        if isinstance(error, (StoreError, Poisoned, *tx.backend.errors)) and not repeatable:
            raise
        raise Poisoned(task_id) from error


def call(caller: Caller, work: Callable[Concatenate[Tx, P], T], /, *a: P.args, **k: P.kwargs) -> T:
    """Run `work`. When it blames a task, fail that task's message and run it again."""
    while True:
        try:
            return caller(work, *a, **k)
        except Poisoned as poisoned:
            cause, system = poisoned.__cause__, Caller(caller.store)
            log.error("%s could not be handled", lookup.task_ref(poisoned.task_id), exc_info=cause)
            # Only the first line: the rest may quote a row, and with it another's message.
            said = one_line(str(cause).partition("\n")[0], 200)
            why = f"The bus could not handle it ({type(cause).__name__}: {said})"
            try:
                system(_fail, poisoned.task_id, why)
            except Poisoned:
                if not system(_fail_without_notices, poisoned.task_id, why):
                    raise


def _fail(tx: Tx, task_id: int, why: str) -> None:
    with blaming(tx, task_id):
        task = tx.get(TASK, task_id)
        if run := tx.get(RUN, task.run_id):
            runs.finish(tx, run, runs.Result(Outcome.UNUSABLE, why))
        else:
            endings.end(tx, task, tx.one(lookup.NEXT_MESSAGE, task_id=task_id), Status.FAILED, why)
        events.alert(tx, f"poisoned {task_id} {tx.now}", _alert_text(task_id), task_id)


def _fail_without_notices(tx: Tx, task_id: int, why: str) -> bool:
    """End the run and the message with no event or move, as one of those is what raises."""
    task = tx.get(TASK, task_id)
    run = tx.get(RUN, task.run_id)
    message = (
        tx.get(OUTBOX, run.message_id) if run else tx.one(lookup.NEXT_MESSAGE, task_id=task_id)
    )
    if not message:
        return False
    if run:
        tx.update(RUN, run.id, outcome=Outcome.UNUSABLE, ended_at=tx.now, error=why)
    if message.status == Status.PENDING:
        tx.update(OUTBOX, message.id, status=Status.FAILED, finished_at=tx.now, error=why)
        bots.count_ended(tx, message.to_bot, Status.FAILED)
    tasks.settle(tx, task, run_id=None, stage=None, rest=State.FAILED)
    key = f"poisoned {task_id} {tx.now}"
    tx.append(ALERT, key=key, at=tx.now, task_id=task_id, text=_alert_text(task_id))
    tx.wake.update((Topic.ANSWER, answer_topic(message.id), Topic.EVENT))
    return True


def _alert_text(task_id: int) -> str:
    ref = lookup.task_ref(task_id)
    return f"{ref} failed, as the bus could not handle it. `bus show {ref}` has the cause."
