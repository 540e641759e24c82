"""Tell a fault of an agent's, such as a closed account, from a fault of one message.

A run that fails before it has used a token makes its message a suspect. A suspect does not fail
while the bot has other work to try. If that works, the suspects were at fault themselves. If it
fails in the same words, the bot is paused, and keeps them all.
"""

import re
from dataclasses import dataclass
from enum import Enum, auto

from bus.base.text import one_line
from bus.core import bots, current, tasks
from bus.queue import ready_queue
from bus.store import kv
from bus.store.models import OUTBOX, TASK, MessageRow, RunRow
from bus.store.transaction import Tx

ENOUGH_TASKS = 3  # that fail alike, to pause the bot with more still to try
EXTRA_ATTEMPTS = 5  # the most that a suspect is given
STARTING = 60  # seconds; a run that has lasted longer is past the point where these fail
REMEMBERED = 50


class Blame(Enum):
    MESSAGE = auto()
    UNKNOWN = auto()
    BOT = auto()


@dataclass(slots=True)
class Suspect:
    task_id: int
    error: str  # without its ids and numbers
    paused: bool = False  # the bot has been paused for it already
    convicted: bool = False  # the bot has worked since


_SUSPECTS = kv.Bucket("suspects", dict[int, Suspect], lambda one: one.maintenance.keep_finished)


def note_working(tx: Tx, bot: str) -> None:
    suspects = _SUSPECTS.get(tx, bot, {})
    if not all(one.convicted for one in suspects.values()):
        for one in suspects.values():
            one.convicted = True
        _SUSPECTS.put(tx, bot, suspects)


def blame(tx: Tx, run: RunRow, message: MessageRow, why: str) -> Blame:
    """Judge a run that failed before using a token. If the bot is to blame, pause it."""
    error = " ".join(word for word in why[:1000].split() if not re.search(r"\d", word))
    suspects = _SUSPECTS.get(tx, run.bot, {})
    if (known := suspects.get(message.id)) and known.error == error:
        if known.convicted:
            return Blame.MESSAGE
    else:
        suspects[message.id] = Suspect(run.task_id, error)
    alike = {id: one for id, one in suspects.items() if one.error == error and not one.convicted}
    untried = _has_other_work(tx, run.bot, {one.task_id for one in alike.values()})
    # Counted by task, as one bad session fails each of its messages.
    failing = {one.task_id for one in alike.values() if not (untried and one.paused)}
    if len(failing) >= (ENOUGH_TASKS if untried else 2):
        found = Blame.BOT
        for id, one in alike.items():
            one.paused = True
            _restore_attempts(tx, id, run)
        fault = f"{len(failing)} messages failed alike"
        bots.pause_for(tx, run.bot, fault, one_line(why, 200), "Fix that", run.task_id)
    elif untried and message.attempts < tx.settings.bot(run.bot).attempts + EXTRA_ATTEMPTS:
        found = Blame.UNKNOWN
    else:
        found = Blame.MESSAGE
    _SUSPECTS.put(tx, run.bot, dict(list(suspects.items())[-REMEMBERED:]))
    return found


def _has_other_work(tx: Tx, bot: str, tried: set[int]) -> bool:
    queued = {task.id for task in ready_queue.take(tx, bot, len(tried) + 1)}
    live = (run for run in tx.all(current.LIVE_RUNS) if run.bot == bot)
    return bool(
        (queued | {run.task_id for run in live if run.started_at > tx.now - STARTING}) - tried
    )


def _restore_attempts(tx: Tx, id: int, run: RunRow) -> None:
    if (message := tx.get(OUTBOX, id)) and not message.finished_at:
        tx.update(OUTBOX, id, attempts=0, retry_at=None)
        if message.task_id != run.task_id:
            tasks.settle(tx, tx.require(TASK, message.task_id))
