"""Who outside is owed word of what. Runs in the transaction of the event, so none is lost."""

from typing import NamedTuple

from bus import deliveries
from bus.models import OUTBOX
from bus.store.sql import Row
from bus.store.transaction import Tx

ENDINGS = frozenset({"answered", "failed", "cancelled", "abandoned"})


class Happening(NamedTuple):
    kind: str
    task_id: int | None
    message_id: int | None
    decision_id: int | None
    detail: str


def anyone_listens(tx: Tx) -> bool:
    return tx.settings.has_webhooks or tx.settings.has_chats


def owe(tx: Tx, happening: Happening) -> None:
    if tx.settings.has_webhooks and happening.kind in ENDINGS and happening.message_id:
        _owe_webhook(tx, happening.kind, tx.get(OUTBOX, happening.message_id))
    if tx.settings.has_chats:
        from bus.chats import announcing  # which a bus without chats need not load

        announcing.announce(tx, happening)


def _owe_webhook(tx: Tx, kind: str, message: Row) -> None:
    if tx.settings.bot(message.from_bot).webhook:
        deliveries.owe(
            tx,
            channel="webhook",
            lane=f"{message.from_bot}/{message.id}",  # so one that is refused holds up no other
            kind=kind,
            task_id=message.task_id,
            message_id=message.id,
        )
