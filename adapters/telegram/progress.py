"""Shows that one token's bots are working: "typing" and, for long work, a progress message."""

import logging
import time
from collections import defaultdict
from contextlib import suppress

import anyio
from telegram import Bot, InlineKeyboardButton, InlineKeyboardMarkup, ReplyParameters
from telegram.error import BadRequest, ChatMigrated, Forbidden, TelegramError

from adapters.telegram.connection import explain, retry_after
from adapters.telegram.pacing import RateLimiter
from adapters.telegram.rendering import StyledText, plain
from adapters.telegram.sending import may_have_arrived
from bus.base.states import Topic
from bus.core import lookup
from bus.core.caller import Alarm, Caller
from bus.errors import StoreError
from bus.integrations.chat import progress, routing
from bus.integrations.chat.addresses import GENERAL, Address, Origin
from bus.integrations.chat.progress import Request, Shown
from bus.integrations.chat.routing import Account, Person
from dispatcher.courier import GRACE, write_with_retry

MOST_PER_CHAT = 5
TYPING_DURATION = 4.0
TICK = 0.25  # limits the polling on a busy bus
RETRY = 5.0

_REFUSED = BadRequest, Forbidden, ChatMigrated

log = logging.getLogger("bus")


class Progress:
    """Each round compares the chats with the database, so a restart needs nothing of its own.

    It writes only when a message is posted or taken down.
    """

    def __init__(self, caller: Caller, client: Bot, account: Account, limiter: RateLimiter) -> None:
        self._caller = caller
        self._client = client
        self._account = account
        self._limiter = limiter
        self._due: dict[int, float] = {}  # by request: when to look at its step again
        self._steps: dict[int, str] = {}  # by request: the step that its message shows
        self._typed: dict[Address, float] = {}

    async def run(self) -> None:
        with Alarm(self._caller.store, Topic.EVENT) as alarm:
            while True:
                with suppress(StoreError):
                    await self._round()
                await anyio.sleep(TICK)
                await alarm.asleep(3 * TICK if self._due else float("inf"))

    async def _round(self) -> None:
        requests, posts = await self._caller.soon(progress.survey, self._account)
        now, quiet = time.monotonic(), self._caller.store.settings.telegram.progress_after
        self._due = {one.id: self._due.get(one.id, now + quiet) for one in requests}
        self._steps = {id: step for id, step in self._steps.items() if id in self._due}
        self._typed = {at: when for at, when in self._typed.items() if now - when < TYPING_DURATION}
        shown = {one.request: one for one in posts if one.request in self._due}
        for post in posts:
            if shown.get(post.request) != post:
                await self._take_down(post)
        by_chat = defaultdict(list)
        for one in sorted(requests, key=lambda one: (one.id not in shown, not one.is_running)):
            by_chat[one.origin.place.chat].append(one)
            if one.is_running and not one.origin.awaited:  # or else its gateway is typing
                await self._show_typing(one.origin)
        for chat, waiting in by_chat.items():
            for one in sorted(waiting[:MOST_PER_CHAT], key=lambda one: self._due[one.id]):
                if self._due[one.id] <= now and self._limiter.has_spare_slot(chat):
                    await self._update(one, shown.get(one.id))

    async def _update(self, request: Request, shown: Shown | None) -> None:
        chat = request.origin.place.chat
        reader = Caller(self._caller.store, Person(0, "").actor(chat))
        step = await reader.soon(progress.step, request)
        if step == self._steps.get(request.id) or not self._limiter.has_spare_slot(chat):
            return
        head = plain(f"⏳ {request.bot} · {lookup.task_ref(request.task)}", "bold")
        text = head.followed_by(plain(step, "code"), "\n")  # as code, nothing in it is a link
        self._due[request.id] = time.monotonic()  # the others in its chat go first
        try:
            async with self._limiter.spare_slot(chat):
                await (self._edit(request, shown, text) if shown else self._post(request, text))
        except TelegramError as error:
            if "not modified" not in error.message:  # which it may be after a restart
                # A post that may have arrived is not repeated, as only one could be taken down.
                if isinstance(error, _REFUSED) or (not shown and may_have_arrived(error)):
                    log.warning("No progress is shown in %s: %s", chat, explain(error))
                    self._due[request.id] = float("inf")
                self._limiter.hold(chat, retry_after(error))
                return
        self._steps[request.id] = step

    async def _post(self, request: Request, text: StyledText) -> None:
        (chat, topic), original = request.origin.place, request.origin.message
        if mark := request.origin.mark:
            ids = await self._caller.soon(routing.received_by, mark)
            original = original and ids.get(str(self._account.id))
        reply = ReplyParameters(original, allow_sending_without_reply=True) if original else None
        # Shielded, so that a restart does not leave a message that nobody knows of.
        with anyio.CancelScope(shield=True):
            sent = await self._client.send_message(
                chat,
                text.text,
                entities=text.entities(),
                message_thread_id=topic,
                reply_parameters=reply,
                reply_markup=_stop_button(request),
                disable_notification=True,
                read_timeout=2 * GRACE,
            )
        post = Origin(request.origin.place, sent.id)
        await write_with_retry(self._caller, progress.record, self._account.id, request, post)

    async def _edit(self, request: Request, shown: Shown, text: StyledText) -> None:
        await self._client.edit_message_text(
            text.text,
            shown.post.place.chat,
            shown.post.message,
            entities=text.entities(),
            reply_markup=_stop_button(request),
        )

    async def _take_down(self, shown: Shown) -> None:
        chat, id = shown.post.place.chat, shown.post.message or 0
        if self._limiter.is_held(chat):
            return
        try:
            with suppress(*_REFUSED):
                try:
                    await self._client.delete_message(chat, id)
                except BadRequest:  # a bot can delete a message only for 48 hours
                    await self._client.edit_message_text("Ended.", chat, id)
        except TelegramError as error:
            self._limiter.hold(chat, retry_after(error))
            await anyio.sleep(0 if retry_after(error) else RETRY)
        else:
            await self._caller.soon(progress.forget, shown)

    async def _show_typing(self, origin: Origin) -> None:
        place = origin.place
        if place in self._typed or self._limiter.is_held(place.chat):
            return
        self._typed[place] = time.monotonic()
        try:
            topic = place.topic or (GENERAL if origin.in_forum else None)  # unlike a message
            await self._client.send_chat_action(place.chat, "typing", topic)
        except TelegramError as error:
            self._limiter.hold(place.chat, retry_after(error))


def _stop_button(request: Request) -> InlineKeyboardMarkup:
    button = InlineKeyboardButton("Stop", callback_data=request.stop)
    return InlineKeyboardMarkup.from_button(button)
