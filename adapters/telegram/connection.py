"""Tokens, and the clients that use them. No token leaves this file as text."""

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

PATIENCE = 30  # seconds for Telegram to answer
_TOKEN = re.compile(r"[0-9]{1,18}:[\w-]+", re.ASCII)
_TOKEN_IN_TEXT = re.compile(r"[0-9]{1,18}(?::|%3A)[\w-]{20,}", re.IGNORECASE)

# Below a warning, these log each request's address, which holds the token.
for _library in ("httpx", "httpcore", "telegram"):
    logging.getLogger(_library).setLevel(logging.WARNING)


@dataclass(frozen=True)
class Token:
    secret: str = field(repr=False)
    bots: tuple[str, ...]
    receives: bool

    def client(self, store: Store, request: HTTPXRequest) -> Bot:
        address = store.settings.telegram.api_url.rstrip("/")
        return Bot(
            self.secret,
            base_url=f"{address}/bot",
            base_file_url=f"{address}/file/bot",
            request=request,
            get_updates_request=request,
        )


def requester(patience: float = PATIENCE) -> HTTPXRequest:
    return HTTPXRequest(read_timeout=patience, write_timeout=patience, media_write_timeout=300)


def part_name(bot: str) -> str:
    """What `bus status` and `bus doctor` call a bot's connection."""
    return f"telegram {bot}"


def read_tokens(store: Store) -> tuple[list[Token], dict[str, str]]:
    """The tokens that this host has; and for each bot whose token it lacks, why."""
    users: dict[str, list[str]] = {}
    lacking = {}
    for name, bot in store.settings.bots.items():
        if not (where := bot.telegram):
            continue
        try:
            text = _read(store, where).strip()
        except KeyError:
            lacking[name] = f"{where.source} is not set"
        except OSError as error:
            lacking[name] = f"{where.source} cannot be read: {error.strerror}"
        else:
            if _TOKEN.fullmatch(text):
                users.setdefault(text, []).append(name)
            else:
                lacking[name] = f"{where.source} should hold a token alone, such as 123456:ABC-def"
    return [
        Token(secret, tuple(bots), all(addresses.receives(store.settings, bot) for bot in bots))
        for secret, bots in users.items()
    ], lacking


def _read(store: Store, where: BotTelegram) -> str:
    if not where.token_file:
        return os.environ[where.source]
    text = (store.home.path / where.token_file).read_text("utf-8-sig", errors="replace")
    if where.token_env:
        return dotenv_values(stream=StringIO(text))[where.token_env] or ""
    return text


def explain(error: TelegramError) -> str:
    if isinstance(error, InvalidToken):
        return "Telegram does not know its token; get a new one from @BotFather"
    return _TOKEN_IN_TEXT.sub("<token>", error.message)[:300]


def wait_asked(error: TelegramError) -> float:
    """The seconds that Telegram told us to stay away, if it did."""
    if not isinstance(error, RetryAfter):
        return 0
    wait = error.retry_after
    return wait if isinstance(wait, int | float) else wait.total_seconds()
