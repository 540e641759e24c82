"""Tell a running agent something: a message that joins its turn, and ends with that turn's answer.

The message is an ordinary follow-up that is also offered to the task's live run. The run's host
takes or declines it, or the offer lapses. Once taken, it is `joined` to the run's message.
"""

from collections.abc import Sequence

from bus.base.actor import OPERATOR
from bus.base.operation import Steps, procedure, reading
from bus.base.states import EventKind, Hold, Status, Topic
from bus.base.times import countdown
from bus.core import access, boards, current, events, lookup, tasks
from bus.core.caller import Caller
from bus.core.lookup import Ref
from bus.errors import Refused
from bus.queue import completion, delegation, outbox, ready_queue
from bus.queue.outbox import Draft, Message
from bus.store.models import OUTBOX, RUN, TASK, MessageRow, RunRow, TaskRow
from bus.store.rows import only
from bus.store.sql import arg
from bus.store.transaction import Tx

OFFER_SECONDS = 3.0

_OFFERED = lookup.PENDING_MESSAGES.where(OUTBOX.c.offered_to == arg("run"))
_JOINED = only(lookup.PENDING_MESSAGES, "id").where(OUTBOX.c.joined == arg("id"))


@procedure(Topic.ANSWER, team=True)
def tell(
    caller: Caller, id: Ref, text: str, files: Sequence[str] = (), key: str | None = None
) -> Steps[Message]:
    """Say something to the turn that is running on a task.

    If the message is `joined`, it ends with that turn's answer. If not, it is a follow-up.
    """
    return (yield from outcome(caller, caller(_post, id, text, files, key).id))


@procedure(Topic.ANSWER, publish=False)
def outcome(caller: Caller, id: int) -> Steps[Message]:
    """Wait until a message's offer is taken, declined or withdrawn, and return the message."""
    left = countdown(OFFER_SECONDS)
    while not (message := caller(_if_settled, id)):
        if left() > 0:
            yield left()
        else:
            caller(_withdraw, id)
    return message


def offer(tx: Tx, id: int) -> None:
    """Offer a new follow-up to its task's running agent, or wake one that waits for answers."""
    told = tx.require(OUTBOX, id)
    task = tx.require(TASK, told.task_id)
    run = tx.get(RUN, task.run_id)
    if run and run.agent and _may_join(tx, told, tx.require(OUTBOX, run.message_id)):
        tx.update(OUTBOX, id, offered_to=run.id)
        current.nudge(tx, run.id)
    elif task.hold == Hold.ANSWERS and _may_join(
        tx, told, held := ready_queue.next_message(tx, task)
    ):
        join(tx, id, held.id)
        delegation.wake(tx, held)


def take(tx: Tx, token: str, *, can_join: bool) -> dict[int, str]:
    """Accept or decline the messages offered to a run.

    Return the text of each message that has joined this run so far, by its id.
    """
    if not (run := current.run_by_token(tx, token)):
        return {}
    # After `reply`, the answer is already written, and could not take the message into account.
    can_join = can_join and not (run.outcome or run.stop or run.draft is not None)
    texts = {}
    for told in tx.all(_OFFERED, task_id=run.task_id, run=run.id):
        if not told.joined:
            if not can_join or tx.now - told.created_at > OFFER_SECONDS:
                _withdraw(tx, told.id)
                continue
            join(tx, told.id, run.message_id)
        texts[told.id] = (
            f"[{told.from_bot} adds this. Your final text answers it too.]\n{told.body}"
        )
    return texts


def join(tx: Tx, id: int, message_id: int) -> None:
    """Make a message end with an earlier one on its task."""
    told, first = tx.require(OUTBOX, id), tx.require(OUTBOX, message_id)
    # An agent that waits for both needs their one answer only once.
    owed_to = None if told.owed_to == first.owed_to else told.owed_to
    tx.update(OUTBOX, id, joined=first.id, owed_to=owed_to)
    tx.update(OUTBOX, first.id, steered=True)
    task = tx.require(TASK, told.task_id)
    events.emit(tx, EventKind.JOINED, task, message_id=id, actor=task.assignee)
    tx.wake.add(Topic.ANSWER)


def earlier(tx: Tx, task: TaskRow, message: MessageRow, since: float = 0) -> list[str]:
    """Return what joined a message before this run, for the prompt of another attempt at it."""
    return [
        f"[{told.from_bot} added this. Act on it, unless you already have.]\n{told.body}"
        for told in completion.joined_to(tx, message)
        if told.created_at >= since and not (task.run_id and told.offered_to == task.run_id)
    ]


def count_joined(tx: Tx, run: RunRow) -> int:
    """Count the pending messages that will end with a run's own."""
    return len(tx.values(_JOINED, task_id=run.task_id, id=run.message_id)) if run.agent else 0


def recipient(tx: Tx, task: TaskRow) -> str | None:
    """Return the bot or session that works on a task."""
    if task.staged and task.assignee not in tx.settings.bots:
        return boards.layout(tx, task.board_id).settings.stage("refine").bot
    if task.assignee == OPERATOR:  # a bot asked the operator, so write back to that bot
        first = tx.one(lookup.MESSAGES, task_id=task.id)
        return first.from_bot if first else None
    thread = tasks.thread_of(tx, task)
    return thread.handle if thread and thread.handle else task.assignee


def _post(tx: Tx, id: Ref, text: str, files: Sequence[str] = (), key: str | None = None) -> Message:
    task = lookup.task(tx, id)
    ref, own = lookup.task_ref(task.id), current.own_run(tx)
    if own and own.task_id == task.id:
        raise Refused(f"{ref} is your own task.")
    if not (to := recipient(tx, task)):
        raise Refused(f"No bot works on {ref}. `bus send BOT --task {ref}` gives it to one.")
    is_repeat = key and tx.one(outbox.BY_KEY, from_bot=tx.actor.name, key=key)
    message = outbox.post(tx, Draft(to, text, key=key, task=ref, files=files))
    if not is_repeat:
        offer(tx, message.id)
    return message


def _may_join(tx: Tx, told: MessageRow, running: MessageRow) -> bool:
    """Whether one turn can answer both, with neither sender reading what it otherwise could not."""
    if running.status != Status.PENDING or told.to_bot != running.to_bot:
        return False
    same_reader = access.token_sender(told) == access.token_sender(running)
    return same_reader and access.may_read(tx, running)


@reading
def _if_settled(tx: Tx, id: int) -> Message | None:
    told = tx.require(OUTBOX, id)
    run = None if told.joined or told.finished_at else tx.get(RUN, told.offered_to)
    return None if run and not run.outcome else outbox.view(told)


def _withdraw(tx: Tx, id: int) -> None:
    if not tx.require(OUTBOX, id).joined:
        tx.update(OUTBOX, id, offered_to=None)
        tx.wake.add(Topic.ANSWER)
