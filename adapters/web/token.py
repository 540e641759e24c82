"""The operator's token, and what is made from it. Cheap to import, as `bus open` needs it."""

import hmac
import secrets
import time

from bus.errors import ConfigError
from bus.home import Home

FILE = "web.token"
SHORTEST = 16
TICKET_LIFE = 60


def operator_token(home: Home) -> str:
    token = home.keep(FILE, secrets.token_urlsafe(32))
    if len(token) < SHORTEST:
        raise ConfigError(f"{home.path / FILE} is too short to be safe. Delete it for a new one.")
    return token


def derive(token: str, purpose: str) -> str:
    return hmac.new(token.encode(), purpose.encode(), "sha256").hexdigest()


def ticket(token: str, periods_ago: int = 0) -> str:
    """Signs in for a minute or two. Other users can read a browser's command line."""
    return derive(token, f"ticket {time.time() // TICKET_LIFE - periods_ago}")


def signs_in(given: str, token: str) -> bool:
    return any(same(given, secret) for secret in (token, ticket(token), ticket(token, 1)))


def same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())
