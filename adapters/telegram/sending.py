"""Posting one token's deliveries, and showing that an answer is on its way."""

import time
from contextlib import suppress
from typing import Any

import anyio
import httpx
from telegram import Bot, Message, ReplyParameters
from telegram.error import BadRequest, ChatMigrated, Forbidden, InvalidToken, TelegramError

from adapters.telegram import composing
from adapters.telegram.composing import File
from adapters.telegram.connection import explain, wait_asked
from adapters.telegram.pacing import Pace
from adapters.telegram.rendering import Rich, split
from bus.base.states import Topic
from bus.board import questions
from bus.core import deliveries
from bus.core.caller import Alarm, Caller
from bus.core.deliveries import Delivery
from bus.errors import NotFound, StoreError
from bus.integrations.chat import addresses, notify, outbound, routing
from bus.integrations.chat.addresses import Address, Origin
from bus.integrations.chat.routing import Account
from bus.store.transaction import Tx
from dispatcher.courier import DeliveryFailed, Postponed, record

MOST_COPIES = 3  # of a message that Telegram may have taken without saying so
TYPING_LASTS = 4.0  # seconds
_NEVER_LEFT = httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout


class Sender:
    def __init__(self, caller: Caller, client: Bot, account: Account, pace: Pace) -> None:
        self._caller = caller
        self._client = client
        self._account = account
        self._pace = pace

    async def send(self, delivery: Delivery) -> None:
        chat = await self._caller.soon(addresses.current_id, delivery.payload["chat"])
        to = Origin(
            Address(chat, delivery.payload.get("topic")), await self._reply_to(delivery, chat)
        )
        try:
            await (self._retire if delivery.kind == "outcome" else self._post)(delivery, to)
        except ChatMigrated as moved:
            await record(self._caller, addresses.migrate, chat, moved.new_chat_id)
            raise Postponed("The group has become a supergroup.", 0) from None
        except TelegramError as error:
            raise await self._setback(delivery, to.place, error) from None

    async def show_typing(self) -> None:
        shown: dict[Address, float] = {}
        with Alarm(self._caller.store, Topic.EVENT) as alarm:
            while True:
                now = time.monotonic()
                shown = {place: at for place, at in shown.items() if now - at < TYPING_LASTS}
                with suppress(StoreError):
                    for bot, place in await self._caller.soon(notify.typing_bots):
                        if bot in self._account.bots and place not in shown:
                            shown[place] = now
                            await self._type(place)
                await anyio.sleep(0.25)  # a busy bus has events without end
                await alarm.asleep(0.25 if shown else float("inf"))

    async def _type(self, place: Address) -> None:
        try:
            if not self._pace.is_held(place.chat):
                await self._client.send_chat_action(place.chat, "typing", place.topic)
        except TelegramError as error:
            self._pace.hold(place.chat, wait_asked(error))

    async def _post(self, delivery: Delivery, to: Origin) -> None:
        letter = await self._caller.soon(composing.compose, delivery, self._account)
        if delivery.kind == "response" and await self._caller.soon(
            outbound.is_early, delivery.message, letter.about.task
        ):
            raise Postponed("Its request goes first.", 0.5)

        def arrived(tx: Tx, count: int, message: Message) -> None:
            sent = Origin(to.place, message.id)
            outbound.record(tx, delivery.id, count, self._account.id, sent, letter.about)
            if letter.buttons and letter.about.decision and count == len(letter.parts):
                outbound.record_buttons(tx, letter.about.decision, self._account.bots[0], sent)

        background = delivery.kind in outbound.BACKGROUND
        for count, part in list(enumerate(letter.parts, 1))[delivery.parts_sent :]:
            options: dict[str, Any] = {"message_thread_id": to.place.topic}
            if to.message and count == 1:
                original = ReplyParameters(to.message, allow_sending_without_reply=True)
                options["reply_parameters"] = original
            if count == len(letter.parts):
                options["reply_markup"] = letter.buttons
            async with self._pace.turn(to.place.chat, background=background):
                message = await self._put(to.place.chat, part, options)
                await record(self._caller, arrived, count, message)

    async def _put(self, chat: int, part: Rich | File, options: dict[str, Any]) -> Message:
        if isinstance(part, File):
            content = part.text.encode()
            return await self._client.send_document(chat, content, filename=part.name, **options)
        try:
            # A preview would have Telegram fetch whatever address an agent wrote.
            return await self._client.send_message(
                chat, part.text, entities=part.entities(), disable_web_page_preview=True, **options
            )
        except BadRequest as error:
            if part.spans and any(word in error.message.lower() for word in ("entit", "url")):
                return [await self._put(chat, one, options) for one in split(part.unstyled())][-1]
            if "replied" in error.message and options.pop("reply_parameters", None):
                return await self._put(chat, part, options)
            raise

    async def _retire(self, delivery: Delivery, to: Origin) -> None:
        """A message that is gone, or cannot be edited, needs nothing more."""
        with suppress(NotFound, BadRequest, Forbidden):
            decision = await self._caller.soon(questions.decision, delivery.payload["decision"])
            async with self._pace.turn(to.place.chat):
                await self._client.edit_message_reply_markup(
                    to.place.chat, to.message or 0, reply_markup=composing.outcome(decision)
                )

    async def _reply_to(self, delivery: Delivery, chat: int) -> int | None:
        if chat != delivery.payload["chat"]:
            return None  # a supergroup numbers its messages afresh
        if mark := delivery.payload.get("mark"):
            return (await self._caller.soon(routing.received_by, mark)).get(str(self._account.id))
        return delivery.payload.get("reply_to")

    async def _setback(self, delivery: Delivery, place: Address, error: TelegramError) -> Exception:
        why = f"@{self._account.username} in {place}: {explain(error)}"
        if wait := wait_asked(error):
            self._pace.hold(place.chat, wait)
            return Postponed(why, wait)
        stand_in = delivery.payload.get("stand_in")
        shut_out = isinstance(error, Forbidden) or "chat not found" in error.message.lower()
        if shut_out and stand_in and stand_in not in self._account.bots:
            await record(self._caller, deliveries.reroute, delivery.id, outbound.channel(stand_in))
            return Postponed(why, 0)
        if isinstance(error, BadRequest | Forbidden | InvalidToken):
            return DeliveryFailed(why, final=True)
        unsure = error.__cause__ is not None and not isinstance(error.__cause__, _NEVER_LEFT)
        enough = unsure and delivery.maybe_doubled and delivery.attempts + 1 >= MOST_COPIES
        return DeliveryFailed(why, final=enough, maybe_arrived=unsure)
