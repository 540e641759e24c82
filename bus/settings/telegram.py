"""The [telegram] table, and a bot's `telegram` table."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from bus.settings.fields import AnyCase, Duration, Name, Section, Url, UserPath, distinct_keys


def chat_and_topic(value: Any) -> str:
    match = re.fullmatch(r"(-?[0-9]{1,18})(?::([0-9]{1,10}))?", "".join(str(value).split()))
    if not match:
        raise ValueError(
            f'{str(value)[:24]!r} is not CHAT or CHAT:TOPIC, such as "-100123:7". '
            "Send /help in the chat to learn its id"
        )
    return ":".join(str(int(number)) for number in match.groups() if number)


def _listed(value: Any) -> Any:
    return [value] if type(value) in (int, str) else value


Ids = Annotated[list[int], BeforeValidator(_listed)]


class BotTelegram(Section):
    token_env: str | None = None
    """The variable that holds the token. Workers do not inherit it."""
    token_file: UserPath | None = None
    """A file that holds the token, or with `token_env` a `.env` file that has that variable. A
    change is noticed within 10 seconds."""
    receive: bool | None = None
    """`false` only sends, for a token that another program polls. The default is `false` for Hermes
    bots, and otherwise `true`."""

    @property
    def source(self) -> str:
        return " in ".join(str(part) for part in (self.token_env, self.token_file) if part)

    @model_validator(mode="after")
    def _has_source(self) -> Self:
        if not self.source:
            raise ValueError("set token_env or token_file")
        if re.search(r"[0-9]:[\w-]{20}", self.source):
            raise ValueError("name the variable or file that holds the token, not the token itself")
        return self


class Telegram(Section):
    allowed_users: Ids = Field(default_factory=list)
    """The ids of the people who are served. Each can run every bot, and see and decide everything
    but others' private chats."""
    allowed_chats: Ids = Field(default_factory=list)
    """If set, only these chats are served, private ones included. The operator chat always is."""
    operator_chat: Annotated[str, BeforeValidator(chat_and_topic)] | None = None
    """`CHAT` or `CHAT:TOPIC`, for alerts, questions and bot-to-bot traffic."""
    topics: dict[str, Name] = Field(default_factory=dict)
    """The bot that owns each topic or whole chat: `{ "-100123:7" = "coder" }`. General is topic 1.
    `KANBAN_CONTEXT_TOPIC_MAP` also sets it."""
    mentions: dict[Name, str] = Field(default_factory=dict)
    """A further handle for a bot: `{ coder = "@dev" }`. `KANBAN_CONTEXT_MENTION_MAP` also sets
    it."""
    mirror: Annotated[bool | Literal["topics"], AnyCase] = True
    """Shows bot-to-bot traffic in the operator chat, or else in the addressee's topic. `"topics"`
    prefers the topic, and `false` turns it off."""
    progress_after: Duration = 10
    """How long work goes on before it gets a progress message."""
    api_url: Url = "https://api.telegram.org"
    """The Bot API's address. Change it for a local Bot API server."""

    @field_validator("topics", mode="before")
    @classmethod
    def _check_topics(cls, topics: Any) -> Any:
        return distinct_keys(topics, chat_and_topic) if isinstance(topics, dict) else topics

    @field_validator("mentions")
    @classmethod
    def _check_handles(cls, mentions: dict[str, str]) -> dict[str, str]:
        for bot, handle in mentions.items():
            if not re.fullmatch(r"@?\w+", handle.strip(), re.ASCII):
                raise ValueError(f"{bot}'s handle takes only letters, digits and '_', after an '@'")
        return mentions
