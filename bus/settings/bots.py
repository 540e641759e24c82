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
    """The agent's model, as its program spells it."""
    persona: str | None = None
    """Standing instructions for the agent."""
    allowed_tools: ToolRules = Field(default_factory=list)
    """What the agent may do without asking, as a list of rules: `["Edit", "Bash(git *)"]`."""
    denied_tools: ToolRules = Field(default_factory=list)
    """What the agent is refused without asking. Denying beats allowing."""
    verify: Command | None = None
    """A command that runs after each successful run, in its folder and within its timeout. Unless
    it exits 0, the attempt fails."""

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
    """The `http://` or `https://` address."""

    @model_validator(mode="before")
    @classmethod
    def _accept_plain_url(cls, value: Any) -> Any:
        return {"url": value} if isinstance(value, str) else value


class Webhook(Endpoint):
    secret_env: str | None = None
    """The variable that holds the signing key. By default, the key is the text of `webhook.secret`
    in the home."""


class Remote(Endpoint):
    """Where a remote bot's A2A agent is."""

    token_env: str | None = Field(None, pattern=r"^\w+$")
    """The variable that holds the agent's token. Workers do not inherit it."""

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
    """What other bots are told that it does."""
    command: Command | None = None
    """A program that gets the message on stdin, and prints the answer."""
    agent: AgentName | None = None
    """The agent program that does its work."""
    acp: Command | None = None
    """A command that starts any agent that speaks ACP, such as `["opencode", "acp"]`. It sets
    `agent` to `"acp"`."""
    a2a: Remote | None = None
    """The address of an agent elsewhere that speaks A2A, or a table."""
    profile: str | None = None
    """One of the agent program's own profiles, for Codex and Hermes."""
    args: Words = Field(default_factory=list)
    """More arguments for the agent program."""
    cwd: UserPath | None = None
    """Where it runs. By default that is the `path` of the task's board. Failing that, a command
    runs in the home, and an agent in the sender's git project or else in `work/BOT` under the
    home."""
    env: dict[str, str] = Field(default_factory=dict)
    """A table of variables to add to its environment."""
    worktree: bool = False
    """Gives each of its tasks a git worktree of its own."""
    copy_: Globs = Field(default_factory=list, alias="copy")
    """Untracked files, folders or globs to copy into a new worktree, relative to the project."""
    setup: Command | None = None
    """A command that runs once in a new worktree."""
    concurrency: Count = 1
    """How many messages it handles at once. Set it for a bot that reads its own inbox too, as the
    check for deadlocks counts on it."""
    timeout: Period = 1200
    """The longest that one attempt may take, not counting waits for answers or for people."""
    attempts: Count = 3
    """How many times a message is tried before it fails."""
    retry_delay: Duration = 5
    """The pause before the second attempt. It doubles each time, with jitter, up to an hour."""
    cooldown: Duration = 60
    """How long it rests after a rate limit. That doubles each time, up to 30 minutes."""
    lease: Period = 300
    """For a bot that reads its own inbox: how long a claim lasts unless it is renewed."""
    reassign_after: Period | None = None
    """With several hosts: once a host has been silent for this long, its runs start again
    elsewhere, and may overlap the first. Time that the database was away does not count."""
    permissions: Annotated[Literal["ask", "deny"], AnyCase] = "ask"
    """Whether a person is asked about what `allowed_tools` does not cover, or it is denied at
    once."""
    permission_wait: Period = 600
    """How long a request for permission waits. It is then denied, and the turn goes on."""
    keep_warm: Duration = 120
    """How long an agent's process waits for a follow-up. 0 ends it with each turn."""
    daily_budget_usd: float | None = Field(None, gt=0)
    """Pauses the bot until local midnight once it has spent this much. Only Claude Code supports
    it."""
    daily_budget_tokens: Count | None = None
    """Pauses an agent until local midnight once it has used this many tokens."""
    webhook: Webhook | None = None
    """An address that is told when a message that this bot sent has ended, or a table."""
    telegram: BotTelegram | None = None
    """Its Telegram token. Give `token_env` or `token_file`."""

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
    """When to send, as in a crontab: five fields, or a name such as `@daily`."""
    timezone: str | None = None
    """An IANA name, such as `Europe/Paris`. By default, the machine's zone."""
    to: Name
    """The bot to send to."""
    body: str = Field(pattern=r"\S")
    """The message."""
    subject: str = ""
    """The message's subject."""
    board: str | None = None
    """The board for its cards."""
    chat: str | Literal[False] | None = None
    """The Telegram chat for its answer, failure and questions, such as `"-100123:7"`. By default,
    the operator chat. With `false`, no answer is posted."""

    @field_validator("chat", mode="before")
    @classmethod
    def _check_chat(cls, chat: Any) -> Any:
        return chat if chat is False or chat is None else chat_and_topic(chat)

    @model_validator(mode="after")
    def _check_cron(self) -> Self:
        from bus.settings.cron import Cron  # APScheduler is slow to import

        Cron(self.cron, self.timezone)
        return self
