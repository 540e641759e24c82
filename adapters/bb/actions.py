"""Sends the board's queued actions to bb: create, reply, rename, archive and unarchive."""

from contextlib import nullcontext

from adapters.bb.api import Bb, BbError
from adapters.bb.watcher import Watcher
from bus.board.thread_requests import RETRIED, Action
from bus.core.caller import Caller
from bus.core.deliveries import Delivery
from bus.integrations.bb import outcomes, remote_threads
from bus.integrations.bb.outcomes import Subject
from dispatcher.courier import DeliveryFailed


class ActionSender:
    def __init__(self, bb: Bb, caller: Caller, watcher: Watcher) -> None:
        self._bb = bb
        self._caller = caller
        self._watcher = watcher

    async def send(self, delivery: Delivery) -> None:
        async with nullcontext() if delivery.kind == Action.REPLY else self._watcher.lock:
            if not (subject := await self._caller.soon(outcomes.subject, delivery)):
                return
            try:
                new_thread = await self._perform(delivery, subject)
            except BbError as error:
                await self._caller.soon(outcomes.failed, delivery, str(error))
                if delivery.kind in RETRIED:
                    # bb would act twice on a repeat, so a person decides if it may have arrived.
                    final = not error.safe_to_retry
                    maybe_arrived = final and not error.code
                    raise DeliveryFailed(
                        str(error), final=final, maybe_arrived=maybe_arrived
                    ) from None
            else:
                await self._caller.soon(outcomes.succeeded, delivery, new_thread)

    async def _perform(self, delivery: Delivery, subject: Subject) -> str | None:
        """Make the call to bb. Return the new thread's id, if it creates one."""
        payload = delivery.payload
        if subject.cut_off and delivery.kind in RETRIED:
            raise BbError("The daemon stopped during the call, which bb may have taken.")
        if delivery.kind == Action.CREATE:
            return await self._bb.create(payload["project"], subject.title, payload["text"])
        if not subject.thread:
            raise BbError("Its thread was never started.", "thread_not_found")
        match delivery.kind:
            case Action.REPLY:
                await self._bb.send(subject.thread, payload["text"])
            case Action.RENAME:
                await self._bb.rename(subject.thread, payload["title"])
            case _:
                archived = delivery.kind == Action.ARCHIVE
                await self._set_archived(subject.thread, archived, payload["confirmed"])
        return None

    async def _set_archived(self, id: str, archived: bool, confirmed: list[str]) -> None:
        """Archive or unarchive a thread, going by bb's current state and not by our mirror."""
        await self._watcher.refresh()
        threads = await self._caller.soon(remote_threads.load_all)
        thread = next((one for one in threads if one.id == id), None)
        if not thread:
            if await self._bb.is_deleted(id):
                return None
            raise BbError("bb does not list its thread.")
        if (thread.phase == "archived") == archived:
            return None
        if not archived:
            return await self._bb.unarchive(id)
        at_risk = remote_threads.at_risk(id, threads)
        if not {one.id for one in at_risk} <= set(confirmed):
            raise BbError(f"{remote_threads.warning(id, at_risk)} Move it again to confirm that.")
        return await self._bb.archive(id)
