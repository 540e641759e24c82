"""Polls one token for updates and handles them. An update is acknowledged only once committed."""

import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import groupby
from typing import cast

import anyio
from telegram import Bot, CallbackQuery, Message, Update
from telegram.error import Conflict, TelegramError

from adapters.telegram import files, updates
from adapters.telegram.commands import COMMANDS
from adapters.telegram.connection import explain, retry_after
from adapters.telegram.pacing import RateLimiter
from bus.base.operation import reading
from bus.base.text import one_line
from bus.base.times import backoff
from bus.core import strangers
from bus.core.caller import Caller
from bus.errors import BusError, Invalid, StoreError
from bus.integrations.chat import addresses, inbound, outbound, routing, unmerged_work
from bus.integrations.chat.addresses import Address, Origin
from bus.integrations.chat.inbound import Incoming, Intent
from bus.integrations.chat.routing import Account
from bus.store.transaction import Tx
from bus.work import steering

LONG_POLL = 50  # seconds
RETRY_POLL = 2  # after a failure, so that status soon shows the recovery
ALBUM_WAIT = 1.0
_KINDS = (Update.MESSAGE, Update.EDITED_MESSAGE, Update.CALLBACK_QUERY)
_BUTTON_DATA = re.compile(r"decide ([0-9]{1,18}) ([0-9]{1,18}) ([0-9]{1,2})")
_WORK_BUTTON_DATA = re.compile(r"(merge|keep|warn|discard) (t[0-9]{1,18}) ([0-9a-f]{16})")

log = logging.getLogger("bus")


class Receiver:
    def __init__(
        self,
        caller: Caller,
        client: Bot,
        account: Account,
        limiter: RateLimiter,
        get_updates: Callable[..., Awaitable[Sequence[Update]]],
    ) -> None:
        """`get_updates` is the client's, or one like it for what a gateway hands over."""
        self._get_updates = get_updates
        self._caller = caller
        self._client = client
        self._account = account
        self._limiter = limiter

    async def run(self, report: Callable[[str | None], Awaitable[None]]) -> None:
        """Poll until cancelled. After each poll, `report` gets the error, or None."""
        offset, failures = None, 0
        while True:
            try:
                batch = await self._fetch(offset, RETRY_POLL if failures else LONG_POLL)
                for _, group in groupby(batch, _album_key):
                    await self._handle_updates([*group])
            except (TelegramError, StoreError) as error:
                failures += 1
                await report(_describe_error(error))
                wait = retry_after(error) if isinstance(error, TelegramError) else 0
                await anyio.sleep(max(wait, backoff(0.5, failures, 15)))
            else:
                # After a quiet week ids restart at random, so an old offset could discard updates.
                offset, failures = batch[-1].update_id + 1 if batch else None, 0
                await report(None)

    async def _fetch(self, offset: int | None, timeout: int) -> Sequence[Update]:
        """Fetch updates. An album arrives a picture at a time, so refetch while it grows."""
        before: Sequence[Update] = ()
        while True:
            batch = await self._get_updates(offset, timeout=timeout, allowed_updates=_KINDS)
            if len(batch) <= len(before) or isinstance(_album_key(batch[-1]), int):
                return batch
            before = batch
            await anyio.sleep(ALBUM_WAIT)

    async def _handle_updates(self, group: Sequence[Update]) -> None:
        if query := group[0].callback_query:
            await self._handle_button(query)
        elif album := [*filter(None, (one.message or one.edited_message for one in group))]:
            chat = album[0].chat_id
            old, new = album[0].migrate_from_chat_id, album[0].migrate_to_chat_id
            if old or new:
                await self._caller.soon(addresses.migrate, old or chat, new or chat)
            elif incoming := updates.incoming(album, self._account):
                await self._handle_message(incoming, album)

    async def _handle_message(self, incoming: Incoming, album: Sequence[Message]) -> None:
        if incoming.quote:
            await self._limiter.wait_for_send(incoming.origin.place.chat)
        intent, outsider, seen = await self._caller.soon(_classify, incoming)
        if seen:
            if incoming.origin.mark:
                await self._caller.soon(_once, incoming, lambda _: None)
        elif intent and outsider:
            await self._caller.soon(strangers.record, *outsider)
        elif intent:
            await self._execute(incoming, intent, album)

    async def _execute(self, incoming: Incoming, intent: Intent, album: Sequence[Message]) -> None:
        person = Caller(self._caller.store, incoming.person.actor(incoming.origin.place.chat))

        async def once(act: Callable[[Tx], int | None]) -> int | None:
            return await person.soon(_once, incoming, act)

        try:
            if album[0].edit_date:
                raise Invalid("An edit is not passed on. Send it as a new message.")
            if intent.command:
                command = COMMANDS[intent.command].run
                await once(lambda tx: command(tx, incoming, intent))
            elif kind := updates.unsupported_kind(album):
                raise Invalid(f"I can take text and files, but no {kind}.")
            else:
                own = await files.fetch(self._client, person, updates.attachments(album))
                quoted = await files.fetch(
                    self._client, person, updates.quoted_attachments(album[0])
                )
                if told := await once(lambda tx: inbound.submit(tx, incoming, intent, own, quoted)):
                    await person.ablock(steering.outcome, told)
                    await person.soon(inbound.report_told, incoming.origin, told)
        except Exception as error:
            why = _error_reply(error)
            await once(lambda tx: outbound.enqueue_reply(tx, incoming.origin, why))

    async def _handle_button(self, query: CallbackQuery) -> None:
        """Handle a button press. A repeat is harmless, since only the first answer counts."""
        person, refused = updates.person(query.from_user), True
        if outsider := await self._caller.soon(routing.unauthorized, self._account, person):
            await self._caller.soon(strangers.record, *outsider)
            reply = "You are not on this bus's list."
        else:
            chat = query.message.chat.id if query.message else None
            try:
                reply = await self._press(Caller(self._caller.store, person.actor(chat)), query)
                refused = False
            except Exception as error:
                reply = _error_reply(error)
        with suppress(TelegramError):  # a press that waited through a restart is too old to answer
            await self._client.answer_callback_query(query.id, one_line(reply, 100), refused)

    async def _press(self, person: Caller, query: CallbackQuery) -> str:
        if button := _BUTTON_DATA.fullmatch(query.data or ""):
            return await person.soon(inbound.press_button, *map(int, button.groups()))
        if (button := _WORK_BUTTON_DATA.fullmatch(query.data or "")) and (post := query.message):
            topic = (
                post.message_thread_id
                if isinstance(post, Message) and post.is_topic_message
                else None
            )
            to = Origin(Address(post.chat.id, topic), post.message_id)
            action, speaker = cast(unmerged_work.Action, button[1]), self._account.bots[0]
            return await person.soon(
                unmerged_work.press_button, action, button[2], button[3], to, speaker
            )
        raise Invalid("That button is not one of this bus's.")


