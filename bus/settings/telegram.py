"""[telegram], and a bot's `telegram` table."""

from pydantic import Field

from bus.settings.fields import Name, Section, Url, UserPath


class BotTelegram(Section):
    token_env: str | None = None
    token_file: UserPath | None = None
    receive: bool | None = None


class Telegram(Section):
    allowed_users: list[int] = Field(default_factory=list)
    allowed_chats: list[int] = Field(default_factory=list)
    operator_chat: str | None = None
    topics: dict[str, Name] = Field(default_factory=dict)
    mentions: dict[Name, str] = Field(default_factory=dict)
    api_url: Url = "https://api.telegram.org"
