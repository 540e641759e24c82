"""Telegram's checks for `bus doctor`. They only read, so they do not disturb a running poller."""

import anyio
from telegram import Bot, User
from telegram.error import TelegramError

from adapters.telegram.connection import Token, check_name, explain, http_request, read_tokens
from bus.base.operation import reading
from bus.core import hosts
from bus.core.caller import Caller
from bus.core.hosts import Check
from bus.errors import suggest
from bus.integrations.chat import addresses
from bus.store.engine import Store
from bus.store.transaction import Tx

ELSEWHERE = "left to another host"


def diagnose(store: Store) -> list[Check]:
    tokens, missing = read_tokens(store)
    checks = anyio.run(_check_tokens, store, tokens)
    for bot, why in missing.items():
        # A daemon under systemd has an environment of its own.
        checks.append(Caller(store)(daemon_check, bot) or Check(check_name(bot), False, why))
    rules, bots = store.settings.telegram, store.settings.bots
    if not rules.allowed_users and any(addresses.receives(store.settings, bot) for bot in bots):
        advice = "empty, so nobody is served. Write to a bot, and `bus status` shows your id"
        checks.append(Check("telegram.allowed_users", False, advice))
    for name in sorted({*rules.topics.values(), *rules.mentions} - bots.keys()):
        detail = f"topics or mentions name {name!r}, which is no bot. {suggest(name, bots)}"
        checks.append(Check("telegram", False, detail))
    return checks


@reading
def daemon_check(tx: Tx, bot: str) -> Check | None:
    """Return a live daemon's passing check of the bot's token, if there is one."""
    checks = (check for host in hosts.live(tx) for check in hosts.checks_of(host))
    working = (check for check in checks if check.ok and check.detail != ELSEWHERE)
    return next((check for check in working if check.name == check_name(bot)), None)


async def _check_tokens(store: Store, tokens: list[Token]) -> list[Check]:
    checks = []
    async with http_request(timeout=10) as request:
        for token in tokens:
            ok, detail = await _check_token(token, token.client(store, request))
            checks += [Check(check_name(bot), ok, detail) for bot in token.bots]
    return checks


async def _check_token(token: Token, client: Bot) -> tuple[bool, str]:
    try:
        me = await client.get_me()
        if token.receives and (await client.get_webhook_info()).url:
            return False, f"@{me.username} has a webhook. Remove it, or set receive = false"
    except TelegramError as error:
        return False, explain(error)
    return True, describe(me, token)


def describe(me: User, token: Token) -> str:
    handle = f"@{me.username}"
    if token.has_gateway:
        handle += ", through its Hermes gateway"
    elif not token.receives:
        return f"{handle}, only sends"
    if me.can_read_all_group_messages:
        return handle
    return (
        f"{handle}. Warning: privacy mode is on, so it misses mentions in groups where it is "
        "no admin. Send /setprivacy to @BotFather, then add the bot to the group again"
    )
