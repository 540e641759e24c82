"""Takes the updates that a gateway polls for one token, and gives the bus's share to a `Receiver`.

The gateway's plugin sends a line for each: a signature, a space, and JSON that has the update and
whether the profile serves its sender. It is answered `pass` if the gateway should handle the
update, or else `drop` and, once the bus has handled it, `done`. This is no operation, so no tool,
command or bot's token leads here.
"""

import hmac
import json
import logging
from contextlib import suppress
from itertools import count
from typing import Any

import anyio
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteReceiveStream
from telegram import Bot, CallbackQuery, Message, Update
from telegram.error import TelegramError

from adapters.telegram import updates
from adapters.telegram.commands import COMMANDS
from adapters.telegram.pacing import RateLimiter
from adapters.telegram.receiving import Receiver
from bus.core.caller import Caller
from bus.integrations.chat import gateways
from bus.integrations.chat.gateways import Taker
from bus.integrations.chat.routing import Account

MAX_LINE = 2**22

log = logging.getLogger("bus")


class Handover:
    def __init__(self, caller: Caller, client: Bot, account: Account, limiter: RateLimiter) -> None:
        self._caller = caller
        self._client = client
        self._account = account
        self._limiter = limiter
        self._taken: dict[Update, anyio.Event] = {}  # each is set once its update is handled
        self._ids = count(1)  # Telegram's own start again at random after a quiet week
        self._arrival = anyio.Event()
        self._previous: dict[object, tuple[Message, Taker]] = {}  # by sender

    async def run(self) -> None:
        receiver = Receiver(self._caller, self._client, self._account, self._limiter, self._fetch)
        path = self._caller.store.home.gateway_socket(self._account.id)
        async with await anyio.create_unix_listener(path) as listener:
            try:
                async with anyio.create_task_group() as group:
                    group.start_soon(receiver.run, _log_error)
                    await listener.serve(self._serve)
            finally:
                path.unlink(missing_ok=True)

    async def _fetch(self, offset: int | None, **_: Any) -> list[Update]:
        """Like getUpdates: an update is offered again until a later offset confirms it."""
        for update in [one for one in self._taken if one.update_id < (offset or 0)]:
            self._taken.pop(update).set()
        if not self._taken:
            self._arrival = anyio.Event()
            await self._arrival.wait()
        return list(self._taken)

    async def _serve(self, stream: ByteStream) -> None:
        async with stream:
            try:
                line = await BufferedByteReceiveStream(stream).receive_until(b"\n", MAX_LINE)
                handled = await self._take(line)
                await stream.send(b"drop" if handled else b"pass")
                if handled:
                    await handled.wait()
                    await stream.send(b"done")
            except Exception as error:  # with no answer, the gateway handles it
                log.warning("An update from a gateway was not taken: %r", error)

    async def _take(self, line: bytes) -> anyio.Event | None:
        """Return an event that is set once the update is handled, or None if it is the gateway's."""
        signature, _, body = line.partition(b" ")
        expected = hmac.new(self._client.token.encode(), body, "sha256").hexdigest()
        if not hmac.compare_digest(signature, expected.encode()):
            raise PermissionError("it is not signed with the bot's token")
        sent = json.loads(body)
        update = Update.de_json(sent["update"] | {"update_id": next(self._ids)}, self._client)
        taker = Taker.GATEWAY
        if query := update.callback_query:
            taker = await self._button_taker(query)
        elif message := update.message or update.edited_message:
            taker = await self._message_taker(message)
        is_stranger = taker is Taker.BUS and not sent["served"]
        if taker is Taker.GATEWAY or (is_stranger and not query):  # it turns strangers away itself
            return None
        handled = anyio.Event()
        if taker is Taker.BUS and not is_stranger:
            self._taken[update] = handled
            self._arrival.set()
            return handled
        if is_stranger and query:
            with suppress(TelegramError):
                await query.answer("This bot does not serve you.", show_alert=True)
        handled.set()
        return handled

    async def _button_taker(self, query: CallbackQuery) -> Taker:
        if not (post := query.message):
            return Taker.GATEWAY
        await self._limiter.wait_for_send(post.chat.id)
        return await self._caller.soon(
            gateways.button_taker, self._account, post.chat.id, post.message_id
        )

    async def _message_taker(self, message: Message) -> Taker:
        previous, taker = self._previous.get(updates.sender(message), (None, Taker.GATEWAY))
        if not (previous and updates.continues(previous, message)):
            if not (incoming := updates.incoming([message], self._account)):
                return Taker.GATEWAY
            if incoming.quote:
                await self._limiter.wait_for_send(message.chat_id)
            taker = await self._caller.soon(gateways.message_taker, incoming, COMMANDS.keys())
        self._previous[updates.sender(message)] = message, taker
        return taker


async def _log_error(error: str | None) -> None:
    if error:
        log.warning("An update from a gateway is held up: %s", error)
