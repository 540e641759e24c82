"""Telegram's share of `bus doctor`. It only reads, so it disturbs no poller."""

import anyio
from telegram import Bot
from telegram.error import TelegramError

from adapters.telegram.connection import Token, explain, part_name, read_tokens, requester
from bus import hosts
from bus.caller import Caller
from bus.errors import suggest
from bus.hosts import Check
from bus.operation import reading
from bus.store.engine import Store
from bus.store.transaction import Tx

ELSEWHERE = "left to another host"


def diagnose(store: Store) -> list[Check]:
    tokens, lacking = read_tokens(store)
    found = anyio.run(_check_tokens, store, tokens)
    for bot, why in lacking.items():
        # A daemon under systemd has an environment of its own.
        served = Caller(store)(is_served, bot)
        found.append(Check(part_name(bot), served, why + " here, but a daemon has it" * served))
    rules, bots = store.settings.telegram, store.settings.bots
    if not rules.allowed_users and (lacking or any(token.receives for token in tokens)):
        advice = "empty, so nobody is served. Write to a bot, and `bus status` shows your id"
        found.append(Check("telegram.allowed_users", False, advice))
    for name in sorted({*rules.topics.values(), *rules.mentions} - bots.keys()):
        detail = f"topics or mentions name {name!r}, which is no bot. {suggest(name, bots)}"
        found.append(Check("telegram", False, detail))
    return found


@reading
def is_served(tx: Tx, bot: str) -> bool:
    """Whether a daemon that is alive has the bot's token, and finds that it works."""
    return any(
        check.name == part_name(bot) and check.ok and check.detail != ELSEWHERE
        for host in hosts.live(tx)
        for check in hosts.checks_of(host)
    )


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
        if not token.receives:
            return True, f"@{me.username}, only sends"
        if (await client.get_webhook_info()).url:
            return False, f"@{me.username} has a webhook. Remove it, or set receive = false"
    except TelegramError as error:
        return False, explain(error)
    if me.can_read_all_group_messages:
        return True, f"@{me.username}"
    return True, (
        f"@{me.username}. Warning: privacy mode is on, so it misses mentions in groups where it is "
        "no admin. Send /setprivacy to @BotFather, then add the bot to the group again"
    )
