"""Polling one token. Telegram is told that we have an update only once it is committed."""

import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import groupby

import anyio
from telegram import Bot, CallbackQuery, Message, Update
from telegram.error import BadRequest, Conflict, TelegramError

from adapters.telegram import updates
from adapters.telegram.commands import COMMANDS
from adapters.telegram.connection import explain, wait_asked
from adapters.telegram.pacing import Pace
from adapters.telegram.updates import Attachment
from bus.base.operation import reading
from bus.base.text import one_line
from bus.base.times import backoff
from bus.core import strangers
from bus.core.caller import Caller
from bus.errors import BusError, Invalid, StoreError
from bus.integrations.chat import addresses, inbound, outbound, routing
from bus.integrations.chat.inbound import Incoming, Intent
from bus.integrations.chat.routing import Account
from bus.store.transaction import Tx

LONG_POLL = 50  # seconds
TRIAL_POLL = 2  # after a failure, so that status soon shows the recovery
ALBUM_WAIT = 1.0
LARGEST_DOWNLOAD = 20 * 2**20
DOWNLOAD_ATTEMPTS = 3
_KINDS = (Update.MESSAGE, Update.EDITED_MESSAGE, Update.CALLBACK_QUERY)
_TAP = re.compile(r"decide ([0-9]{1,18}) ([0-9]{1,18}) ([0-9]{1,2})")

log = logging.getLogger("bus")


class Receiver:
    def __init__(self, caller: Caller, client: Bot, account: Account, pace: Pace) -> None:
        self._caller = caller
        self._client = client
        self._account = account
        self._pace = pace

    async def run(self, report: Callable[[str | None], Awaitable[None]]) -> None:
        """`report` is told what the trouble is, or that there is none."""
        offset, failures = None, 0
        while True:
            try:
                batch = await self._fetch(offset, TRIAL_POLL if failures else LONG_POLL)
                for _, together in groupby(batch, _album):
                    await self._take([*together])
            except (TelegramError, StoreError) as error:
                failures += 1
                await report(_trouble(error))
                asked = wait_asked(error) if isinstance(error, TelegramError) else 0
                await anyio.sleep(max(asked, backoff(0.5, failures, 15)))
            else:
                # After a quiet week ids start anywhere, and an old offset would discard the next.
                offset, failures = batch[-1].update_id + 1 if batch else None, 0
                await report(None)

    async def _fetch(self, offset: int | None, timeout: int) -> Sequence[Update]:
        """An album comes a picture at a time, so it is fetched again until it stops growing."""
        before: Sequence[Update] = ()
        while True:
            batch = await self._client.get_updates(offset, timeout=timeout, allowed_updates=_KINDS)
            if len(batch) <= len(before) or isinstance(_album(batch[-1]), int):
                return batch
            before = batch
            await anyio.sleep(ALBUM_WAIT)

    async def _take(self, together: Sequence[Update]) -> None:
        if query := together[0].callback_query:
            return await self._tap(query)
        if not (album := [*filter(None, (one.message or one.edited_message for one in together))]):
            return None
        first = album[0]
        if first.migrate_to_chat_id or first.migrate_from_chat_id:
            old, new = first.migrate_from_chat_id, first.migrate_to_chat_id
            await self._caller.soon(addresses.migrate, old or first.chat_id, new or first.chat_id)
        elif incoming := updates.incoming(album, self._account):
            await self._hear(incoming, album)
        return None

    async def _hear(self, incoming: Incoming, album: Sequence[Message]) -> None:
        if incoming.quote:
            await self._pace.settled(incoming.origin.place.chat)
        meant, outsider, known = await self._caller.soon(_weigh, incoming)
        if known:
            if incoming.origin.mark:
                await self._caller.soon(_once, incoming, lambda _: None)
        elif meant and outsider:
            await self._caller.soon(strangers.record, *outsider)
        elif meant:
            await self._serve(incoming, meant, album)

    async def _serve(self, incoming: Incoming, meant: Intent, album: Sequence[Message]) -> None:
        person = Caller(self._caller.store, incoming.person.actor(incoming.origin.place.chat))
        try:
            if album[0].edit_date:
                raise Invalid("An edit is not passed on. Send it as a new message.")
            if meant.command:
                command = COMMANDS[meant.command].run
                return await person.soon(_once, incoming, lambda tx: command(tx, incoming, meant))
            if kind := updates.unreadable(album):
                raise Invalid(f"I can take text, photos and documents, but no {kind}.")
            files = {one.name: await self._download(one) for one in updates.attachments(album)}
            return await person.soon(
                _once, incoming, lambda tx: inbound.submit(tx, incoming, meant, files)
            )
        except Exception as error:
            why = _excuse(error)
        await person.soon(
            _once, incoming, lambda tx: outbound.enqueue_reply(tx, incoming.origin, why)
        )
        return None

    async def _download(self, file: Attachment, attempt: int = 1) -> bytes:
        if file.size > LARGEST_DOWNLOAD:
            raise Invalid(f"{file.name} is over 20 MB, the most that Telegram gives to a bot.")
        try:
            return bytes(await (await self._client.get_file(file.id)).download_as_bytearray())
        except TelegramError as error:
            if isinstance(error, BadRequest) or attempt == DOWNLOAD_ATTEMPTS:
                why = f"{file.name} could not be fetched ({explain(error)}). Send it again."
                raise Invalid(why) from None
            await anyio.sleep(max(wait_asked(error), backoff(0.5, attempt)))
        return await self._download(file, attempt + 1)

    async def _tap(self, query: CallbackQuery) -> None:
        """A tap that is taken twice needs no mark, since only the first answer counts."""
        person, refused = updates.person(query.from_user), True
        if outsider := await self._caller.soon(routing.unauthorized, person):
            await self._caller.soon(strangers.record, *outsider)
            word = "You are not on this bus's list."
        elif not (button := _TAP.fullmatch(query.data or "")):
            word = "That button is not one of this bus's."
        else:
            chat = query.message.chat.id if query.message else None
            caller = Caller(self._caller.store, person.actor(chat))
            try:
                word, refused = (
                    await caller.soon(inbound.press_button, *map(int, button.groups())),
                    False,
                )
            except Exception as error:
                word = _excuse(error)
        with suppress(TelegramError):  # it is too late for one that waited out a restart
            await self._client.answer_callback_query(query.id, one_line(word, 100), refused)


