"""Queue a webhook delivery when a message ends."""

from bus.base.states import EventKind
from bus.core import deliveries
from bus.core.events import Emitted
from bus.store.models import OUTBOX
from bus.store.transaction import Tx

ENDINGS = frozenset(
    {EventKind.ANSWERED, EventKind.FAILED, EventKind.CANCELLED, EventKind.ABANDONED}
)


def notify(tx: Tx, event: Emitted) -> None:
    if event.kind not in ENDINGS or not event.message_id:
        return
    message = tx.require(OUTBOX, event.message_id)
    if tx.settings.bot(message.from_bot).webhook:
        deliveries.enqueue(
            tx,
            channel="webhook",
            lane=f"{message.from_bot}/{message.id}",  # its own, so that a failure blocks no other
            kind=event.kind,
            task_id=message.task_id,
            message_id=message.id,
        )
