"""Checking the set-up, learning the settings that the plugin applies itself, and maintenance."""

import logging
import re
import sys
import time
from typing import Any

from adapters.hermes.lane import Lane
from adapters.hermes.link import Link, old_variables
from bus import __version__

OLDEST_HERMES = (0, 19)
FRESH_FOR = 60.0

log = logging.getLogger("crossbus")


class Upkeep:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._lane = Lane(link.home)  # not the sessions', as maintenance can take long
        self._setup: dict[str, Any] = {"topics": {}, "mentions": {}, "problems": []}
        version = getattr(sys.modules.get("hermes_cli"), "__version__", "unknown")
        if tuple(map(int, re.findall(r"\d+", version))) < OLDEST_HERMES:
            log.warning("This is Hermes %s, and the plugin is made for 0.19 or later.", version)
        self._refresh()

    def setup(self) -> dict[str, Any]:
        """At most a minute old, unless the bus is slow to answer."""
        self.tick()
        self._lane.linger(self._learning)
        return self._setup

    def tick(self, **_: Any) -> None:
        if time.monotonic() > self._asked_at + FRESH_FOR:
            self._refresh()

    def _refresh(self) -> None:
        self._asked_at = time.monotonic()
        self._learning = self._lane.post(self._learn)

    def _learn(self) -> None:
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
            self._lane.post(lambda: client.write("clean", if_due=True))
