"""The part of the daemon that keeps a Plannotator for each review that a person has opened."""

import re
import secrets
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from adapters.plannotator import program, release
from adapters.web.token import derive, operator_token, same
from bus.base.operation import reading
from bus.base.states import EventKind, Status, Topic
from bus.board import cards, questions
from bus.core import events
from bus.core.caller import Alarm, Caller
from bus.core.decisions import Decision
from bus.core.hosts import Check
from bus.errors import BusError, ConfigError, NotFound
from bus.store.engine import Store
from bus.store.transaction import Tx
from dispatcher.daemon import Daemon

NAME = "plannotator"
_BYPASSED = "A decision reached Plannotator's own port and not the board's, so it does not count."


@dataclass
class Showing:
    """A review in Plannotator."""

    review: Decision
    port: int | None = None
    trouble: str | None = None
    settled: anyio.Event = field(default_factory=anyio.Event)  # it has a port, or trouble


class Reviews:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._store = daemon.store
        self._caller = Caller(daemon.store)
        self._scratch = release.folder(daemon.store.home) / "reviews"
        self._showings: dict[int, Showing] = {}
        self._fetching = anyio.Lock()
        self._group: TaskGroup | None = None

    async def run(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)  # a killed daemon's
        try:
            async with anyio.create_task_group() as self._group:
                await self._daemon.started(NAME, _describe(self._store))
                await anyio.sleep_forever()
        finally:
            self._group = None

    async def show(self, id: int, *, again: bool) -> Showing:
        """Starts Plannotator, unless this review has one. After trouble, only if asked `again`."""
        review = await self._caller.soon(questions.decision, id)
        if review.kind != "review" or review.status != Status.PENDING:
            raise NotFound("This review is over.")
        if not self._group:
            release.named(self._store)  # if this is why, it says so
            raise NotFound("Plannotator is not turned on.")
        if id not in self._showings or (again and self._showings[id].trouble):
            self._showings[id] = Showing(review)
            self._group.start_soon(self._keep, self._showings[id])
        return self._showings[id]

    def key(self, review: Decision) -> str:
        """All that its page may use. It outlasts the daemon, and so does a page that is open."""
        secret = derive(operator_token(self._store.home), f"relay {review.id} {review.created_at}")
        return f"{review.id}-{secret}"

    async def opened_by(self, key: str) -> Showing:
        """Once it is listening."""
        with suppress(NotFound):
            if number := re.match(r"[0-9]{1,18}(?=-)", key):
                review = await self._caller.soon(questions.decision, number[0])
                if same(key, self.key(review)):
                    showing = await self.show(review.id, again=False)
                    await showing.settled.wait()
                    if showing.port:
                        return showing
        raise NotFound("This review is over, or its Plannotator has stopped.")

    async def _keep(self, showing: Showing) -> None:
        """For as long as the review is open and nothing has taken this showing's place."""
        id = showing.review.id
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(self._serve, showing)
                with Alarm(self._store, Topic.ANSWER) as alarm:
                    while await self._caller.soon(_is_open, id):
                        if self._showings.get(id) is not showing:
                            break
                        await alarm.asleep()
                group.cancel_scope.cancel()
        finally:
            if self._showings.get(id) is showing:
                del self._showings[id]
            showing.port = None
            showing.settled.set()

    async def _serve(self, showing: Showing) -> None:
        review = showing.review
        folder = self._scratch / f"{review.id}-{secrets.token_hex(4)}"
        try:
            binary, agent = await self._binary(), await self._caller.soon(_agent, review)
            plan = review.document or ""
            async with program.running(self._store, binary, folder, plan, agent) as running:
                showing.port = await running.port()
                showing.settled.set()
                await self._daemon.report(NAME, True, _describe(self._store))
                await running.process.wait()
                trouble = running.ending()
                if running.printed_a_decision() and await self._caller.soon(_is_open, review.id):
                    await self._caller.soon(events.emit, EventKind.REFUSED, detail=_BYPASSED)
                    trouble = _BYPASSED
        except (BusError, OSError, ValueError) as error:
            trouble = str(error)
            await self._daemon.report(NAME, False, trouble)
        showing.port, showing.trouble = None, trouble
        showing.settled.set()

    async def _binary(self) -> Path:
        async with self._fetching:
            return release.named(self._store) or await release.pinned(self._store.home)


@lru_cache(maxsize=1)
def reviews(daemon: Daemon) -> Reviews:
    """The service and the relay share it."""
    return Reviews(daemon)


async def run(daemon: Daemon) -> None:
    await reviews(daemon).run()


def diagnose(store: Store) -> list[Check]:
    try:
        return [Check(NAME, True, _describe(store))]
    except ConfigError as error:
        return [Check(NAME, False, str(error))]


def _describe(store: Store) -> str:
    if not store.settings.web.enabled:
        raise ConfigError("Plannotator is shown in the web board, and web.enabled is false.")
    binary = release.named(store) or release.cached(store.home)
    return str(binary) if binary.exists() else f"{release.VERSION} is fetched on first use"


@reading
def _is_open(tx: Tx, id: int) -> bool:
    with suppress(NotFound):
        return questions.decision(tx, id).status == Status.PENDING
    return False


@reading
def _agent(tx: Tx, review: Decision) -> str:
    """The program that asks: a bot's, or the host of a session."""
    bot = tx.settings.bot(review.asker)
    return bot.agent or cards.show(tx, review.task).source or review.asker
