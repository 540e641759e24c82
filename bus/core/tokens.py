"""Tokens for bots that reach the bus over the network. Only their digests are stored."""

import hashlib
import secrets
from contextlib import suppress
from dataclasses import dataclass
from types import NoneType

from bus.base.actor import OPERATOR, Actor
from bus.base.operation import Who, operation, reading, unpublished
from bus.base.states import Topic, answer_topic
from bus.core import access, lookup
from bus.errors import NotFound, Refused
from bus.store import kv
from bus.store.ledger import Ledger
from bus.store.models import TOKEN
from bus.store.sql import arg
from bus.store.transaction import Tx

REVOKED = kv.Bucket("revoked tokens", NoneType)  # by id, so that any host can restore safely
_ALL = TOKEN.select().order_by(TOKEN.c.id)
_BY_DIGEST = TOKEN.select().where(TOKEN.c.digest == arg("digest"))


@dataclass(frozen=True, slots=True)
class Token:
    id: int
    bot: str
    created_at: float
    token: str | None = None  # shown once, when it is issued


@operation(writes=True, who=Who.PERSON)
def issue_token(tx: Tx, bot: str) -> Token:
    """Issue a token that lets its bearer act as that bot only. The secret is shown once."""
    name = lookup.bot(tx, bot)
    if name == OPERATOR:
        raise Refused("A token is for a bot, and the operator is a person.")
    secret = f"bus_{secrets.token_urlsafe(32)}"
    id = tx.insert(TOKEN, bot=name, digest=_digest(secret), created_at=tx.now)
    return Token(id, name, tx.now, secret)


@operation(who=Who.PERSON)
def tokens(tx: Tx) -> list[Token]:
    """List the tokens that have not been revoked, without their secrets."""
    return [Token(row.id, row.bot, row.created_at) for row in tx.all(_ALL)]


@operation(writes=True, who=Who.PERSON)
def revoke_token(tx: Tx, id: int | str) -> list[Token]:
    """Revoke a token by its number, or all of a bot's tokens by the bot's name."""
    wanted = str(id).lower().removeprefix("@")
    revoked = [token for token in tokens(tx) if wanted in (str(token.id), token.bot)]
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
        with suppress(NotFound):
            return Actor(lookup.bot(tx, row.bot), confined=True, token=row.id)
    return None


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
