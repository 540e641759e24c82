"""The operator's token. Cheap to import, as `bus open` needs it."""

import secrets

from bus.errors import ConfigError
from bus.home import Home

FILE = "web.token"
SHORTEST = 16


def operator_token(home: Home) -> str:
    token = home.keep(FILE, secrets.token_urlsafe(32))
    if len(token) < SHORTEST:
        raise ConfigError(f"{home.path / FILE} is too short to be safe. Delete it for a new one.")
    return token
