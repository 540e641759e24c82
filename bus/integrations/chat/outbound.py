"""Queue posts to chats, and record what each posted message was about."""

from typing import Any, NamedTuple

from sqlalchemy import select

from bus.base.operation import reading
from bus.base.states import Progress, Status
from bus.core import deliveries
from bus.core.deliveries import Delivery
from bus.integrations.chat import addresses
from bus.integrations.chat.addresses import Address, Origin
from bus.staged import gates
from bus.store import kv
from bus.store.models import BRIEF, DECISION, DELIVERY, OUTBOX, TASK, MessageRow, TaskRow
from bus.store.sql import arg
from bus.store.transaction import Tx

# These have a lane of their own, so that no backlog of them keeps a person waiting.
BACKGROUND = frozenset({"request", "response", "review", "failure", "alert", "notice"})
MAX_ORDERING_DELAY = 60  # seconds that a mirrored response waits for its request to be posted

_UNSENT_REQUEST = select(DELIVERY.c.id).where(
    DELIVERY.c.task_id == arg("task_id"),
    DELIVERY.c.message_id == arg("message_id"),
    DELIVERY.c.kind == arg("kind"),
    DELIVERY.c.status == Progress.PENDING,
    DELIVERY.c.created_at > arg("since"),
)


class Posted(NamedTuple):
    """What a message that the bus posted is about."""

    bot: str | None = None  # whom a reply to it addresses
    task: int | None = None
    decision: int | None = None


class Buttons(NamedTuple):
    """A message in a chat that shows a decision's buttons."""

    speaker: str
    chat: int
    topic: int | None
    message: int | None


_POSTED = kv.Bucket("chat posted", Posted)  # by account, chat and message
_BUTTONS = kv.Bucket("chat buttons", list[Buttons])  # by decision
_UPLOADING = kv.Bucket("chat uploading", str)  # by delivery and channel: the last file begun


def channel(bot: str) -> str:
    return f"telegram {bot}"


def enqueue(
    tx: Tx,
    kind: str,
    to: Origin,
    speaker: str,
    *,
    task_id: int | None = None,
    message_id: int | None = None,
    **details: Any,
) -> int:
    """Queue a delivery to a chat. A `stand_in` in `details` posts it if `speaker` cannot."""
    details |= to.place._asdict() | {"reply_to": to.message, "mark": to.mark}
    return deliveries.enqueue(
        tx,
        channel=channel(speaker),
        lane=f"{to.place} background" if kind in BACKGROUND else str(to.place),
        kind=kind,
        payload={key: value for key, value in details.items() if value is not None},
        task_id=task_id,
        message_id=message_id,
    )


def enqueue_reply(
    tx: Tx,
    to: Origin,
    text: str,
    *,
    kind: str = "reply",
    style: str | None = None,
    task_id: int | None = None,
) -> None:
    """Queue a reply from the bus itself, through the bot that received the message."""
    speaker = addresses.bots_with_tokens(tx.settings, to.heard_by)[0]
    enqueue(tx, kind, to, speaker, task_id=task_id, text=text, style=style)


@reading
def is_early(tx: Tx, message_id: int | None, task_id: int | None) -> bool:
    """Whether a mirrored response would overtake its request, which another bot posts."""
    since = tx.now - MAX_ORDERING_DELAY
    about = {"task_id": task_id, "message_id": message_id, "kind": "request"}
    return bool(tx.value(_UNSENT_REQUEST, since=since, **about))


def subject(tx: Tx, delivery: Delivery) -> tuple[TaskRow | None, MessageRow | None]:
    """Return a delivery's task and message. Each is None if it has none, or that was deleted."""
    return tx.get(TASK, _task_id(delivery)), tx.get(OUTBOX, delivery.message)


def gate_context(tx: Tx, decision_id: int) -> str:
    """Return the card's text that a person should read before passing a gate."""
    decision = tx.get(DECISION, decision_id)
    if not decision or not (brief := tx.get(BRIEF, decision.task_id)):
        return ""
    if decision.gate == gates.APPROVE.setting:
        return f"{brief.refined}\n\n## Scope\n{brief.scope}"
    return brief.request if decision.gate == gates.ACCEPT.setting else ""


def record(
    tx: Tx, delivery_id: int, parts_sent: int, account: int, sent: Origin, about: Posted
) -> None:
    """Record that one more part of a delivery was posted, as the message `sent`."""
    deliveries.record_progress(tx, delivery_id, parts_sent)
    record_post(tx, account, sent, about)


def record_post(tx: Tx, account: int, sent: Origin, about: Posted) -> None:
    if tx.get(TASK, about.task):
        _POSTED.put(tx, f"{account} {sent.place.chat} {sent.message}", about, about.task)


def begin_upload(tx: Tx, delivery: Delivery, file_id: str) -> bool:
    """Note that a file is about to be posted. Return False if it may have been already."""
    key = f"{delivery.id} {delivery.channel}"
    if _UPLOADING.get(tx, key) == file_id:
        return False
    _UPLOADING.put(tx, key, file_id, _task_id(delivery))
    return True


def forget_upload(tx: Tx, delivery: Delivery) -> None:
    """Allow another try at a file that is known not to have arrived."""
    _UPLOADING.delete(tx, f"{delivery.id} {delivery.channel}")


def posted(tx: Tx, account: int, chat: int, message: int) -> Posted:
    return _POSTED.get(tx, f"{account} {chat} {message}", Posted())


def record_buttons(tx: Tx, decision_id: int, speaker: str, sent: Origin) -> None:
    if decision := tx.get(DECISION, decision_id):
        shown = _BUTTONS.get(tx, decision_id, [])
        shown.append(Buttons(speaker, sent.place.chat, sent.place.topic, sent.message))
        _BUTTONS.put(tx, decision_id, shown, decision.task_id)
        if decision.status != Status.PENDING:  # it was decided while they were being posted
            remove_buttons(tx, decision_id, decision.task_id)


def remove_buttons(tx: Tx, decision_id: int, task_id: int | None) -> None:
    for shown in _BUTTONS.get(tx, decision_id, []):
        to = Origin(Address(shown.chat, shown.topic), shown.message)
        enqueue(tx, "outcome", to, shown.speaker, task_id=task_id, decision=decision_id)
    _BUTTONS.delete(tx, decision_id)


def _task_id(delivery: Delivery) -> int | None:
    return int(delivery.task.removeprefix("t")) if delivery.task else None
