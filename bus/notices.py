"""Who outside is owed word of what. Runs in the transaction of the event, so none is lost."""

from typing import NamedTuple

from bus import deliveries
from bus.models import OUTBOX
from bus.store.transaction import Tx

ENDINGS = frozenset({"answered", "failed", "cancelled", "abandoned"})


class Happening(NamedTuple):
    kind: str
    task_id: int | None
    message_id: int | None
    decision_id: int | None
    detail: str


def anyone_listens(tx: Tx) -> bool:
    if (known := tx.cache.get("listeners")) is None:
        bots = tx.settings.bots.values()
        known = tx.cache["listeners"] = any(bot.webhook or bot.telegram for bot in bots)
    return known


def owe(tx: Tx, happening: Happening) -> None:
    if happening.kind in ENDINGS and happening.message_id:
        message = tx.get(OUTBOX, happening.message_id)
        if tx.settings.bot(message.from_bot).webhook:
            deliveries.owe(
                tx,
                channel="webhook",
                lane=f"{message.from_bot}/{message.id}",  # so one that is refused holds up no other
                kind=happening.kind,
                task_id=message.task_id,
                message_id=message.id,
            )
