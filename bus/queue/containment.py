"""Keep an error in one message from stopping the others that share its transaction."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from bus.base.states import Outcome, State, Status, Topic, answer_topic
from bus.base.text import one_line
from bus.core import bots, events, lookup, tasks
from bus.errors import StoreError
from bus.queue import completion, delegation, ready_queue, runs
from bus.store.models import ALERT, OUTBOX, RUN, TASK
from bus.store.transaction import Tx

# The DB-API names of the errors that a retry of the same statement would raise again.
_REPEATABLE = {"DataError", "IntegrityError", "InterfaceError", "ProgrammingError"}

log = logging.getLogger("bus")


@contextmanager
def contained(tx: Tx, task_id: int) -> Iterator[None]:
    """If the block raises, undo it and fail the task's message. The transaction goes on."""
    try:
        with tx.savepoint():
            yield
    except Exception as error:
        if _is_outage(tx, error):
            raise
        ref = lookup.task_ref(task_id)
        log.exception("%s could not be handled", ref)
        # Only the first line: the rest may quote a row, and with it another's message.
        detail = one_line(str(error).partition("\n")[0], 200)
        why = f"The bus could not handle it ({type(error).__name__}: {detail})"
        key = f"contained {task_id} {tx.now}"
        text = f"{ref} failed, as the bus could not handle it. `bus show {ref}` has the cause."
        try:
            with tx.savepoint(), tx.as_system():
                _fail(tx, task_id, why)
                events.alert(tx, key, text, task_id)
        except Exception as again:
            if _is_outage(tx, again):
                raise
            _fail_silently(tx, task_id, why)
            tx.append(ALERT, key=key, at=tx.now, task_id=task_id, text=text)


def _is_outage(tx: Tx, error: Exception) -> bool:
    """Whether the database is full, busy or unreachable, which is not the message's fault."""
    repeatable = _REPEATABLE & {kind.__name__ for kind in type(error).__mro__}
    return isinstance(error, (StoreError, *tx.backend.errors)) and not repeatable


def _fail(tx: Tx, task_id: int, why: str) -> None:
    task = tx.require(TASK, task_id)
    if run := tx.get(RUN, task.run_id):
        runs.finish(tx, run, runs.Result(Outcome.UNUSABLE, why))
    else:
        completion.end(tx, task, ready_queue.next_message(tx, task), Status.FAILED, why)


def _fail_silently(tx: Tx, task_id: int, why: str) -> None:
    """Fail the run and the message with no event or card move, as either may be what raises."""
    task = tx.require(TASK, task_id)
    run = tx.get(RUN, task.run_id)
    message = tx.require(OUTBOX, run.message_id) if run else ready_queue.next_message(tx, task)
    if run:
        tx.update(RUN, run.id, outcome=Outcome.UNUSABLE, ended_at=tx.now, error=why)
    if message.status == Status.PENDING:
        tx.update(OUTBOX, message.id, status=Status.FAILED, finished_at=tx.now, error=why)
        bots.count_ended(tx, message.to_bot, Status.FAILED)
    tasks.settle(tx, task, run_id=None, stage=None, idle_state=State.FAILED)
    delegation.resume_causes(tx, [message])
    tx.wake.update((Topic.ANSWER, answer_topic(message.id)))
