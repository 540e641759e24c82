"""Telegram inside `bus serve`: for each token that this host has, a poller and a sender."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import anyio
from telegram import Bot, User
from telegram.error import TelegramError

from adapters.telegram.commands import COMMANDS
from adapters.telegram.connection import (
    Token,
    explain,
    part_name,
    read_tokens,
    requester,
    wait_asked,
)
from adapters.telegram.doctor import ELSEWHERE, daemons_word, describe, diagnose
from adapters.telegram.pacing import Pace
from adapters.telegram.receiving import Receiver
from adapters.telegram.sending import Sender
from bus.base.times import backoff
from bus.core import hosts
from bus.errors import StoreError
from bus.integrations.chat import outbound, routing
from bus.integrations.chat.routing import Account
from dispatcher.courier import Courier, record, run_on_one_host
from dispatcher.daemon import Daemon

__all__ = ["diagnose", "run"]

LOOK_AGAIN = 10  # seconds until a changed token file is noticed


async def run(daemon: Daemon) -> None:
    async with requester() as request:
        await daemon.started("telegram")
        while True:
            tokens, lacking = read_tokens(daemon.store)
            lines = [_Line(daemon, token, token.client(daemon.store, request)) for token in tokens]
            async with anyio.create_task_group() as group:
                for line in lines:
                    group.start_soon(line.run, lines)
                await _watch(daemon, tokens, lacking)
                group.cancel_scope.cancel()


async def _watch(daemon: Daemon, tokens: list[Token], lacking: dict[str, str]) -> None:
    """Returns once the tokens have changed."""
    while read_tokens(daemon.store) == (tokens, lacking):
        with suppress(StoreError):
            for bot, why in lacking.items():
                served = await daemon.caller.soon(daemons_word, bot)
                if served and not hosts.is_single_host(daemon.store):
                    await daemon.report(part_name(bot), True, ELSEWHERE)
                else:
                    await daemon.report(part_name(bot), False, f"{why} (where the daemon runs)")
        await anyio.sleep(LOOK_AGAIN)


class _Line:
    """One token's connection."""

    def __init__(self, daemon: Daemon, token: Token, client: Bot) -> None:
        self._daemon = daemon
        self._token = token
        self._client = client
        self._description = ""
        self.tried = anyio.Event()

    async def run(self, lines: Sequence["_Line"]) -> None:
        me = await self._identify()  # first, so that no duty is taken that cannot be done
        self._description = describe(me, self._token)
        account = Account(me.id, me.username or "", self._token.bots, self._token.receives)
        await record(self._daemon.caller, routing.register_account, account)
        self.tried.set()
        await self._report(None)
        for line in lines:  # a mention means nothing until the handles are known
            await line.tried.wait()
        await run_on_one_host(self._daemon.store, f"telegram {me.id}", partial(self._work, account))

    async def _identify(self) -> User:
        failures = 0
        while True:
            try:
                return await self._client.get_me(read_timeout=10)
            except TelegramError as error:
                failures += 1
                self.tried.set()
                await self._report(explain(error))
                await anyio.sleep(max(wait_asked(error), backoff(0.5, failures, 60)))

    async def _work(self, account: Account) -> None:
        caller, pace = self._daemon.caller, Pace()
        sender = Sender(caller, self._client, account, pace)
        async with anyio.create_task_group() as group:
            for bot in account.bots:
                group.start_soon(Courier(caller.store, outbound.channel(bot), sender.send).rounds)
            group.start_soon(sender.show_typing)
            if account.receives:
                receiver = Receiver(caller, self._client, account, pace)
                group.start_soon(receiver.run, self._report)
                menu = [(name, one.summary) for name, one in COMMANDS.items() if one.summary]
                with suppress(TelegramError):  # the commands work without their menu
                    await self._client.set_my_commands(menu)

    async def _report(self, trouble: str | None) -> None:
        for bot in self._token.bots:
            await self._daemon.report(part_name(bot), not trouble, trouble or self._description)
