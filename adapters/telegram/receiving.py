"""Polls one token for updates and handles them. An update is acknowledged only once committed."""

import logging
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import cast

import anyio
from telegram import Bot, CallbackQuery, Message, Update
from telegram.error import Conflict, TelegramError

from adapters.telegram import files, updates
from adapters.telegram.commands import COMMANDS
from adapters.telegram.connection import explain, retry_after
from adapters.telegram.grouping import Group, Grouper
from adapters.telegram.pacing import RateLimiter
from bus.base.operation import reading
from bus.base.text import one_line
from bus.base.times import backoff
from bus.core import strangers
from bus.core.attachments import File
from bus.core.caller import Caller
from bus.errors import BusError, Invalid, StoreError
from bus.integrations.chat import addresses, inbound, outbound, progress, routing, unmerged_work
from bus.integrations.chat.addresses import Address, Origin
from bus.integrations.chat.inbound import Incoming, Intent
from bus.integrations.chat.routing import Account
from bus.store.transaction import Tx
from bus.work import steering

LONG_POLL = 50  # seconds
RETRY_POLL = 2  # after a failure, so that status soon shows the recovery
REPOLL = 0.25  # while a message is unfinished, as a poll then returns at once
_KINDS = (Update.MESSAGE, Update.EDITED_MESSAGE, Update.CALLBACK_QUERY)
_BUTTON_DATA = re.compile(r"decide ([0-9]{1,18}) ([0-9]{1,18}) ([0-9]{1,2})")
_STOP_BUTTON_DATA = re.compile(r"stop ([0-9]{1,18}) ([0-9]{1,18})")
_WORK_BUTTON_DATA = re.compile(r"(merge|keep|warn|discard) (t[0-9]{1,18}) ([0-9a-f]{16})")
_EDITED = "An edit is not passed on. Send it as a new message."
_ANONYMOUS = "That was not passed on, as it hides who sent it. Send it in your own name."

Act = Callable[[Tx], int | None]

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
        grouper, failures = Grouper(), 0
        while True:
            try:
                asked_at, timeout = time.monotonic(), RETRY_POLL if failures else LONG_POLL
                batch = await self._get_updates(
                    grouper.offset, timeout=timeout, allowed_updates=_KINDS
                )
                for group in grouper.take(batch, asked_at):
                    await self._handle(group)
                    grouper.done(group)
            except (TelegramError, StoreError) as error:
                failures += 1
                await report(_describe_error(error))
                wait = retry_after(error) if isinstance(error, TelegramError) else 0
                await anyio.sleep(max(wait, backoff(0.5, failures, 15)))
            else:
                failures = 0
                await report(None)
                await anyio.sleep(REPOLL if grouper.is_waiting else 0)

    async def _handle(self, group: Group) -> None:
        update = group.parts[0]
        if query := update.callback_query:
            await self._handle_button(query)
        elif edited := update.edited_message:
            await self._handle_edit(edited)
        elif parts := [one.message for one in group.parts if one.message]:
            chat = parts[0].chat_id
            old, new = parts[0].migrate_from_chat_id, parts[0].migrate_to_chat_id
            if old or new:
                await self._caller.soon(addresses.migrate, old or chat, new or chat)
            else:
                await self._handle_message(parts, group.handled)

    async def _handle_edit(self, message: Message) -> None:
        """A reaction also arrives as an edit, but leaves the version as it was, and so is a repeat."""
        if updates.may_be_edit(message) and (found := updates.incoming([message], self._account)):
            incoming = found._replace(mark=updates.version(message, self._account))
            if await self._intent(incoming):
                await self._caller.soon(_once, incoming, (), _replying(incoming, _EDITED))

    async def _handle_message(self, parts: Sequence[Message], handled: int) -> None:
        marks = [updates.mark(part, self._account) for part in parts]
        if len(parts) > 1:  # some may have been passed on before a restart, or through another bot
            received = await self._caller.soon(_count_received, marks)
            handled = max(handled, received) if received < len(parts) else 0  # all: a plain repeat
        incoming = updates.incoming(parts, self._account, handled)
        if not incoming or not (intent := await self._intent(incoming)):
            return
        marks = [*marks[handled + 1 :], *(updates.version(one, self._account) for one in parts)]
        person = Caller(self._caller.store, incoming.person.actor(incoming.origin.place.chat))

        async def once(act: Act) -> int | None:
            return await person.soon(_once, incoming, marks, act)

        try:
            if incoming.anonymous:
                await once(_replying(incoming, _ANONYMOUS, "notice"))
            elif intent.command:
                command = COMMANDS[intent.command].run
                await once(lambda tx: command(tx, incoming, intent))
            else:
                got = await self._download(person, parts[handled:], quoted=bool(intent.bots))
                if told := await once(lambda tx: inbound.submit(tx, incoming, intent, *got)):
                    await person.ablock(steering.outcome, told)
                    await person.soon(inbound.report_told, incoming.origin, told)
        except Exception as error:
            await once(_replying(incoming, _error_reply(error)))

    async def _intent(self, incoming: Incoming) -> Intent | None:
        """Return what a message asks for, unless it is a repeat or comes from a stranger."""
        if incoming.quote:
            await self._limiter.wait_for_send(incoming.origin.place.chat)
        intent, outsider, seen = await self._caller.soon(_classify, incoming)
        if seen and incoming.origin.mark:
            await self._caller.soon(_once, incoming, (), lambda _: None)
        elif intent and outsider and not seen:
            await self._caller.soon(strangers.record, *outsider)
        return None if seen or outsider else intent

    async def _download(
        self, person: Caller, parts: Sequence[Message], *, quoted: bool
    ) -> tuple[list[File], list[File], list[str]]:
        """Fetch a message's files and those of the one it replies to. Also name what is lost."""
        own = await files.fetch(self._client, person, updates.attachments(parts))
        wanted, lost = updates.quoted_attachments(parts[0]) if quoted else [], updates.lost(parts)
        try:
            return own, await files.fetch(self._client, person, wanted), lost
        except Invalid as error:
            return own, [], [*lost, f"quoted file ({error})"]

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
        if not (post := query.message):
            raise Invalid("That button is not one of this bus's.")
        place = updates.place(post) if isinstance(post, Message) else Address(post.chat.id)
        to = Origin(place, post.message_id)
        if button := _STOP_BUTTON_DATA.fullmatch(query.data or ""):
            id, stamp = map(int, button.groups())
            return await person.soon(progress.stop, id, stamp, self._account.id, to)
        if button := _WORK_BUTTON_DATA.fullmatch(query.data or ""):
            action, speaker = cast(unmerged_work.Action, button[1]), self._account.bots[0]
            return await person.soon(
                unmerged_work.press_button, action, button[2], button[3], to, speaker
            )
        raise Invalid("That button is not one of this bus's.")


