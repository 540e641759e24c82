"""Trace the messages that led to a new one, for the loop limits in `brakes`.

A message sent during a run has a known cause. A bot that replies first and sends afterwards is in
no run, so the cause is presumed to be the message that it received last.

A pulling bot is taken for a lead that hands out work, and not for a loop, in two cases: it leaves
unanswered what its helpers' runs send it, or it writes again only once the helper that asked it
something has finished.
"""

from typing import NamedTuple

from sqlalchemy import select

from bus.store import kv
from bus.store.models import BOT, OUTBOX, TASK, WAIT, MessageRow, RunRow
from bus.store.rows import only
from bus.store.sql import arg, limited
from bus.store.transaction import Tx

RECENT = 16  # how many of a bot's latest messages are looked at

_HEADER = only(  # a message without its texts
    OUTBOX.select(),
    *("id", "task_id", "from_bot", "to_bot", "cause_id", "conversation_id", "hops"),
    *("seen", "created_at", "finished_at"),
)
_ONE = _HEADER.where(OUTBOX.c.id == arg("id"))
_TRAIL = select(OUTBOX.c.trail).where(OUTBOX.c.id == arg("id"))
_SENT = limited(_HEADER.where(OUTBOX.c.from_bot == arg("bot")).order_by(OUTBOX.c.id.desc()))
_RECEIVED = limited(
    _HEADER.where(OUTBOX.c.to_bot == arg("bot"), OUTBOX.c.id > arg("after")).order_by(
        OUTBOX.c.id.desc()
    )
)
_HANDLED = _HEADER.join(BOT, BOT.c.handled_id == OUTBOX.c.id).where(BOT.c.name == arg("bot"))
_AWAITED = (
    select(WAIT.c.id)
    .join(TASK, TASK.c.run_id == WAIT.c.run_id)
    .where(TASK.c.id == arg("task_id"), WAIT.c.message_id == arg("id"))
)


class Trail(NamedTuple):
    """A summary of the messages that led to one whose cause is presumed."""

    cause: int
    first: int  # the message that it all began with
    depth: int
    routes: dict[str, list[str]]  # each sender on the way, and whom it wrote to
    doubtful: bool = False  # the cause is a question from one of the sender's many helpers

    def repeats(self, sender: str, to: str) -> bool:
        return to in self.routes.get(sender, ())

    def passes(self, bot: str) -> bool:
        return bot in self.routes or any(bot in targets for targets in self.routes.values())


def chain_from(tx: Tx, id: int | None) -> list[MessageRow]:
    """Return a message and its known causes, newest first, as far back as they are kept."""
    chain = []
    while id and (message := tx.one(_ONE, id=id)):
        chain.append(message)
        id = message.cause_id
    return chain


def of_run(tx: Tx, run: RunRow) -> tuple[list[MessageRow], Trail]:
    """Return the chain and the trail of what the caller's run sends."""
    if "chain" not in tx.cache:
        chain = chain_from(tx, run.message_id)
        tx.cache["chain"] = chain, trail_of(tx, chain)
    return tx.cache["chain"]  # type: ignore[no-any-return]


def trail_of(tx: Tx, chain: list[MessageRow]) -> Trail:
    """Return the trail of a message caused by the first of a known chain."""
    earlier = _stored_trail(tx, chain[-1]) or Trail(0, chain[-1].id, 0, {})
    for row in chain:
        if not earlier.repeats(row.from_bot, row.to_bot):
            earlier.routes.setdefault(row.from_bot, []).append(row.to_bot)
    return Trail(chain[0].id, earlier.first, earlier.depth + len(chain), earlier.routes)


def presumed_trail(tx: Tx) -> Trail | None:
    """Return the presumed trail of a message that the caller sends from outside any run."""
    bot = tx.actor.name
    previous = tx.one(_SENT, bot=bot, limit=1)
    trail = _stored_trail(tx, previous) if previous else None
    cause = tx.one(_ONE, id=trail.cause) if trail else None
    handled = tx.one(_HANDLED, bot=bot)
    just_replied = handled and not (previous and previous.created_at > _last_active(handled))
    if handled and just_replied and handled != cause and _is_recent(tx, handled):
        return _after_reply(tx, handled)
    # A pending message can be the cause too, as a bot may send before it replies or never reply.
    # But if a run sent it and the bot has not just replied, it is taken to be an unread report.
    arrived = [
        trail_of(tx, [row, *chain_from(tx, row.cause_id)])
        for row in tx.all(_RECEIVED, bot=bot, after=cause.id if cause else 0, limit=RECENT)
        if not row.finished_at
        and _is_recent(tx, row)
        and (just_replied or (not row.cause_id and not (previous and previous.id >= row.id)))
    ]
    earlier_trail = trail if cause and _is_recent(tx, cause) else None
    return max(arrived, key=lambda one: one.depth, default=earlier_trail)


def _stored_trail(tx: Tx, message: MessageRow) -> Trail | None:
    text = tx.value(_TRAIL, id=message.id)
    return kv.from_json(Trail, text) if text else None


def _is_recent(tx: Tx, message: MessageRow) -> bool:
    return _last_active(message) >= tx.now - tx.settings.limits.exchange_window


def _last_active(message: MessageRow) -> float:
    return message.finished_at or message.created_at


def _after_reply(tx: Tx, message: MessageRow) -> Trail | None:
    """Return the trail after a reply. A bot that answered its helper may be assigning work."""
    earlier = chain_from(tx, message.cause_id)
    trail, work = trail_of(tx, [message, *earlier]), earlier[0] if earlier else None
    if not work or work.from_bot != message.to_bot:
        return trail
    if not message.seen and not tx.value(_AWAITED, task_id=work.task_id, id=message.id):
        return trail
    recent = tx.all(_SENT, bot=work.from_bot, limit=RECENT)
    assigned = [work, *(row for row in recent if row.to_bot == work.to_bot)]
    if any((row.finished_at or 0) >= _last_active(message) for row in assigned):
        return None  # what it received last is a helper's answer
    return trail._replace(doubtful=any(row.id > work.id for row in assigned))
