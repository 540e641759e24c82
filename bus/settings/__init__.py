"""Load and validate the settings: bus.toml, overridden by environment variables.

The docstring under each field is its entry in docs/reference/settings.md: run `make docs`.
"""

import os
import tomllib
from functools import cached_property
from typing import Annotated, Any, Self
from urllib.parse import parse_qsl, urlencode, urlsplit

from pydantic import Field, ValidationError, field_validator, model_validator
from pydantic_core import ErrorDetails
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from bus.base.actor import OPERATOR, SYSTEM
from bus.base.home import Home
from bus.errors import ConfigError, suggest
from bus.settings import kanban_context, services
from bus.settings.alerts import Alerts
from bus.settings.boards import BoardRules, BoardSettings, StageSettings
from bus.settings.bots import BotSettings, Remote, Schedule
from bus.settings.fields import ByName, distinct_keys, refuse_unknown_keys
from bus.settings.telegram import Telegram
from bus.settings.variables import Variables

MAX_FILE_BYTES = 2**20


def _table() -> Any:
    return Field(default_factory=dict, validate_default=True)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="BUS_", env_nested_delimiter="__", frozen=True)

    database_url: str | None = Field(None, repr=False)
    """A `postgresql://` address. Without it, the bus is the SQLite file `bus.db` in the home. A
    change takes a restart."""
    bots: Annotated[dict[str, BotSettings], ByName] = _table()
    """One table for each bot. Give it one of `agent`, `command`, `acp` and `a2a`, or none for a bot
    that reads its own inbox. A key that the bot cannot honour is an error."""
    boards: Annotated[dict[str, BoardSettings], ByName] = _table()
    """One table for each board that needs settings. Any other git project gets a simple board,
    named after its folder."""
    board: BoardRules = _table()
    """The defaults for every board. `[boards.NAME]` overrides them for one."""
    schedules: Annotated[dict[str, Schedule], ByName] = _table()
    """One table for each message that is sent on a timetable."""
    telegram: Telegram = _table()
    """Who is served in Telegram, and where things are posted. Each bot's token is in its own
    table."""
    web: services.Web = _table()
    """The port that serves the web board, the HTTP API, MCP and A2A."""
    alerts: Alerts = _table()
    """Where alerts go, besides Telegram's operator chat."""
    backups: services.Backups = _table()
    """Backups that the daemon makes."""
    dispatcher: services.DispatcherSettings = _table()
    """How this host runs workers."""
    limits: services.Limits = _table()
    """The brakes on loops and floods, and the limits on size. Three limits are fixed: a subject or
    a key takes 1,000 characters, a batch 100,000 messages, and `--after` 1,000 tasks."""
    maintenance: services.Maintenance = _table()
    """What is deleted, and when."""
    deliveries: services.Deliveries = _table()
    """How webhooks, chat posts and alerts are retried."""
    context: services.Context = _table()
    """How much recent activity an agent is shown before its turn."""
    sessions: services.Sessions = _table()
    """What wakes the agent sessions that you start yourself."""
    a2a: services.A2a = _table()
    """Serving bots to other frameworks' agents."""
    bb: services.BbSettings = _table()
    """Showing a bb server's threads on the board."""
    plannotator: services.Plannotator = _table()
    """Reviewing plans in Plannotator."""

    def bot(self, name: str) -> BotSettings:
        """Return a bot's settings, or the defaults for a session, the operator or a removed bot."""
        return self.bots.get(name) or self._default_bot

    def board_named(self, name: str) -> BoardSettings:
        return self._boards.get(name) or self._default_board

    @cached_property
    def has_webhooks(self) -> bool:
        return any(bot.webhook for bot in self.bots.values())

    @cached_property
    def remote_bots(self) -> dict[str, Remote]:
        return {name: bot.a2a for name, bot in self.bots.items() if bot.a2a}

    @cached_property
    def has_chats(self) -> bool:
        return any(bot.telegram for bot in self.bots.values())

    @cached_property
    def has_alerts(self) -> bool:
        """Whether alerts have anywhere to go."""
        return self.alerts.enabled or bool(self.has_chats and self.telegram.operator_chat)

    @cached_property
    def secret_variables(self) -> frozenset[str]:
        """The names of the variables that hold bots' tokens and webhook secrets."""
        names = {bot.telegram.token_env for bot in self.bots.values() if bot.telegram}
        names |= {bot.webhook.secret_env for bot in self.bots.values() if bot.webhook}
        names |= {remote.token_env for remote in self.remote_bots.values()}
        names.add(self.alerts.webhook.secret_env if self.alerts.webhook else None)
        return frozenset(filter(None, names))

    @cached_property
    def _default_bot(self) -> BotSettings:
        return BotSettings.model_construct()

    @cached_property
    def _default_board(self) -> BoardSettings:
        return BoardSettings.model_construct(**dict(self.board))

    @cached_property
    def _boards(self) -> dict[str, BoardSettings]:
        return {
            name: board.model_copy(update=self.board.model_dump(exclude=board.model_fields_set))
            for name, board in self.boards.items()
        }

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        old_variables = InitSettingsSource(settings_cls, kanban_context.translate(os.environ))
        return Variables(settings_cls), old_variables, init_settings

    @field_validator("database_url")
    @classmethod
    def _check_database_url(cls, url: str | None) -> str | None:
        if url and not url.startswith(("postgresql://", "postgres://", "postgresql+psycopg://")):
            raise ValueError("must start with postgresql://; leave it out to use SQLite")
        return url.replace("+psycopg://", "://", 1) if url else None

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        if taken := {OPERATOR, SYSTEM.name} & self.bots.keys():
            raise ValueError(f"bots.{min(taken)}: that name is the bus's own; choose another")
        for name, schedule in self.schedules.items():
            self._require_bot(schedule.to, f"schedules.{name}.to")
            if schedule.chat and not self.has_chats:
                raise ValueError(f"schedules.{name}.chat: no bot has a Telegram token to post with")
        for name, board in self.boards.items():
            self._require_bot(board.bot, f"boards.{name}.bot")
            if board.workflow == "staged":
                for stage in ("refine", "develop", "validate"):
                    self._check_stage(board.stage(stage), f"boards.{name}.stages.{stage}")
        return self

    def _check_stage(self, stage: StageSettings, where: str) -> None:
        self._require_bot(stage.bot, f"{where}.bot")
        bot = self.bot(stage.bot or "")
        try:  # any bot can take a persona, as it goes into the prompt
            stage.model_copy(update={"persona": None}).require_supported_by(bot.agent)
        except ValueError as error:
            raise ValueError(f"{where}: {error}") from None
        if stage.verify and not bot.has_program:
            raise ValueError(f"{where}: verify needs a bot with a command or an agent")

    def _require_bot(self, name: str | None, where: str) -> None:
        if name and name not in self.bots:
            raise ValueError(f"{where}: there is no bot {name!r}. {suggest(name, self.bots)}")


