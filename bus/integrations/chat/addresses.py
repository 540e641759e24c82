"""Chat addresses, message origins, and which bots have a token to post with."""

import json
from typing import NamedTuple, Self

from bus.base.agents import GATEWAYS
from bus.base.operation import reading
from bus.settings import Settings
from bus.store import kv
from bus.store.models import MessageRow
from bus.store.transaction import Tx

GENERAL = 1  # a forum's first topic, whose id Telegram refuses in a request

# A group gets a new id when it becomes a supergroup.
_NEW_IDS = kv.Bucket("chat became", int)
_OLD_IDS = kv.Bucket("chat was", int)


class Address(NamedTuple):
    chat: int
    topic: int | None = None

    @classmethod
    def of(cls, chat: int | str, topic: int | str | None = None) -> Self:
        return cls(int(chat), int(topic) if topic and int(topic) != GENERAL else None)

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls.of(*text.split(":"))

    @property
    def private(self) -> bool:
        return self.chat > 0

    def __str__(self) -> str:
        return f"{self.chat}:{self.topic}" if self.topic else str(self.chat)


class Origin(NamedTuple):
    """The chat message that a request came from."""

    place: Address
    message: int | None = None
    heard_by: str | None = None  # the bot that received it; none if a gateway did
    mark: str | None = None  # identifies it in a basic group, where each bot has its own numbers
    awaited: bool = False  # the sender waits for the answer and passes it on, so we do not post it
    in_forum: bool = False

    def stored(self) -> dict[str, object]:
        fields = self.place._asdict() | self._asdict()
        del fields["place"]
        return fields


def origin_of(message: MessageRow | None) -> Origin | None:
    if not message or not message.origin:
        return None
    try:
        found = json.loads(message.origin)
        return Origin(
            Address.of(found["chat"], found.get("topic")),
            int(found.get("message") or 0) or None,
            str(found.get("heard_by") or "") or None,
            str(found.get("mark") or "") or None,
            bool(found.get("awaited")),
            bool(found.get("in_forum")),
        )
    except (LookupError, TypeError, ValueError, OverflowError):
        return None  # a malformed origin must not keep the answer from being stored


def answer_goes_to(message: MessageRow | None) -> Origin | None:
    origin = origin_of(message)
    return None if origin and origin.awaited else origin


def private_origin(conversation: str | None) -> Origin | None:
    """Return the Telegram chat of a private conversation."""
    match (conversation or "").split("/"):
        case ["telegram", chat, bot, ""]:
            return Origin(Address(int(chat)), heard_by=bot)
    return None


def operator_address(settings: Settings) -> Address | None:
    named = settings.telegram.operator_chat
    return Address.parse(named) if named else None


def bots_with_tokens(settings: Settings, *wanted: str | None) -> list[str]:
    """Return the bots that have a token: first those wanted, in that order, then the rest."""
    names = dict.fromkeys(filter(None, [*wanted, *settings.bots]))
    return [name for name in names if settings.bot(name).telegram]


def bots_sharing_token(settings: Settings, name: str) -> list[str]:
    """Return the bots that use the same token as this one, itself included."""
    own = settings.bot(name).telegram
    bots = settings.bots.items()
    return [one for one, bot in bots if own and bot.telegram and bot.telegram.source == own.source]


def receives(settings: Settings, name: str) -> bool:
    """Whether the bus polls a bot's token. It does not if another program polls that token."""
    bots = [settings.bot(one) for one in bots_sharing_token(settings, name)]
    return bool(bots) and all(
        bot.agent not in GATEWAYS if bot.telegram.receive is None else bot.telegram.receive
        for bot in bots
        if bot.telegram
    )


def has_gateway(settings: Settings, name: str) -> bool:
    """Whether a gateway polls a bot's token, and so its plugin hands the bus what is the bus's."""
    agents = (settings.bot(one).agent for one in bots_sharing_token(settings, name))
    return any(agent in GATEWAYS for agent in agents) and not receives(settings, name)


def is_allowed(tx: Tx, chat: int) -> bool:
    allowed, operator = tx.settings.telegram.allowed_chats, operator_address(tx.settings)
    known = {*allowed, operator and operator.chat}
    return not allowed or chat in known or former_id(tx, chat) in known


def migrate(tx: Tx, old: int, new: int) -> None:
    """Record a group's new id as a supergroup, so that its old id keeps working."""
    _NEW_IDS.put(tx, old, new)
    _OLD_IDS.put(tx, new, old)


@reading
def current_id(tx: Tx, chat: int) -> int:
    return _NEW_IDS.get(tx, chat, chat)


def former_id(tx: Tx, chat: int) -> int:
    return _OLD_IDS.get(tx, chat, chat)
