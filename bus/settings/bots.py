"""The [bots.NAME] and [schedules.NAME] tables."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from bus.base.agents import ACP, PROGRAMS
from bus.settings.fields import (
    AnyCase,
    Command,
    Count,
    Duration,
    Globs,
    Name,
    Period,
    Section,
    ToolRules,
    Url,
    UserPath,
    Words,
)
from bus.settings.telegram import BotTelegram, chat_and_topic

if TYPE_CHECKING:
    AgentName = str
else:
    AgentName = Annotated[Literal[*sorted(PROGRAMS)], AnyCase]

_TOOL_RULES = ("allowed_tools", "denied_tools")  # the bus applies these itself, for any agent


class AgentOptions(Section):
    """The options that can be set for a whole bot or for one stage."""

    model: str | None = None
    persona: str | None = None
    allowed_tools: ToolRules = Field(default_factory=list)
    denied_tools: ToolRules = Field(default_factory=list)
    verify: Command | None = None

    def require_supported_by(self, agent: str | None, *others: str) -> None:
        """Refuse a setting that the agent would ignore, since its author relies on it."""
        for key in ("model", "persona", *_TOOL_RULES, *others):
            if not getattr(self, key):
                continue
            if not agent:
                raise ValueError(f"{key} needs a bot that is an agent")
            if key not in (*PROGRAMS[agent].settings, *_TOOL_RULES):
                raise ValueError(f"{agent} has no way to honour {key}")


class Endpoint(Section):
    """A table with a `url`, which may be given as that alone."""

    url: Url

    @model_validator(mode="before")
    @classmethod
    def _accept_plain_url(cls, value: Any) -> Any:
        return {"url": value} if isinstance(value, str) else value


class Webhook(Endpoint):
    secret_env: str | None = None


class Remote(Endpoint):
    """Where a remote bot's A2A agent is."""

    token_env: str | None = Field(None, pattern=r"^\w+$")

    @field_validator("url")
    @classmethod
    def _only_an_address(cls, url: str) -> str:
        parts = urlsplit(url := url.strip())
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError("takes no user, query or fragment; name a token with token_env")
        if parts.port == 0 or not url.isprintable():  # reading the port checks it
            raise ValueError("is not a valid address")
        return url


class BotSettings(AgentOptions):
    description: str = ""
    command: Command | None = None
    agent: AgentName | None = None
    acp: Command | None = None  # makes `agent` "acp"
    a2a: Remote | None = None
    profile: str | None = None
    args: Words = Field(default_factory=list)
    cwd: UserPath | None = None
    env: dict[str, str] = Field(default_factory=dict)
    worktree: bool = False
    copy_: Globs = Field(default_factory=list, alias="copy")
    setup: Command | None = None
    concurrency: Count = 1
    timeout: Period = 1200
    attempts: Count = 3
    retry_delay: Duration = 5
    cooldown: Duration = 60
    lease: Period = 300
    reassign_after: Period | None = None
    permissions: Annotated[Literal["ask", "deny"], AnyCase] = "ask"
    permission_wait: Period = 600
    keep_warm: Duration = 120
    daily_budget_usd: float | None = Field(None, gt=0)
    daily_budget_tokens: Count | None = None
    webhook: Webhook | None = None
    telegram: BotTelegram | None = None

    @property
    def spawned(self) -> bool:
        """Whether a dispatcher runs it. Otherwise it reads its own inbox."""
        return bool(self.command or self.agent or self.a2a)

    @property
    def has_program(self) -> bool:
        """Whether its runs are processes, in a folder."""
        return bool(self.command or self.agent)

    @property
    def kind(self) -> str:
        return self.agent or ("command" if self.command else "a2a" if self.a2a else "inbox")

    @field_validator("env", mode="before")
    @classmethod
    def _numbers_as_text(cls, env: Any) -> Any:
        if not isinstance(env, dict):
            return env
        return {key: str(value) if type(value) is int else value for key, value in env.items()}

    @model_validator(mode="before")
    @classmethod
    def _acp_is_an_agent(cls, table: Any) -> Any:
        return (
            {"agent": ACP.name} | table if isinstance(table, dict) and table.get("acp") else table
        )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.a2a and self.has_program:
            raise ValueError("set only one of command, agent, acp and a2a")
        if self.acp and (self.command or self.agent != ACP.name):
            raise ValueError("set only one of command, agent and acp")
        if self.agent == ACP.name and not self.acp:
            raise ValueError('name the program instead, as in acp = ["opencode", "acp"]')
        if self.command and self.agent:
            raise ValueError("set either command or agent, not both")
        self.require_supported_by(self.agent, "profile")
        if self.args and not self.agent:
            raise ValueError("args is for agents; put a command's arguments in command")
        if self.daily_budget_tokens and not self.agent:
            raise ValueError(
                "only an agent reports tokens, so daily_budget_tokens could not be kept"
            )
        if self.daily_budget_usd and not (self.agent and PROGRAMS[self.agent].reports_cost):
            who = self.agent or "a bot that is not an agent"
            raise ValueError(f"{who} reports no cost, so daily_budget_usd could not be kept")
        for key in ("verify", "worktree", "copy_", "setup", "cwd", "env"):
            if getattr(self, key) and not self.has_program:
                raise ValueError(f"{key.rstrip('_')} needs a command or an agent to run")
        return self


class Schedule(Section):
    cron: str
    timezone: str | None = None
    to: Name
    body: str = Field(pattern=r"\S")
    subject: str = ""
    board: str | None = None
    chat: str | Literal[False] | None = None  # by default, the operator chat

    @field_validator("chat", mode="before")
    @classmethod
    def _check_chat(cls, chat: Any) -> Any:
        return chat if chat is False or chat is None else chat_and_topic(chat)

    @model_validator(mode="after")
    def _check_cron(self) -> Self:
        from bus.settings.cron import Cron  # APScheduler is slow to import

        Cron(self.cron, self.timezone)
        return self
