"""Send recurring messages, and store when each schedule is next due."""

from dataclasses import dataclass
from typing import NamedTuple

from bus.base.actor import SYSTEM
from bus.base.operation import Who, operation
from bus.core import hosts, lookup, uptime
from bus.errors import NotFound, suggest
from bus.queue import outbox
from bus.queue.outbox import Message
from bus.settings import Settings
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
    fired_at: float | None = None  # kept here, as maintenance deletes the message


@dataclass(frozen=True, slots=True)
class Schedule:
    name: str
    cron: str
    timezone: str | None
    to: str
    chat: str | None  # where its answer is posted
    next_at: float
    last_at: float | None
    last_task: str | None  # this and the rest are null once maintenance has deleted its message
    last_status: str | None
    last_error: str | None


STATES = kv.Bucket("schedule", ScheduleState)


@operation(who=Who.LOCAL)
def schedules(tx: Tx) -> list[Schedule]:
    """List the schedules, each with when it next fires, when it last did, and how that ended."""
    return [_view(tx, name) for name in tx.settings.schedules]


@operation(writes=True, who=Who.PERSON, team=True)
def run_schedule(tx: Tx, name: str) -> Message:
    """Send a schedule's message now. Its next time stays as it is."""
    name, known = name.strip().lower(), tx.settings.schedules
    if name not in known:
        raise NotFound(f"There is no schedule {name[:80]!r}. {suggest(name, known)}")
    tx.actor = SYSTEM  # so that it has the same sender and board as one that comes due
    state = STATES.get(tx, name) or _fresh_state(tx, name)
    message = _send(tx, name)
    STATES.put(tx, name, state._replace(message=message.id, fired_at=tx.now))
    return message


def fire(tx: Tx, name: str) -> float:
    """Send the schedule's message if it is due. Return the seconds until it is next due.

    The message and the schedule's state commit together, so restarts and other hosts repeat
    nothing. Times missed while no dispatcher ran, or its last message was queued, send one message.
    """
    if delay := uptime.leap_delay(tx):
        return delay
    state, last = _fresh_state(tx, name), STATES.get(tx, name)
    following = state.next
    if last:
        state = state._replace(message=last.message, fired_at=last.fired_at)
    if last and last.rule == state.rule:
        if last.next == following:
            return following - tx.now
        if last.next > tx.now:
            # The clock has gone back. If it returns, the times in between were not missed.
            state = state._replace(expected=last.next)
        elif last.expected != following and not _is_waiting(tx, last.message):
            state = state._replace(message=_send(tx, name).id, fired_at=tx.now)
    STATES.put(tx, name, state)
    return following - tx.now


def _fresh_state(tx: Tx, name: str) -> ScheduleState:
    schedule = tx.settings.schedules[name]
    rule = Rule(schedule.cron, schedule.timezone)
    return ScheduleState(rule, Cron(*rule).next_after(tx.now))


def _send(tx: Tx, name: str) -> Message:
    schedule, origin = tx.settings.schedules[name], None
    if place := _chat(tx.settings, name):
        origin = dict(zip(("chat", "topic"), map(int, place.split(":")), strict=False))
    draft = outbox.Draft(schedule.to, schedule.body, schedule.subject or name, board=schedule.board)
    return outbox.post(tx, draft, origin=origin)


def _chat(settings: Settings, name: str) -> str | None:
    chat = settings.schedules[name].chat
    if chat is False or not settings.has_chats:
        return None
    return chat or settings.telegram.operator_chat


def _view(tx: Tx, name: str) -> Schedule:
    schedule, fresh = tx.settings.schedules[name], _fresh_state(tx, name)
    state = STATES.get(tx, name, fresh)
    last = tx.get(OUTBOX, state.message)
    return Schedule(
        name=name,
        cron=schedule.cron,
        timezone=schedule.timezone,
        to=schedule.to,
        chat=_chat(tx.settings, name),
        next_at=fresh.next,
        last_at=last.created_at if last else state.fired_at,
        last_task=lookup.task_ref(last.task_id) if last else None,
        last_status=last.status if last else None,
        last_error=last.error if last else None,
    )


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
