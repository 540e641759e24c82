"""Tokens for the bots and teammates who come in over the network. Only digests are stored."""

import hashlib
import re
import secrets
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from types import NoneType

from bus.base.actor import OPERATOR, SYSTEM, Actor, bot_name
from bus.base.agents import PROGRAMS
from bus.base.operation import Who, operation, reading, unpublished
from bus.base.states import Topic, answer_topic
from bus.core import access, card_texts, lookup
from bus.errors import Forbidden, Invalid, NotFound, Refused
from bus.store import kv
from bus.store.ledger import Ledger
from bus.store.models import TOKEN, TokenRow
from bus.store.sql import arg
from bus.store.transaction import Tx

REVOKED = kv.Bucket("revoked tokens", NoneType)  # by id, so that any host can restore safely
_ALL = TOKEN.select().order_by(TOKEN.c.id)
_BY_DIGEST = TOKEN.select().where(TOKEN.c.digest == arg("digest"))

# What history calls those who are not in bus.toml: the board says "You", and Telegram "tg-NAME".
_HOSTS = "|".join(("bb", "mcp", "session", *PROGRAMS))
_RESERVED = re.compile(
    rf"{OPERATOR}|{SYSTEM.name}|{card_texts.FILE.name}|you|tg-.*|({_HOSTS})(-[0-9]+s*)?"
)


@dataclass(frozen=True, slots=True)
class Token:
    id: int
    bot: str | None
    created_at: float
    token: str | None = None  # shown once, when it is issued
    person: str | None = None  # instead of `bot`
    read_only: bool = False


@operation(writes=True, who=Who.OPERATOR)
def issue_token(
    tx: Tx, bot: str | None = None, person: str | None = None, read_only: bool = False
) -> Token:
    """Issue a token that lets its bearer act only as that bot, or as that teammate.

    The secret is shown once.
    """
    if (bot is None) == (person is None):
        raise Invalid("A token is for a bot or for a person, so name one of them.")
    if person is not None:
        name = _persons_name(tx, person)
    elif read_only:
        raise Invalid("Only a person's token can be read-only.")
    elif (name := lookup.bot(tx, bot or "")) == OPERATOR:
        raise Refused("A token is for a bot, and the operator is a person.")
    secret = f"bus_{secrets.token_urlsafe(32)}"
    id = tx.insert(
        TOKEN,
        bot=name,
        digest=_digest(secret),
        created_at=tx.now,
        person=person is not None,
        read_only=read_only,
    )
    return _view(tx.require(TOKEN, id), secret)


@operation(who=Who.OPERATOR)
def tokens(tx: Tx) -> list[Token]:
    """List the tokens that have not been revoked, without their secrets."""
    return [*map(_view, tx.all(_ALL))]


@operation(writes=True, who=Who.OPERATOR)
def revoke_token(tx: Tx, id: int | str) -> list[Token]:
    """Revoke a token by its number, or all of a bot's or a person's by their name."""
    wanted = unicodedata.normalize("NFC", str(id)).strip().lower().removeprefix("@")
    revoked = [one for one in tokens(tx) if wanted in (str(one.id), one.bot, one.person)]
    if not revoked:
        raise NotFound(f"There is no token {id!r}.")
    for token in revoked:
        tx.delete(TOKEN, token.id)
        REVOKED.put(tx, token.id, None)
    # The bucket and the ledger both stop a restore from reviving these tokens.
    Ledger(tx.home, tx.backend).record_revoked(token.id for token in revoked)
    # Wake every waiting call, so that those using these tokens are refused.
    tx.wake.update(Topic, map(answer_topic, range(256)))
    return revoked


@unpublished(writes=False, who=Who.BOTS)
def require_in_force(tx: Tx) -> None:
    """Raise if the caller's token is revoked. For a stream that makes no other calls."""
    access.check_credentials(tx, writes=False)


@reading
def bearer(tx: Tx, secret: str) -> Actor | None:
    """Return the actor for a token, or None if it is unknown or its bot is not in bus.toml."""
    if row := tx.one(_BY_DIGEST, digest=_digest(secret)):
        if row.person:
            return _teammate(tx, row)
        with suppress(NotFound):
            return Actor(lookup.bot(tx, row.bot), confined=True, token=row.id)
    return None


@reading
def teammate(tx: Tx, id: int) -> Actor | None:
    """Return the teammate who has the token with that number, if it is in force."""
    row = tx.get(TOKEN, id)
    return _teammate(tx, row) if row and row.person else None


def _teammate(tx: Tx, row: TokenRow) -> Actor:
    if row.bot in tx.settings.bots:
        raise Forbidden(
            f"{row.bot} has become a bot's name, so this sign-in is suspended. "
            "The operator can rename the bot, or issue a token under another name."
        )
    return Actor(row.bot, person=True, token=row.id, teammate=True, read_only=bool(row.read_only))


def _persons_name(tx: Tx, given: str) -> str:
    """Return a name that history cannot confuse with a bot's, a session's or the operator's."""
    name = bot_name(unicodedata.normalize("NFKC", given))
    if name.isdecimal():
        raise Invalid("A person's name needs a letter, as a number means one token.")
    is_bot = name in tx.settings.bots or tx.value(lookup.BY_HANDLE, handle=name)
    if is_bot or _RESERVED.fullmatch(name):
        raise Refused(f"{name!r} could be taken for a bot or the operator. Choose another name.")
    return name


def _view(row: TokenRow, secret: str | None = None) -> Token:
    bot, person = (None, row.bot) if row.person else (row.bot, None)
    return Token(row.id, bot, row.created_at, secret, person, bool(row.read_only))


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