@reading
def _classify(tx: Tx, incoming: Incoming) -> tuple[Intent | None, tuple[int, str] | None, bool]:
    """Return a message's intent, any unlisted user or chat, and whether it is a repeat."""
    chat = incoming.origin.place.chat
    outsider = routing.unauthorized(tx, incoming.account, incoming.person, chat)
    if incoming.anonymous and addresses.is_allowed(tx, chat):
        outsider = None  # it may be someone on the list, so they are told why nothing starts
    seen = bool(routing.received_by(tx, incoming.mark))
    return inbound.interpret(tx, incoming, COMMANDS.keys()), outsider, seen


@reading
def _count_received(tx: Tx, marks: Sequence[str]) -> int:
    return sum(bool(routing.received_by(tx, mark)) for mark in marks)


def _once(tx: Tx, incoming: Incoming, marks: Sequence[str], act: Act) -> int | None:
    """Run `act` and mark the message in one commit, so no restart or second bot repeats it.

    `marks` are those of its later parts, and its versions.
    """
    is_new = not routing.received_by(tx, incoming.mark)
    result = act(tx) if is_new else None
    for mark in (*(marks if is_new else ()), incoming.mark):
        routing.mark_received(tx, mark, incoming.account.id, incoming.origin.message)
    return result


def _replying(incoming: Incoming, text: str, kind: str = "reply") -> Act:
    return lambda tx: outbound.enqueue_reply(tx, incoming.origin, text, kind=kind)


def _error_reply(error: Exception) -> str:
    """Return what to tell the person. Re-raise a store error, so that the update is retried."""
    if isinstance(error, StoreError):
        raise error
    if isinstance(error, BusError):
        return str(error)
    log.error("A Telegram update could not be handled.", exc_info=error)
    return "That could not be handled. The daemon's log says why."


def _describe_error(error: TelegramError | StoreError) -> str:
    if isinstance(error, Conflict):
        return (
            f"another program takes this bot's updates (409 {explain(error)}). "
            "Stop it, or set receive = false"
        )
    return explain(error) if isinstance(error, TelegramError) else str(error)
