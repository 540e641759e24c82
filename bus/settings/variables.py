"""Read settings from variables such as `BUS_BOTS__COUNT__ATTEMPTS`."""

import os
import re
from contextlib import suppress
from typing import Any

from pydantic_settings import EnvSettingsSource

_FOR_A_WORKER = re.compile(r"BUS_BOTS__(.+?)__ENV__(.+)", re.IGNORECASE)


class Variables(EnvSettingsSource):
    """Names are read in any letter case, but a variable for a bot's `env` is kept as written."""

    def __call__(self) -> dict[str, Any]:
        self.env_vars = {
            name: value for name, value in self.env_vars.items() if not _FOR_A_WORKER.match(name)
        }
        found = super().__call__()
        for name, value in os.environ.items():
            if match := _FOR_A_WORKER.match(name):
                with suppress(AttributeError, TypeError):  # not a table, as validation will say
                    bot = found.setdefault("bots", {}).setdefault(match[1].lower(), {})
                    bot.setdefault("env", {})[match[2]] = value
        return found
