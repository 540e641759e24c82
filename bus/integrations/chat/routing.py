"""Decide who may write to the bus from a chat, and which bots a message addresses."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from bus.base import mentions
from bus.base.actor import Actor, conversation_name
from bus.base.agents import GATEWAYS
from bus.base.operation import reading
from bus.core import strangers
from bus.integrations.chat import addresses
from bus.integrations.chat.addresses import Address
from bus.store import kv
from bus.store.transaction import Tx

RECEIVED_TTL = 2 * 86400  # Telegram offers an update for one day


class Person(NamedTuple):
    id: int
    name: str
    username: str | None = None

    def actor(self, chat: int | None) -> Actor:
        """Return the person as an actor. The prefix stops a username from posing as a bot."""
        name = f"tg-{self.username or self.id}".lower()
        private_to = conversation_name("telegram", chat) if chat and chat > 0 else None
        return Actor(name, person=True, in_chat=True, private_to=private_to)


class Account(NamedTuple):
    """A token's Telegram account, and the bots that use it."""

    id: int
    username: str
    bots: Sequence[str]
    receives: bool
    has_gateway: bool = False

    @property
    def takes_answers(self) -> bool:
        """Whether replies and button presses on its posts reach the bus."""
        return self.receives or self.has_gateway


_ACCOUNTS = kv.Bucket("chat account", Account)  # by bot
_RECEIVED = kv.Bucket("chat heard", dict[str, int | None], lifetime=lambda _: RECEIVED_TTL)


def register_account(tx: Tx, account: Account) -> None:
    """Store an account, so that every host knows its handle, even without its token."""
    for bot in account.bots:
        _ACCOUNTS.put(tx, bot, account)
    for id in strangers.NAMES.all(tx):
        if int(id) in (*tx.settings.telegram.allowed_users, *tx.settings.telegram.allowed_chats):
            strangers.NAMES.delete(tx, id)


def accounts(tx: Tx) -> dict[str, Account]:
    known = _ACCOUNTS.all(tx)
    return {bot: known[bot] for bot in addresses.bots_with_tokens(tx.settings) if bot in known}


def account_with_id(tx: Tx, id: int) -> Account | None:
    return next((one for one in accounts(tx).values() if one.id == id), None)


@reading
def received_by(tx: Tx, mark: str) -> dict[str, int | None]:
    """Return the accounts that have received an update, each with its number for the message.

    If there are any, it was already handled: before a restart, or through another bot.
    """
    return _RECEIVED.get(tx, mark, {})


def mark_received(tx: Tx, mark: str, account: int, message: int | None = None) -> None:
    _RECEIVED.put(tx, mark, received_by(tx, mark) | {str(account): message})


@reading
def unauthorized(
    tx: Tx, account: Account, person: Person, chat: int | None = None
) -> tuple[int, str] | None:
    """Return the id and name of the person or the chat, if either is not on its allow list.

    A gateway has its own list of people, and hands over only what they send.
    """
    if account.receives and person.id not in tx.settings.telegram.allowed_users:
        return person.id, person.name
    if chat and not addresses.is_allowed(tx, chat):
        return chat, "a chat not in allowed_chats"
    return None


def addressees(
    tx: Tx, account: Account, place: Address, text: str, replied_to: str | None
) -> list[str]:
    """Return the bots that a message addresses, except those that another program serves."""
    bots, known = addressed(tx, place, text, replied_to), accounts(tx)
    if place.private:
        own = [bot for bot in (*bots, replied_to) if bot and _uses_account(tx, bot, account)]
        return [bot for bot in bots if bot in own] or own or [account.bots[0]]
    return [bot for bot in bots if not _served_elsewhere(tx, bot, known.get(bot))]


def addressed(tx: Tx, place: Address, text: str, replied_to: str | None) -> list[str]:
    """Return the bots that a message in a group addresses, whoever serves them."""
    rules, known = tx.settings.telegram, accounts(tx)
    ids = (place.chat, addresses.former_id(tx, place.chat))
    owner = next(filter(None, (mentions.owner(rules.topics, id, place.topic) for id in ids)), None)
    named = mentions.mentioned(text, _nicknames(tx, known))
    # Among bots that share a handle, prefer one that is named, replied to, or owns the topic.
    order = [bot for bot in (*named, replied_to, owner, *known) if bot in known]
    found = mentions.addressees(
        text,
        {bot: known[bot].username for bot in order},
        replied_to=None if named else replied_to,
        topic_owner=None if named else owner,
    )
    return [bot for bot in dict.fromkeys([*named, *found]) if bot in tx.settings.bots]


def handles(tx: Tx) -> dict[str, str]:
    """Return the handle that addresses each bot and no other."""
    known = accounts(tx)
    return {bot: account.username for bot, account in known.items()} | _nicknames(tx, known)


def _nicknames(tx: Tx, known: dict[str, Account]) -> dict[str, str]:
    """Return the handles set in bus.toml, and the bot's name for each that shares an account."""
    sharers = {bot: re.sub(r"[.-]", "_", bot) for bot in known if len(known[bot].bots) > 1}
    given = tx.settings.telegram.mentions.items()
    taken = {known[bot].username.lower() for bot in sharers}
    handles = ((bot, mentions.handle(handle)) for bot, handle in given)
    return sharers | {bot: handle for bot, handle in handles if handle not in taken}


def _uses_account(tx: Tx, bot: str, account: Account) -> bool:
    return bot in account.bots or (bot in tx.settings.bots and not tx.settings.bot(bot).telegram)


def _served_elsewhere(tx: Tx, bot: str, account: Account | None) -> bool:
    if not (settings := tx.settings.bot(bot)).telegram:
        return settings.agent in GATEWAYS and bot in tx.settings.telegram.mentions
    return not (account.receives if account else addresses.receives(tx.settings, bot))
