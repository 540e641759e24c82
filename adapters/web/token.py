"""The operator's token, and what is made from it. Cheap to import, as `bus open` needs it."""

import hmac
import secrets
import time

from bus.base.files import save
from bus.base.home import Home
from bus.errors import ConfigError

FILE = "web.token"
PREFIX = "operator_"
SHORTEST = 16
TICKET_LIFE = 60


def operator_token(home: Home) -> str:
    token = home.keep(FILE, _new_token())
    if len(token.removeprefix(PREFIX)) < SHORTEST:
        raise ConfigError(f"{home.path / FILE} is too short to be safe. Delete it for a new one.")
    return token


def replace_exposed_token(home: Home) -> bool:
    """A token without the prefix dates from when links held it, so an access log may have it."""
    if operator_token(home).startswith(PREFIX):
        return False
    save(home.path / FILE, _new_token(), private=True)
    return True


def _new_token() -> str:
    return PREFIX + secrets.token_urlsafe(32)


def derive(token: str, purpose: str) -> str:
    return hmac.new(token.encode(), purpose.encode(), "sha256").hexdigest()


def lasting_ticket(token: str) -> str:
    """Signs a browser in for as long as the token lasts."""
    return derive(token, "link")


def ticket(token: str, periods_ago: int = 0) -> str:
    """Signs in for a minute or two. Other users can read a browser's command line."""
    return derive(token, f"ticket {time.time() // TICKET_LIFE - periods_ago}")


def signs_in(given: str, token: str) -> bool:
    return any(same(given, one) for one in (lasting_ticket(token), ticket(token), ticket(token, 1)))


def link(address: str, ticket: str) -> str:
    """Browsers send a fragment to no server, so no log records it."""
    return f"{address}#token={ticket}"


def same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())
