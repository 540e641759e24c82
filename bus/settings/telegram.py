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
    """With both `token_env` and `token_file`, the token is that variable in that .env file."""

    token_env: str | None = None
    token_file: UserPath | None = None
    receive: bool | None = None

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
    allowed_chats: Ids = Field(default_factory=list)
    operator_chat: Annotated[str, BeforeValidator(chat_and_topic)] | None = None
    topics: dict[str, Name] = Field(default_factory=dict)
    mentions: dict[Name, str] = Field(default_factory=dict)
    mirror: Annotated[bool | Literal["topics"], AnyCase] = True
    progress_after: Duration = 10
    api_url: Url = "https://api.telegram.org"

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
