"""Fetches the plugin's settings from the bus, logs set-up problems, and runs cleanup when due."""

import logging
import re
import sys
import time
from typing import Any

from adapters.hermes.call_queue import CallQueue
from adapters.hermes.link import Link, old_variables
from bus import __version__

OLDEST_HERMES = (0, 19)
MAX_AGE = 60.0

log = logging.getLogger("crossbus")


class Maintenance:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._calls = CallQueue(link.home)  # its own queue, as cleanup can take long
        self._setup: dict[str, Any] = {"topics": {}, "mentions": {}, "problems": []}
        version = getattr(sys.modules.get("hermes_cli"), "__version__", "unknown")
        if tuple(map(int, re.findall(r"\d+", version))) < OLDEST_HERMES:
            log.warning("This is Hermes %s, and the plugin is made for 0.19 or later.", version)
        self._stale_at = 0.0
        self.refresh_if_stale()

    def setup(self) -> dict[str, Any]:
        """Return the plugin's settings. They are at most a minute old, unless the bus is slow."""
        self.refresh_if_stale()
        self._calls.wait_briefly(self._fetching)
        return self._setup

    def refresh_if_stale(self, **_: Any) -> None:
        if time.monotonic() >= self._stale_at:
            self._stale_at = time.monotonic() + MAX_AGE
            self._fetching = self._calls.submit(self._fetch)

    def _fetch(self) -> None:
        client = self._link.client()
        setup = client.write("plugin_setup", variables=old_variables())
        if setup["version"] != __version__:
            setup["problems"].append(
                f"The bus is Crossbus {setup['version']} and the plugin {__version__}. "
                "Restart the older one."
            )
        for problem in setup["problems"]:
            if problem not in self._setup["problems"]:
                log.warning("%s", problem)
        self._setup = setup
        if setup["maintenance_due"]:
            self._calls.submit(lambda: client.write("clean", if_due=True))
