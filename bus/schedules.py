"""Recurring messages."""

from bus import memos, outbox
from bus.cron import Cron
from bus.store.transaction import Tx


def fire(tx: Tx, name: str) -> float:
    """Send the schedule's message if it is due. Gives the seconds until it next is.

    The message and the note of it commit together, so restarts and other hosts repeat nothing.
    Times that passed while no dispatcher ran come to one message.
    """
    schedule = tx.settings.schedules[name]
    cron, rule = Cron(schedule.cron, schedule.timezone), [schedule.cron, schedule.timezone]
    noted = memos.recall(tx, "schedule", name)
    known = noted and noted["rule"] == rule
    if known and noted["next"] > tx.now:
        return float(noted["next"] - tx.now)
    if known:
        subject = schedule.subject or name
        outbox.post(tx, outbox.Draft(schedule.to, schedule.body, subject, board=schedule.board))
    following = cron.next_after(tx.now)
    memos.remember(tx, "schedule", name, {"rule": rule, "next": following})
    return following - tx.now


def forget_removed(tx: Tx) -> None:
    """So that one which is put back later does not make up for the time between."""
    for name in memos.recall_all(tx, "schedule").keys() - tx.settings.schedules.keys():
        if not tx.backend.shared:  # another host may still have it
            memos.forget(tx, "schedule", name)