@reading
def _weigh(tx: Tx, incoming: Incoming) -> tuple[Intent | None, tuple[int, str] | None, bool]:
    """What it means, who of those involved is not listed, and whether it is dealt with already."""
    return (
        inbound.interpret(tx, incoming, COMMANDS.keys()),
        routing.unauthorized(tx, incoming.person, incoming.origin.place.chat),
        bool(routing.received_by(tx, incoming.mark)),
    )


def _once(tx: Tx, incoming: Incoming, act: Callable[[Tx], None]) -> None:
    """The mark commits with the deed, so neither a restart nor a second bot repeats it."""
    if not routing.received_by(tx, incoming.mark):
        act(tx)
    routing.mark_received(tx, incoming.mark, incoming.account.id, incoming.origin.message)


def _excuse(error: Exception) -> str:
    """What the person is told. Only a store that is away keeps an update, and those behind it."""
    if isinstance(error, StoreError):
        raise error
    if isinstance(error, BusError):
        return str(error)
    log.error("A Telegram update could not be handled.", exc_info=error)
    return "That could not be handled. The daemon's log says why."


def _album(update: Update) -> str | int:
    """What the updates of one album share. Any other has only its number."""
    return (update.message and update.message.media_group_id) or update.update_id


def _trouble(error: TelegramError | StoreError) -> str:
    if isinstance(error, Conflict):
        return (
            f"another program takes this bot's updates (409 {explain(error)}). "
            "Stop it, or set receive = false"
        )
    return explain(error) if isinstance(error, TelegramError) else str(error)
