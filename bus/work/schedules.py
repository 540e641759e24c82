"""Send recurring messages, and store when each schedule is next due."""

from typing import NamedTuple

from bus.core import hosts, uptime
from bus.queue import outbox
from bus.settings.cron import Cron
from bus.store import kv
from bus.store.models import OUTBOX, TASK
from bus.store.transaction import Tx


class Rule(NamedTuple):
    cron: str
    timezone: str | None


class ScheduleState(NamedTuple):
    rule: Rule
    next: float  # when it is due
    message: int | None = None  # the last that it sent
    expected: float | None = None  # what `next` was before the clock went back


STATES = kv.Bucket("schedule", ScheduleState)


def fire(tx: Tx, name: str) -> float:
    """Send the schedule's message if it is due. Return the seconds until it is next due.

    The message and the schedule's state commit together, so restarts and other hosts repeat
    nothing. Times missed while no dispatcher ran, or its last message was queued, send one message.
    """
    if delay := uptime.leap_delay(tx):
        return delay
    schedule = tx.settings.schedules[name]
    rule = Rule(schedule.cron, schedule.timezone)
    following = Cron(rule.cron, rule.timezone).next_after(tx.now)
    last = STATES.get(tx, name)
    state = ScheduleState(rule, following, last.message if last else None)
    if last and last.rule == rule:
        if last.next == following:
            return following - tx.now
        if last.next > tx.now:
            # The clock has gone back. If it returns, the times in between were not missed.
            state = state._replace(expected=last.next)
        elif last.expected != following and not _is_waiting(tx, last.message):
            subject = schedule.subject or name
            draft = outbox.Draft(schedule.to, schedule.body, subject, board=schedule.board)
            state = state._replace(message=outbox.post(tx, draft).id)
    STATES.put(tx, name, state)
    return following - tx.now


def _is_waiting(tx: Tx, message_id: int | None) -> bool:
    message = tx.get(OUTBOX, message_id)
    if not message or message.finished_at:
        return False
    return not tx.require(TASK, message.task_id).run_id


def forget_removed(tx: Tx) -> None:
    """Delete the state of removed schedules, so that one added again does not catch up."""
    for name in STATES.all(tx).keys() - tx.settings.schedules.keys():
        if hosts.is_single_host(tx):  # with several hosts, another may still have the schedule
            STATES.delete(tx, name)
