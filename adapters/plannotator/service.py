"""The daemon service that runs a Plannotator for each review that a person has opened."""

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
class Instance:
    """The state of one review's Plannotator."""

    review: Decision
    port: int | None = None
    error: str | None = None
    ready: anyio.Event = field(default_factory=anyio.Event)  # set with `port` or `error`


class Reviews:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._store = daemon.store
        self._caller = Caller(daemon.store)
        self._scratch = release.folder(daemon.store.home) / "reviews"
        self._instances: dict[int, Instance] = {}
        self._download_lock = anyio.Lock()
        self._group: TaskGroup | None = None

    async def run(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)  # left by a daemon that was killed
        try:
            async with anyio.create_task_group() as self._group:
                await self._daemon.started(NAME, _describe(self._store))
                await anyio.sleep_forever()
        finally:
            self._group = None

    async def show(self, id: int, *, again: bool) -> Instance:
        """Return the review's instance, started if needed. A failed one restarts only if `again`."""
        review = await self._caller.soon(questions.decision, id)
        if review.kind != "review" or review.status != Status.PENDING:
            raise NotFound("This review is over.")
        if not self._group:
            release.configured(self._store)  # raises if a bad binary is the reason
            raise NotFound("Plannotator is not turned on.")
        if id not in self._instances or (again and self._instances[id].error):
            self._instances[id] = Instance(review)
            self._group.start_soon(self._supervise, self._instances[id])
        return self._instances[id]

    def key(self, review: Decision) -> str:
        """Return the key for the review's page. It is derived, so it survives a restart."""
        secret = derive(operator_token(self._store.home), f"relay {review.id} {review.created_at}")
        return f"{review.id}-{secret}"

    async def by_key(self, key: str) -> Instance:
        """Return the instance that a key gives access to, once it is listening."""
        with suppress(NotFound):
            if number := re.match(r"[0-9]{1,18}(?=-)", key):
                review = await self._caller.soon(questions.decision, number[0])
                if same(key, self.key(review)):
                    instance = await self.show(review.id, again=False)
                    await instance.ready.wait()
                    if instance.port:
                        return instance
        raise NotFound("This review is over, or its Plannotator has stopped.")

    async def _supervise(self, instance: Instance) -> None:
        """Run the instance until its review is over, or another instance replaces it."""
        id = instance.review.id
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(self._serve, instance)
                with Alarm(self._store, Topic.ANSWER) as alarm:
                    while await self._caller.soon(_is_open, id):
                        if self._instances.get(id) is not instance:
                            break
                        await alarm.asleep()
                group.cancel_scope.cancel()
        finally:
            if self._instances.get(id) is instance:
                del self._instances[id]
            instance.port = None
            instance.ready.set()

    async def _serve(self, instance: Instance) -> None:
        review = instance.review
        folder = self._scratch / f"{review.id}-{secrets.token_hex(4)}"
        try:
            binary, agent = await self._binary(), await self._caller.soon(_agent, review)
            plan = review.document or ""
            async with program.running(self._store, binary, folder, plan, agent) as running:
                instance.port = await running.port()
                instance.ready.set()
                await self._daemon.report(NAME, True, _describe(self._store))
                await running.process.wait()
                error = running.exit_message()
                if running.printed_a_decision() and await self._caller.soon(_is_open, review.id):
                    await self._caller.soon(events.emit, EventKind.REFUSED, detail=_BYPASSED)
                    error = _BYPASSED
        except (BusError, OSError, ValueError) as failure:
            error = str(failure)
            await self._daemon.report(NAME, False, error)
        instance.port, instance.error = None, error
        instance.ready.set()

    async def _binary(self) -> Path:
        async with self._download_lock:
            return release.configured(self._store) or await release.pinned(self._store.home)


@lru_cache(maxsize=1)
def reviews(daemon: Daemon) -> Reviews:
    """Return the daemon's one `Reviews`, which the service and the relay share."""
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
    binary = release.configured(store) or release.cached(store.home)
    return str(binary) if binary.exists() else f"{release.VERSION} is fetched on first use"


@reading
def _is_open(tx: Tx, id: int) -> bool:
    with suppress(NotFound):
        return questions.decision(tx, id).status == Status.PENDING
    return False


@reading
def _agent(tx: Tx, review: Decision) -> str:
    """Return the name of the agent program that asked for the review."""
    bot = tx.settings.bot(review.asker)
    return bot.agent or cards.show(tx, review.task).source or review.asker
