"""Sends one token's deliveries."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import httpx
from telegram import Bot, Message, ReplyParameters
from telegram.error import BadRequest, ChatMigrated, Forbidden, InvalidToken, TelegramError

from adapters.telegram import composing, files
from adapters.telegram.composing import TextFile
from adapters.telegram.connection import explain, retry_after
from adapters.telegram.pacing import RateLimiter
from adapters.telegram.rendering import StyledText, split
from bus.board import questions
from bus.core import deliveries
from bus.core.attachments import File
from bus.core.caller import Caller
from bus.core.deliveries import Delivery
from bus.errors import NotFound, StoreError
from bus.integrations.chat import addresses, outbound, routing
from bus.integrations.chat.addresses import Address, Origin
from bus.integrations.chat.routing import Account
from bus.store.transaction import Tx
from dispatcher.courier import DeliveryFailed, Postponed, write_with_retry

MAX_COPIES = 3  # of a message that Telegram may have taken without saying so
_NEVER_SENT = httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout | httpx.WriteTimeout


class Sender:
    def __init__(
        self,
        caller: Caller,
        client: Bot,
        account: Account,
        limiter: RateLimiter,
        board: Callable[[], str],
    ) -> None:
        self._caller = caller
        self._client = client
        self._account = account
        self._limiter = limiter
        self._board = board  # returns the web board's address

    async def send(self, delivery: Delivery) -> None:
        chat = await self._caller.soon(addresses.current_id, delivery.payload["chat"])
        place = Address(chat, delivery.payload.get("topic"))
        to = Origin(place, await self._reply_to(delivery, chat))
        try:
            if delivery.kind == "outcome":
                await self._replace_buttons(delivery, to)
            else:
                await self._post(delivery, to)
        except ChatMigrated as moved:
            await write_with_retry(self._caller, addresses.migrate, chat, moved.new_chat_id)
            raise Postponed("The group has become a supergroup.", 0) from None
        except TelegramError as error:
            raise await self._failure(delivery, to.place, error) from None

    async def _post(self, delivery: Delivery, to: Origin) -> None:
        outgoing = await self._caller.soon(
            composing.compose, delivery, self._account, self._board()
        )
        if delivery.kind == "response" and await self._caller.soon(
            outbound.is_early, delivery.message, outgoing.about.task
        ):
            raise Postponed("Its request goes first.", 0.5)

        def record_part(tx: Tx, count: int, message: Message) -> None:
            sent = Origin(to.place, message.id)
            outbound.record(tx, delivery.id, count, self._account.id, sent, outgoing.about)
            if outgoing.buttons and outgoing.about.decision and count == len(outgoing.parts):
                outbound.record_buttons(tx, outgoing.about.decision, self._account.bots[0], sent)

        background = delivery.kind in outbound.BACKGROUND
        for count, part in list(enumerate(outgoing.parts, 1))[delivery.parts_sent :]:
            options: dict[str, Any] = {"message_thread_id": to.place.topic}
            if to.message and count == 1:
                original = ReplyParameters(to.message, allow_sending_without_reply=True)
                options["reply_parameters"] = original
            if count == len(outgoing.parts):
                options["reply_markup"] = outgoing.buttons
            async with self._limiter.slot(to.place.chat, background=background):
                if isinstance(part, File):
                    message = await self._send_file(delivery, to.place.chat, part, options)
                else:
                    message = await self._send_part(to.place.chat, part, options)
                await write_with_retry(self._caller, record_part, count, message)

    async def _send_file(
        self, delivery: Delivery, chat: int, file: File, options: dict[str, Any]
    ) -> Message:
        """Upload a file at most once. If it is refused, or may not have arrived, say where it is."""
        trouble = "may not have arrived"
        if await self._caller.soon(outbound.begin_upload, delivery, file.id):
            try:
                return await files.send(self._client, self._caller, chat, file, options)
            except (TelegramError, StoreError) as error:
                if isinstance(error, StoreError) or not may_have_arrived(error):
                    await write_with_retry(self._caller, outbound.forget_upload, delivery)
                if isinstance(error, StoreError) or not _is_refused(error):
                    raise
                trouble = f"could not be sent ({explain(error)})"
        note = composing.file_note(file, trouble, delivery.message, delivery.task, self._board())
        return await self._send_part(chat, note, options)

    async def _send_part(
        self, chat: int, part: StyledText | TextFile, options: dict[str, Any]
    ) -> Message:
        if isinstance(part, TextFile):
            content = part.text.encode()
            return await self._client.send_document(chat, content, filename=part.name, **options)
        try:
            # A preview would have Telegram fetch whatever address an agent wrote.
            return await self._client.send_message(
                chat, part.text, entities=part.entities(), disable_web_page_preview=True, **options
            )
        except BadRequest as error:
            if part.spans and any(word in error.message.lower() for word in ("entit", "url")):
                sent = [await self._send_part(chat, one, options) for one in split(part.unstyled())]
                return sent[-1]
            if "replied" in error.message and options.pop("reply_parameters", None):
                return await self._send_part(chat, part, options)
            raise

    async def _replace_buttons(self, delivery: Delivery, to: Origin) -> None:
        """Replace a decision's buttons with its outcome, unless the message is gone or locked."""
        with suppress(NotFound, BadRequest, Forbidden):
            decision = await self._caller.soon(questions.decision, delivery.payload["decision"])
            async with self._limiter.slot(to.place.chat):
                await self._client.edit_message_reply_markup(
                    to.place.chat, to.message or 0, reply_markup=composing.outcome_button(decision)
                )

    async def _reply_to(self, delivery: Delivery, chat: int) -> int | None:
        if chat != delivery.payload["chat"]:
            return None  # a supergroup numbers its messages afresh
        if mark := delivery.payload.get("mark"):
            return (await self._caller.soon(routing.received_by, mark)).get(str(self._account.id))
        return delivery.payload.get("reply_to")

    async def _failure(self, delivery: Delivery, to: Address, error: TelegramError) -> Exception:
        """Return the exception for the courier. Reroute first if another bot can stand in."""
        why = f"@{self._account.username} in {to}: {explain(error)}"
        if wait := retry_after(error):
            self._limiter.hold(to.chat, wait)
            return Postponed(why, wait)
        stand_in = delivery.payload.get("stand_in")
        no_access = isinstance(error, Forbidden) or "chat not found" in error.message.lower()
        if no_access and stand_in and stand_in not in self._account.bots:
            await write_with_retry(
                self._caller, deliveries.reroute, delivery.id, outbound.channel(stand_in)
            )
            return Postponed(why, 0)
        if isinstance(error, BadRequest | Forbidden | InvalidToken):
            return DeliveryFailed(why, final=True)
        maybe_arrived = may_have_arrived(error)
        final = maybe_arrived and delivery.maybe_doubled and delivery.attempts + 1 >= MAX_COPIES
        return DeliveryFailed(why, final=final, maybe_arrived=maybe_arrived)


def _is_refused(error: TelegramError) -> bool:
    """The library takes a 413 for a failure of the network."""
    return isinstance(error, BadRequest) or "too large" in error.message.lower()


def may_have_arrived(error: TelegramError) -> bool:
    return error.__cause__ is not None and not isinstance(error.__cause__, _NEVER_SENT)
