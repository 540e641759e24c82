"""The daemon's look for problems to alert the operator to."""

from time import monotonic

from bus.admin import alerts
from bus.core import hosts
from bus.core.caller import Caller
from bus.errors import StoreError
from bus.integrations import alerting
from bus.settings import Settings

SHORTEST_INTERVAL = 0.2


def interval(settings: Settings) -> float:
    return min(
        hosts.heartbeat_interval(settings), max(settings.alerts.after / 3, SHORTEST_INTERVAL)
    )


class Watcher:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._since = monotonic()  # of an unbroken run of looks
        self._outage: tuple[float, str] | None = None  # its start and its first error

    def watch(self) -> None:
        """Look once. No alert can be queued while the database is down, so that is told after."""
        began = monotonic()
        try:
            if self._outage:
                self._end_outage(began - self._outage[0], self._outage[1])
            alerting.watch(self._caller, monotonic() - self._since)
        except StoreError as error:
            self._outage = self._outage or (began, str(error))

    def _end_outage(self, seconds: float, error: str) -> None:
        if seconds >= self._caller.store.settings.alerts.after:
            self._caller(alerts.report_outage, seconds, error)
        else:
            self._caller(lambda tx: None)  # it is not over until a write gets its turn
        self._outage, self._since = None, monotonic()