def load(home: Home) -> Settings:
    return parse(read(home), str(home.config))


def read(home: Home) -> str:
    try:
        if home.config.stat().st_size > MAX_FILE_BYTES:
            raise ConfigError(f"{home.config} is over 1 MiB, which no settings need.")
        return home.config.read_text(encoding="utf-8-sig")
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except UnicodeDecodeError:
        raise ConfigError(f"{home.config} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise ConfigError(f"{home.config} cannot be read: {error.strerror}.") from None


def parse(text: str, source: str = "bus.toml") -> Settings:
    try:
        return Settings(**refuse_unknown_keys(Settings, _lowered(tomllib.loads(text))))
    except ValidationError as error:
        problems = "\n  ".join(map(_explain, error.errors()))
        raise ConfigError(f"{source}: {problems}") from None
    except SettingsError as error:
        raise ConfigError(
            f"A BUS_ variable is wrong: {error}. Lists are written as JSON."
        ) from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{source}: {error}") from None


def _lowered(table: dict[str, Any]) -> dict[str, Any]:
    """Lower-case the keys, to match the environment variables that may override them."""
    return {
        key: _lowered(value) if isinstance(value, dict) and key != "env" else value
        for key, value in distinct_keys(table, str.lower).items()
    }


def _explain(error: ErrorDetails) -> str:
    path = [str(part) for part in error["loc"]]
    rule = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if error["type"] in ("model_type", "dict_type"):
        rule = "should be a table"
    if (variable := "BUS_" + "__".join(path).upper()) in os.environ:
        return f"{variable}, in the environment: {rule}"
    return f"{'.'.join(path)}: {rule}" if path else rule


def without_password(url: str) -> str:
    parts = urlsplit(url)
    query = urlencode([pair for pair in parse_qsl(parts.query) if "password" not in pair[0]])
    user = f"{parts.username}@" if parts.username else ""
    address = f"{parts.scheme}://{user}{parts.netloc.rpartition('@')[2]}{parts.path}"
    return f"{address}?{query}" if query else address
