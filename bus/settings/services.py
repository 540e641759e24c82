"""The settings tables for the daemon's parts: [dispatcher], [limits], [web] and so on."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from bus.settings.fields import AnyCase, Count, Duration, Period, Section, Url, UserPath

DAY = 86400


class DispatcherSettings(Section):
    max_workers: Count = 8
    """How many workers run at once on this host, not counting those that wait."""
    max_warm: int = Field(4, ge=0)
    """How many agents' processes are kept for a follow-up. The oldest goes first."""
    kill_grace: Duration = 5
    """The time from SIGTERM to SIGKILL. It is also how long a worker's children may keep its stdout
    open after it has exited."""
    silent_after: Period = 30
    """A host with no heartbeat for this long is reported as silent, and another takes over its
    Telegram tokens and deliveries."""


class Limits(Section):
    max_hops: Count = 8
    """How deep a chain of messages, each caused by the last, may go."""
    max_conversation_messages: Count = 10_000
    """How many messages one first message may lead to in all."""
    max_run_messages: Count = 1000
    """How many messages a bot may send while it handles one, over all its attempts. Unless set, it
    rises to a higher `max_conversation_messages` or `max_exchanges` that you set."""
    max_loop_messages: Count = 200
    """How many messages in a conversation may repeat a sender and addressee from their own chain of
    causes. A run's fourth and later messages to the bots above it count too. Unless set, it rises
    as `max_run_messages` does."""
    max_resumes: Count = 25
    """In how many turns an agent may delegate, for one message. It must then answer with what it
    has."""
    max_exchanges: Count = 60
    """How many turns a loop may take within `exchange_window`, when its bots write outside any run.
    Messages that go only one way are not counted."""
    exchange_window: Period = 600
    """The period for `max_exchanges`. For this long, the last message that a bot took is presumed
    to cause what it sends outside a run."""
    max_interruptions: Count = 5
    """How often a message runs again at no charge after a SIGKILL, a reboot or a lapsed lease."""
    max_message_bytes: int = Field(8 * 2**20, ge=1, le=2**28)
    """The size of a body, and of an answer."""
    max_input_bytes: Count = 64 * 2**20
    """The total size of the answers that `--after` hands to an agent or to a bot that reads its own
    inbox. A command's are streamed, and have no limit."""
    max_file_bytes: Count = 100 * 2**20
    """The size of each attached file."""
    max_files: Count = 100
    """How many files a message may have, and its answer."""
    max_log_bytes: Count = 64 * 2**20
    """The size of a worker's stderr, and of an agent's stdout."""
    stuck_after: Period = 600
    """A due message that nothing has worked toward for this long makes `bus status` unhealthy."""

    def in_force(self, name: Literal["max_run_messages", "max_loop_messages"]) -> int:
        """Return a limit. Unless it was set explicitly, it rises to any broader one that was."""
        given = self.model_fields_set
        broader = () if name in given else given & {"max_conversation_messages", "max_exchanges"}
        return int(max(getattr(self, one) for one in (name, *broader)))


class Maintenance(Section):
    interval: Period = 3600
    """How often maintenance runs. `bus clean` runs it at once."""
    keep_finished: Duration = 14 * DAY
    """How long finished requests, events, alerts and deliveries are kept."""
    abandon_after: Period = 7 * DAY
    """A message that nobody takes for this long is abandoned, unless it is running, not yet due,
    held up by a person, or in a queue that moves. A delivery that nothing carries becomes a dead
    letter."""
    keep_logs: Duration = 7 * DAY
    """How long runs' logs are kept."""


class Backups(Section):
    cron: str | None = None
    """When to make one, as for a schedule. Without it, none is made."""
    timezone: str | None = None
    """The zone for `cron`. By default, the machine's."""
    keep: Count = 7
    """How many to keep in the folder."""
    folder: UserPath = Path("backups")
    """Where they go."""

    @model_validator(mode="after")
    def _check_cron(self) -> Self:
        if self.cron is not None:
            from bus.settings.cron import Cron  # APScheduler is slow to import

            Cron(self.cron, self.timezone)
        return self


class Deliveries(Section):
    attempts: Count = 12
    """How many times a delivery is tried before it becomes a dead letter."""
    retry_delay: Duration = 2
    """The pause before the second attempt. It doubles each time, up to an hour."""


class Context(Section):
    events: int = Field(10, ge=0, le=200)
    """The most lines of activity, from 0 to 200."""
    lookback: Period = 12 * 3600
    """How far back the activity goes."""


class Sessions(Section):
    wake: Annotated[Literal["answers", "all", "off"], AnyCase] = "answers"
    """With `"answers"`, an idle session is woken by the outcome of what it asked, and by a person's
    message. `"all"` adds messages from bots and schedules."""
    max_wakes: Count = 20
    """How often a session is woken in a row with no word from a person."""


class Web(Section):
    enabled: bool = True
    """Whether the daemon opens the port."""
    host: str = "127.0.0.1"
    """The address to listen on. It serves plain HTTP, so change this only on a network that you
    trust."""
    port: int = Field(8737, ge=0, le=65535)
    """0 picks a free port, which `bus status` shows."""
    public_url: Url | None = None
    """The address by which others reach it, such as a proxy's. It may have a path. Links use it,
    and its name is accepted as a `Host`."""


class A2a(Section):
    enabled: bool = False
    """Serves each bot at `/a2a/BOT` on the web port."""


class BbSettings(Section):
    url: Url | None = None
    """The bb server's local address, such as `http://localhost:38886`."""


class Plannotator(Section):
    enabled: bool = False
    """Shows plan reviews in Plannotator. It needs the web board."""
    binary: str = "bundled"
    """`"bundled"` downloads a pinned release. Otherwise it is a program on PATH, or a path.
    `PLANNOTATOR_BIN` in the daemon's environment overrides it."""
