"""Telegram's share of `bus doctor`. It only reads, so it disturbs no poller."""

import anyio
from telegram import Bot, User
from telegram.error import TelegramError

from adapters.telegram.connection import Token, explain, part_name, read_tokens, requester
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
    tokens, lacking = read_tokens(store)
    found = anyio.run(_check_tokens, store, tokens)
    for bot, why in lacking.items():
        # A daemon under systemd has an environment of its own.
        found.append(Caller(store)(daemons_word, bot) or Check(part_name(bot), False, why))
    rules, bots = store.settings.telegram, store.settings.bots
    if not rules.allowed_users and any(addresses.receives(store.settings, bot) for bot in bots):
        advice = "empty, so nobody is served. Write to a bot, and `bus status` shows your id"
        found.append(Check("telegram.allowed_users", False, advice))
    for name in sorted({*rules.topics.values(), *rules.mentions} - bots.keys()):
        detail = f"topics or mentions name {name!r}, which is no bot. {suggest(name, bots)}"
        found.append(Check("telegram", False, detail))
    return found


@reading
def daemons_word(tx: Tx, bot: str) -> Check | None:
    """The check of a live daemon that has the bot's token, and finds that it works."""
    checks = (check for host in hosts.live(tx) for check in hosts.checks_of(host))
    working = (check for check in checks if check.ok and check.detail != ELSEWHERE)
    return next((check for check in working if check.name == part_name(bot)), None)


async def _check_tokens(store: Store, tokens: list[Token]) -> list[Check]:
    async with requester(patience=10) as request:
        verdicts = [await _judge(token, token.client(store, request)) for token in tokens]
    return [
        Check(part_name(bot), *verdict)
        for token, verdict in zip(tokens, verdicts, strict=True)
        for bot in token.bots
    ]


async def _judge(token: Token, client: Bot) -> tuple[bool, str]:
    try:
        me = await client.get_me()
        if token.receives and (await client.get_webhook_info()).url:
            return False, f"@{me.username} has a webhook. Remove it, or set receive = false"
    except TelegramError as error:
        return False, explain(error)
    return True, describe(me, token)


def describe(me: User, token: Token) -> str:
    if not token.receives:
        return f"@{me.username}, only sends"
    if me.can_read_all_group_messages:
        return f"@{me.username}"
    return (
        f"@{me.username}. Warning: privacy mode is on, so it misses mentions in groups where it is "
        "no admin. Send /setprivacy to @BotFather, then add the bot to the group again"
    )
