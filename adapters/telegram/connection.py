"""Reads bot tokens and makes Telegram clients. Tokens are kept out of logs and error messages."""

import logging
import os
import re
from dataclasses import dataclass, field
from io import StringIO

from dotenv import dotenv_values
from telegram import Bot
from telegram.error import InvalidToken, RetryAfter, TelegramError
from telegram.request import HTTPXRequest

from bus.integrations.chat import addresses
from bus.settings.telegram import BotTelegram
from bus.store.engine import Store

TIMEOUT = 30  # seconds for Telegram to answer
_TOKEN = re.compile(r"[0-9]{1,18}:[\w-]+", re.ASCII)
_TOKEN_IN_TEXT = re.compile(r"[0-9]{1,18}(?::|%3A)[\w-]{20,}", re.IGNORECASE)

# Below WARNING, these log each request's URL, which holds the token.
for _library in ("httpx", "httpcore", "telegram"):
    logging.getLogger(_library).setLevel(logging.WARNING)


@dataclass(frozen=True)
class Token:
    secret: str = field(repr=False)
    bots: tuple[str, ...]
    receives: bool
    has_gateway: bool

    def client(self, store: Store, request: HTTPXRequest) -> Bot:
        address = store.settings.telegram.api_url.rstrip("/")
        return Bot(
            self.secret,
            base_url=f"{address}/bot",
            base_file_url=f"{address}/file/bot",
            request=request,
            get_updates_request=request,
        )


def http_request(timeout: float = TIMEOUT) -> HTTPXRequest:
    return HTTPXRequest(read_timeout=timeout, write_timeout=timeout, media_write_timeout=300)


def check_name(bot: str) -> str:
    """Return the name of a bot's connection in `bus status` and `bus doctor`."""
    return f"telegram {bot}"


def read_tokens(store: Store) -> tuple[list[Token], dict[str, str]]:
    """Return the tokens that this host has, and the reason for each bot whose token is missing."""
    bots_by_token: dict[str, list[str]] = {}
    missing = {}
    for name, bot in store.settings.bots.items():
        if not (config := bot.telegram):
            continue
        try:
            text = _read(store, config).strip()
        except KeyError:
            missing[name] = f"{config.source} is not set"
        except OSError as error:
            missing[name] = f"{config.source} cannot be read: {error.strerror}"
        else:
            if _TOKEN.fullmatch(text):
                bots_by_token.setdefault(text, []).append(name)
            else:
                missing[name] = f"{config.source} should hold a token alone, such as 123456:ABC-def"
    return [
        Token(
            secret,
            tuple(bots),
            receives=all(addresses.receives(store.settings, bot) for bot in bots),
            has_gateway=any(addresses.has_gateway(store.settings, bot) for bot in bots),
        )
        for secret, bots in bots_by_token.items()
    ], missing


def _read(store: Store, config: BotTelegram) -> str:
    if not config.token_file:
        return os.environ[config.source]
    text = (store.home.path / config.token_file).read_text("utf-8-sig", errors="replace")
    if config.token_env:
        return dotenv_values(stream=StringIO(text))[config.token_env] or ""
    return text


def explain(error: TelegramError) -> str:
    """Describe an error, with any token removed."""
    if isinstance(error, InvalidToken):
        return "Telegram does not know its token; get a new one from @BotFather"
    return _TOKEN_IN_TEXT.sub("<token>", error.message)[:300]


def retry_after(error: TelegramError) -> float:
    """Return the seconds that Telegram asked us to wait, or 0."""
    if not isinstance(error, RetryAfter):
        return 0
    wait = error.retry_after
    return wait if isinstance(wait, int | float) else wait.total_seconds()
