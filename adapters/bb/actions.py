"""Carrying out on bb what was asked for on the board."""

from contextlib import AsyncExitStack

from adapters.bb.api import Bb, BbError
from adapters.bb.watcher import Watcher
from bus.board.thread_requests import PATIENT, Action
from bus.core.caller import Caller
from bus.core.deliveries import Delivery
from bus.integrations.bb import outcomes, remote_threads
from bus.integrations.bb.outcomes import Subject
from dispatcher.courier import DeliveryFailed


class Acts:
    def __init__(self, bb: Bb, caller: Caller, watcher: Watcher) -> None:
        self._bb = bb
        self._caller = caller
        self._watcher = watcher

    async def carry_out(self, delivery: Delivery) -> None:
        async with AsyncExitStack() as stack:
            if delivery.kind != Action.REPLY:
                await stack.enter_async_context(self._watcher.turn)
            if not (subject := await self._caller.soon(outcomes.subject, delivery)):
                return
            try:
                new_thread = await self._ask(delivery, subject)
            except BbError as error:
                await self._caller.soon(outcomes.failed, delivery, str(error))
                if delivery.kind in PATIENT:
                    # bb would act on a repeat, so what may have arrived waits for a person's say.
                    unknown = not error.harmless and not error.code
                    raise DeliveryFailed(
                        str(error), final=not error.harmless, maybe_arrived=unknown
                    ) from None
            else:
                await self._caller.soon(outcomes.succeeded, delivery, new_thread)

    async def _ask(self, delivery: Delivery, subject: Subject) -> str | None:
        """Gives the id of the thread, if it made one."""
        asked = delivery.payload
        if subject.cut_off and delivery.kind in PATIENT:
            raise BbError("The daemon stopped during the call, which bb may have taken.")
        if delivery.kind == Action.CREATE:
            return await self._bb.create(asked["project"], subject.title, asked["text"])
        if not subject.thread:
            raise BbError("Its thread was never started.", "thread_not_found")
        match delivery.kind:
            case Action.REPLY:
                await self._bb.send(subject.thread, asked["text"])
            case Action.RENAME:
                await self._bb.rename(subject.thread, asked["title"])
            case _:
                await self._shelve(
                    subject.thread, delivery.kind == Action.ARCHIVE, asked["confirmed"]
                )
        return None

    async def _shelve(self, id: str, archived: bool, confirmed: list[str]) -> None:
        """Leave the thread archived or not, going by what is true now and not by our mirror."""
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
        doomed = remote_threads.at_risk(id, threads)
        if not {one.id for one in doomed} <= set(confirmed):
            raise BbError(f"{remote_threads.warning(id, doomed)} Move it again to confirm that.")
        return await self._bb.archive(id)