@reading
def _classify(tx: Tx, incoming: Incoming) -> tuple[Intent | None, tuple[int, str] | None, bool]:
    """Return a message's intent, any unlisted user or chat, and whether it is a repeat."""
    return (
        inbound.interpret(tx, incoming, COMMANDS.keys()),
        routing.unauthorized(tx, incoming.account, incoming.person, incoming.origin.place.chat),
        bool(routing.received_by(tx, incoming.mark)),
    )


def _once(tx: Tx, incoming: Incoming, act: Callable[[Tx], int | None]) -> int | None:
    """Run `act` and mark the message in one commit, so no restart or second bot repeats it."""
    result = None if routing.received_by(tx, incoming.mark) else act(tx)
    routing.mark_received(tx, incoming.mark, incoming.account.id, incoming.origin.message)
    return result


def _error_reply(error: Exception) -> str:
    """Return what to tell the person. Re-raise a store error, so that the update is retried."""
    if isinstance(error, StoreError):
        raise error
    if isinstance(error, BusError):
        return str(error)
    log.error("A Telegram update could not be handled.", exc_info=error)
    return "That could not be handled. The daemon's log says why."


def _album_key(update: Update) -> str | int:
    """Return the album's id, or the update's own number if it is in no album."""
    return (update.message and update.message.media_group_id) or update.update_id


def _describe_error(error: TelegramError | StoreError) -> str:
    if isinstance(error, Conflict):
        return (
            f"another program takes this bot's updates (409 {explain(error)}). "
            "Stop it, or set receive = false"
        )
    return explain(error) if isinstance(error, TelegramError) else str(error)
