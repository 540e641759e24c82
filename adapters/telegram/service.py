"""The daemon's Telegram service: a poller and a sender for each token that this host has."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import anyio
from telegram import User
from telegram.error import TelegramError
from telegram.request import HTTPXRequest

from adapters.telegram.commands import COMMANDS
from adapters.telegram.connection import (
    Token,
    check_name,
    explain,
    http_request,
    read_tokens,
    retry_after,
)
from adapters.telegram.doctor import ELSEWHERE, daemon_check, describe, diagnose
from adapters.telegram.handover import Handover
from adapters.telegram.pacing import RateLimiter
from adapters.telegram.progress import Progress
from adapters.telegram.receiving import Receiver
from adapters.telegram.sending import Sender
from bus.base.times import backoff
from bus.core import hosts
from bus.errors import StoreError
from bus.integrations.chat import outbound, routing
from bus.integrations.chat.routing import Account
from dispatcher.courier import Courier, run_on_one_host, write_with_retry
from dispatcher.daemon import Daemon

__all__ = ["diagnose", "run"]

TOKEN_CHECK_INTERVAL = 10  # seconds until a changed token file is noticed


async def run(daemon: Daemon) -> None:
    async with http_request() as request:
        await daemon.started("telegram")
        while True:
            tokens, missing = read_tokens(daemon.store)
            connections = [_Connection(daemon, token, request) for token in tokens]
            async with anyio.create_task_group() as group:
                for connection in connections:
                    group.start_soon(connection.run, connections)
                await _watch_tokens(daemon, tokens, missing)
                group.cancel_scope.cancel()


async def _watch_tokens(daemon: Daemon, tokens: list[Token], missing: dict[str, str]) -> None:
    """Report the missing tokens, and return once the tokens have changed."""
    while read_tokens(daemon.store) == (tokens, missing):
        with suppress(StoreError):
            for bot, why in missing.items():
                served = await daemon.caller.soon(daemon_check, bot)
                if served and not hosts.is_single_host(daemon.store):
                    await daemon.report(check_name(bot), True, ELSEWHERE)
                else:
                    await daemon.report(check_name(bot), False, f"{why} (where the daemon runs)")
        await anyio.sleep(TOKEN_CHECK_INTERVAL)


class _Connection:
    """One token's connection."""

    def __init__(self, daemon: Daemon, token: Token, request: HTTPXRequest) -> None:
        self._daemon = daemon
        self._token = token
        self._client = token.client(daemon.store, request)
        self._description = ""
        self.tried = anyio.Event()

    async def run(self, connections: Sequence["_Connection"]) -> None:
        me = await self._identify()  # first, so that a host with a bad token never takes the lease
        self._description = describe(me, self._token)
        token, store = self._token, self._daemon.store
        account = Account(me.id, me.username or "", token.bots, token.receives, token.has_gateway)
        await write_with_retry(self._daemon.caller, routing.register_account, account)
        self.tried.set()
        await self._report(None)
        for other in connections:  # routing a mention needs every bot's handle
            await other.tried.wait()
        limiter = RateLimiter()
        async with anyio.create_task_group() as group:
            if not account.receives:  # on every host, as a gateway knows only its own host's daemon
                group.start_soon(Handover(self._daemon.caller, self._client, account, limiter).run)
            await run_on_one_host(store, f"telegram {me.id}", partial(self._work, account, limiter))

    async def _identify(self) -> User:
        failures = 0
        while True:
            try:
                return await self._client.get_me(read_timeout=10)
            except TelegramError as error:
                failures += 1
                self.tried.set()
                await self._report(explain(error))
                await anyio.sleep(max(retry_after(error), backoff(0.5, failures, 60)))

    async def _work(self, account: Account, limiter: RateLimiter) -> None:
        caller = self._daemon.caller
        sender = Sender(caller, self._client, account, limiter, lambda: self._daemon.web_address)
        async with anyio.create_task_group() as group:
            for bot in account.bots:
                group.start_soon(Courier(caller.store, outbound.channel(bot), sender.send).rounds)
            group.start_soon(Progress(caller, self._client, account, limiter).run)
            if account.receives:
                receiver = Receiver(
                    caller, self._client, account, limiter, self._client.get_updates
                )
                group.start_soon(receiver.run, self._report)
                menu = [(name, one.summary) for name, one in COMMANDS.items() if one.summary]
                with suppress(TelegramError):  # the commands work without their menu
                    await self._client.set_my_commands(menu)

    async def _report(self, error: str | None) -> None:
        for bot in self._token.bots:
            await self._daemon.report(check_name(bot), not error, error or self._description)
