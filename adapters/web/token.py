"""The operator's token, and the sign-in tickets derived from it. Kept light for `bus open`."""

import hmac
import secrets
import time

from bus.base.files import save
from bus.base.home import Home
from bus.errors import ConfigError

FILE = "web.token"
PREFIX = "operator_"
MIN_LENGTH = 16
TICKET_PERIOD = 60


def operator_token(home: Home) -> str:
    token = home.read_or_create(FILE, _new_token())
    if len(token.removeprefix(PREFIX)) < MIN_LENGTH:
        raise ConfigError(f"{home.path / FILE} is too short to be safe. Delete it for a new one.")
    return token


def replace_exposed_token(home: Home) -> bool:
    """Replace a token without the prefix. Links used to hold those, so access logs may too."""
    if operator_token(home).startswith(PREFIX):
        return False
    save(home.path / FILE, _new_token(), private=True)
    return True


def _new_token() -> str:
    return PREFIX + secrets.token_urlsafe(32)


def derive(token: str, purpose: str) -> str:
    return hmac.new(token.encode(), purpose.encode(), "sha256").hexdigest()


def lasting_ticket(token: str) -> str:
    """Return a ticket that is valid until the token changes."""
    return derive(token, "link")


def ticket(token: str, periods_ago: int = 0) -> str:
    """Return a ticket that lasts a minute or two, as other users can read a command line."""
    return derive(token, f"ticket {time.time() // TICKET_PERIOD - periods_ago}")


def is_valid_ticket(given: str, token: str) -> bool:
    return any(same(given, one) for one in (lasting_ticket(token), ticket(token), ticket(token, 1)))


def address_of(host: str, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def link(address: str, ticket: str) -> str:
    """Build a sign-in link. The ticket is in the fragment, which no server receives or logs."""
    return f"{address}#token={ticket}"


def same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())
