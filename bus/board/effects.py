"""Say what replying on a card, or removing it, will do, so that a person knows beforehand."""

from bus.base.actor import OPERATOR
from bus.base.states import Hold, Kind
from bus.board import thread_requests
from bus.core import boards, lookup, tasks
from bus.queue import fan_out
from bus.store.models import RUN, TaskRow
from bus.store.transaction import Tx
from bus.work import steering


def of_reply(tx: Tx, task: TaskRow) -> tuple[str, str] | None:
    """Return a verb for `respond`, and what becomes of the words. None if it needs a bot named."""
    pending, thread = tx.one(lookup.NEXT_MESSAGE, task_id=task.id), tasks.thread_of(tx, task)
    if pending and pending.to_bot == OPERATOR:
        return "Answer", f"{pending.from_bot} waits for your reply."
    if thread and thread_requests.is_hosted(tx, thread):
        return "Follow up", f"It goes to the thread in {thread.source}."
    if not (bot := steering.recipient(tx, task)):
        return None
    run = tx.get(RUN, task.run_id)
    if run and run.agent:
        return "Steer", f"It joins {bot}'s running turn if it can, or else follows it."
    if task.hold == Hold.ANSWERS:
        return "Steer", f"It wakes {bot}, which waits for its subtasks."
    if task.staged and not task.stage:
        return "Instruct", "It waits for the next stage to start."
    return "Follow up", f"{bot} gets it {'after the work in hand' if pending else 'as new work'}."


def of_removal(tx: Tx, task: TaskRow) -> list[str]:
    """Return what `remove` does besides taking the card off the board."""
    if task.kind == Kind.THREAD:
        return ["Its thread is left alone."]
    effects = []
    pending = (tx.one(lookup.NEXT_MESSAGE, task_id=one.id) for one in fan_out.members(tx, task))
    if bots := sorted({message.to_bot for message in pending if message}):
        effects.append(f"It cancels the work of {', '.join(bots)}.")
    if task.questions:
        effects.append("What it asks of you is withdrawn.")
    folder = boards.layout(tx, task.board_id).settings.tasks_folder
    if folder and task.kind == Kind.CARD:
        effects.append(f"Its task file in {folder} is deleted.")
    return effects
