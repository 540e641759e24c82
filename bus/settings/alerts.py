"""The [alerts] table."""

from bus.settings.bots import Webhook
from bus.settings.fields import Command, Duration, Section


class Alerts(Section):
    command: Command | None = None
    """A command to run for each alert, with its text on stdin."""
    webhook: Webhook | None = None
    """An address to post each alert to, or a table. It is signed as a bot's webhook is."""
    after: Duration = 15
    """How long a problem must last before it is announced, and be gone before its recovery is."""

    @property
    def enabled(self) -> bool:
        return bool(self.command or self.webhook)
