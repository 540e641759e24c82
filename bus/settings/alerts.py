"""The [alerts] table."""

from bus.settings.bots import Webhook
from bus.settings.fields import Command, Duration, Section


class Alerts(Section):
    command: Command | None = None
    webhook: Webhook | None = None
    after: Duration = 15

    @property
    def enabled(self) -> bool:
        return bool(self.command or self.webhook)
