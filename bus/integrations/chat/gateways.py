"""Share a chat with a gateway: decide who takes each update, and who posts each answer."""

import json
from collections.abc import Collection
from enum import Enum, auto
from typing import Any

from bus.base.operation import reading
from bus.base.states import Status
from bus.core import access
from bus.integrations.chat import inbound, notify, outbound, routing
from bus.integrations.chat.addresses import origin_of
from bus.integrations.chat.inbound import Incoming, Intent
from bus.integrations.chat.routing import Account
from bus.store.models import OUTBOX, MessageRow
from bus.store.transaction import Tx

_GATEWAYS_OWN = ("status", "kanban_status", "help", "start")


class Taker(Enum):
    BUS = auto()
    GATEWAY = auto()
    ANOTHER_BOT = auto()


@reading
def message_taker(tx: Tx, incoming: Incoming, commands: Collection[str]) -> Taker:
    if (intent := inbound.interpret(tx, incoming, commands)) and not _is_gateways_own(intent):
        return Taker.BUS
    place, quote = incoming.origin.place, incoming.quote
    quoted = routing.account_with_id(tx, quote.author.id) if quote else None
    bots = routing.addressed(tx, place, incoming.text, quoted.bots[0] if quoted else None)
    if place.private or not bots or any(bot in incoming.account.bots for bot in bots):
        return Taker.GATEWAY
    return Taker.ANOTHER_BOT


@reading
def button_taker(tx: Tx, account: Account, chat: int, message: int) -> Taker:
    return Taker.BUS if outbound.posted(tx, account.id, chat, message).task else Taker.GATEWAY


def answer_to(tx: Tx, message: MessageRow, origin: dict[str, Any]) -> bool:
    """Say who gives a chat a message's answer: the bus, or if it is `awaited`, the gateway's bot.

    Return whether the bus has posted it already. An answer that is due in another chat stays so.
    """
    may_hear = access.chat_of(origin, message.from_bot).may_hear(message.private_to)
    changed = message._replace(origin=json.dumps(origin))
    old, new = origin_of(message), origin_of(changed)
    if not (new and may_hear) or (old and old.place != new.place):
        return False
    has_ended = message.status != Status.PENDING
    if has_ended and old and not old.awaited:
        return True
    tx.update(OUTBOX, message.id, origin=changed.origin)
    if has_ended and not new.awaited:  # it ended just as the bot gave up waiting
        notify.post_answer(tx, message, new)
    return False


def _is_gateways_own(intent: Intent) -> bool:
    """Whether a command is one that the gateway has too. Its /retry repeats its own last turn."""
    if intent.command == "retry":
        return not (intent.argument or intent.about.task)
    return intent.command in _GATEWAYS_OWN
