"""Decide who takes an update that a gateway has polled: the bus, the gateway, or neither."""

from collections.abc import Collection
from enum import Enum, auto

from bus.base.operation import reading
from bus.integrations.chat import inbound, outbound, routing
from bus.integrations.chat.inbound import Incoming, Intent
from bus.integrations.chat.routing import Account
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


def _is_gateways_own(intent: Intent) -> bool:
    """Whether a command is one that the gateway has too. Its /retry repeats its own last turn."""
    if intent.command == "retry":
        return not (intent.argument or intent.about.task)
    return intent.command in _GATEWAYS_OWN
