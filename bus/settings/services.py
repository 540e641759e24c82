"""The settings tables for the daemon's parts: [dispatcher], [limits], [web] and so on."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from bus.settings.fields import AnyCase, Count, Duration, Period, Section, Url, UserPath

DAY = 86400


class DispatcherSettings(Section):
    max_workers: Count = 8
    max_warm: int = Field(4, ge=0)
    kill_grace: Duration = 5
    silent_after: Period = 30


class Limits(Section):
    max_hops: Count = 8
    max_conversation_messages: Count = 10_000
    max_run_messages: Count = 1000
    max_loop_messages: Count = 200
    max_resumes: Count = 25
    max_exchanges: Count = 60
    exchange_window: Period = 600
    max_interruptions: Count = 5
    max_message_bytes: int = Field(8 * 2**20, ge=1, le=2**28)
    max_input_bytes: Count = 64 * 2**20
    max_file_bytes: Count = 100 * 2**20
    max_files: Count = 100
    max_log_bytes: Count = 64 * 2**20
    stuck_after: Period = 600

    def in_force(self, name: Literal["max_run_messages", "max_loop_messages"]) -> int:
        """Return a limit. Unless it was set explicitly, it rises to any broader one that was."""
        given = self.model_fields_set
        broader = () if name in given else given & {"max_conversation_messages", "max_exchanges"}
        return int(max(getattr(self, one) for one in (name, *broader)))


class Maintenance(Section):
    interval: Period = 3600
    keep_finished: Duration = 14 * DAY
    abandon_after: Period = 7 * DAY
    keep_logs: Duration = 7 * DAY


class Backups(Section):
    cron: str | None = None
    timezone: str | None = None
    keep: Count = 7
    folder: UserPath = Path("backups")

    @model_validator(mode="after")
    def _check_cron(self) -> Self:
        if self.cron is not None:
            from bus.settings.cron import Cron  # APScheduler is slow to import

            Cron(self.cron, self.timezone)
        return self


class Deliveries(Section):
    attempts: Count = 12
    retry_delay: Duration = 2


class Context(Section):
    events: int = Field(10, ge=0, le=200)
    lookback: Period = 12 * 3600


class Sessions(Section):
    wake: Annotated[Literal["answers", "all", "off"], AnyCase] = "answers"
    max_wakes: Count = 20


class Web(Section):
    enabled: bool = True
    host: str = "127.0.0.1"
    port: int = Field(8737, ge=0, le=65535)
    public_url: Url | None = None


class A2a(Section):
    enabled: bool = False


class BbSettings(Section):
    url: Url | None = None


class Plannotator(Section):
    enabled: bool = False
    binary: str = "bundled"
