"""Wait for many messages at once: for all of them to end, or for the first answer."""

from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy import select

from bus.base.operation import Steps, procedure, reading
from bus.base.states import EventKind, Status, Topic
from bus.core import events, lookup
from bus.core.caller import Caller
from bus.core.lookup import Ref
from bus.errors import Forbidden, Invalid, StoreError
from bus.queue import fan_out, outbox, waiting
from bus.queue.outbox import Message
from bus.store.models import EVENT, OUTBOX
from bus.store.sql import among, arg
from bus.store.transaction import Tx
from bus.work import control
from bus.work.messages import MAX_BATCH

_STATUS = select(OUTBOX.c.status).where(OUTBOX.c.id == arg("id"))
_ENDINGS = (EventKind.ANSWERED, EventKind.FAILED, EventKind.CANCELLED, EventKind.ABANDONED)
_ENDED_SINCE = select(EVENT.c.message_id).where(
    EVENT.c.id > arg("after"), among(EVENT.c.kind, _ENDINGS)
)


@procedure(Topic.ANSWER, team=True)
def wait_many(
    caller: Caller,
    ids: Sequence[Ref],
    timeout: float | None = None,
    any: bool = False,
    cancel_rest: bool = False,
) -> Steps[list[Message]]:
    """Wait for messages to end, and return them in order. Some are pending if `timeout` runs out.

    With `any`, the first answer ends the wait, and `cancel_rest` then cancels the others.
    """
    if cancel_rest and not any:
        raise Invalid("Only a wait for the first answer has a rest to cancel.")
    watch = _Watch(ids, any)
    yield from watch.wait(caller, timeout)
    if cancel_rest and watch.answered:
        caller(_cancel, [*watch.pending])
    found = caller(_read, watch.ids)
    if not (caller.actor.person or caller.actor.read_only):
        with suppress(StoreError):
            caller(waiting.mark_seen, [one.id for one in found if one.status is not Status.PENDING])
    return found


@procedure(Topic.ANSWER, team=True)
def still_awaited(
    caller: Caller, ids: Sequence[Ref], timeout: float | None = None, any: bool = False
) -> Steps[list[int]]:
    """Wait as `wait_many` does, and return only the ids to go on waiting for, if any.

    A client whose calls must be short repeats this, and then calls `wait_many` once.
    """
    watch = _Watch(ids, any)
    yield from watch.wait(caller, timeout)
    return [*watch.pending] if watch.status is Status.PENDING else []


class _Watch:
    """Follows the messages through the event log, so that a look costs only what has changed."""

    id = 0  # to be a `waiting.Awaitable`

    def __init__(self, refs: Sequence[Ref], any: bool) -> None:
        if len(refs) > MAX_BATCH:
            raise Invalid(f"One wait takes at most {MAX_BATCH:,} messages.")
        self.ids: list[int] = []
        self.pending: OrderedDict[int, None] = OrderedDict()
        self.answered = False
        self._refs, self._any = refs, any
        self._cursor: int | None = None

    @property
    def status(self) -> Status:
        return Status.PENDING if self.pending and not (self._any and self.answered) else Status.DONE

    def wait(self, caller: Caller, timeout: float | None) -> Steps["_Watch"]:
        return waiting.until_ended(
            caller,
            timeout,
            look=lambda _: caller(_look, self),
            record=lambda tx, _: waiting.begin_many(tx, [*self.pending], any=self._any),
            acknowledge=None,
        )

    def look(self, tx: Tx) -> None:
        cursor = tx.value(events.LAST_ID)  # read first, so that no ending is missed
        if self._cursor is None:
            self.ids = [id for ref in self._refs for id in _messages(tx, ref)]
            self.pending, changed = OrderedDict.fromkeys(self.ids), self.ids
        else:
            changed = tx.values(_ENDED_SINCE, after=self._cursor)
        for id in changed:
            if id in self.pending:
                self._check(tx, id)
        # A message that the bus could not handle may have ended with no event.
        while self.pending and self._check(tx, next(iter(self.pending))):
            pass
        self._cursor = cursor

    def _check(self, tx: Tx, id: int) -> bool:
        """Note whether a message has ended, and return that."""
        if ended := (status := tx.value(_STATUS, id=id)) != Status.PENDING:
            del self.pending[id]
            self.answered |= status == Status.DONE
        return bool(ended)


def _messages(tx: Tx, ref: Ref) -> list[int]:
    if lookup.is_message_id(ref):
        return [lookup.message(tx, ref).id]
    members = fan_out.members(tx, lookup.task(tx, ref))
    return [lookup.message(tx, lookup.task_ref(task.id)).id for task in members]


@reading
def _look(tx: Tx, watch: _Watch) -> _Watch:
    watch.look(tx)
    return watch


@reading
def _read(tx: Tx, ids: list[int]) -> list[Message]:
    return [outbox.view(lookup.message(tx, id)) for id in ids]


def _cancel(tx: Tx, ids: list[int]) -> None:
    for id in reversed(ids):  # so that cancelling one does not queue the next
        if tx.value(_STATUS, id=id) == Status.PENDING:
            with suppress(Forbidden):  # another's message goes on, and does not hide the answer
                control.cancel(tx, id)
