"""Recurring messages."""

from typing import Any

from bus.core import uptime
from bus.queue import outbox
from bus.settings.cron import Cron
from bus.store import kv
from bus.store.models import OUTBOX, TASK
from bus.store.transaction import Tx


def fire(tx: Tx, name: str) -> float:
    """Send the schedule's message if it is due. Gives the seconds until it next is.

    The message and the note of it commit together, so restarts and other hosts repeat nothing.
    Times that passed while no dispatcher ran, or while its last message waited, come to one.
    """
    if delay := uptime.leap_delay(tx):
        return delay
    schedule = tx.settings.schedules[name]
    cron, rule = Cron(schedule.cron, schedule.timezone), [schedule.cron, schedule.timezone]
    following = cron.next_after(tx.now)
    noted = kv.recall(tx, "schedule", name, {})
    note: dict[str, Any] = {"rule": rule, "next": following, "message": noted.get("message")}
    if noted.get("rule") == rule:
        if noted["next"] == following:
            return following - tx.now
        if noted["next"] > tx.now:
            # The clock has gone back. If it returns, the times in between were not missed.
            note["expected"] = noted["next"]
        elif noted.get("expected") != following and not _is_waiting(tx, note["message"]):
            subject = schedule.subject or name
            draft = outbox.Draft(schedule.to, schedule.body, subject, board=schedule.board)
            note["message"] = outbox.post(tx, draft).id
    kv.remember(tx, "schedule", name, note)
    return following - tx.now


def _is_waiting(tx: Tx, message_id: int | None) -> bool:
    message = tx.get(OUTBOX, message_id)
    return bool(message and not message.finished_at and not tx.get(TASK, message.task_id).run_id)


def forget_removed(tx: Tx) -> None:
    """So that one which is put back later does not make up for the time between."""
    for name in kv.recall_all(tx, "schedule").keys() - tx.settings.schedules.keys():
        if not tx.backend.shared:  # another host may still have it
            kv.forget(tx, "schedule", name)
