"""Base classes and helpers for the synchronous and asynchronous interfaces."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, TypedDict
from weakref import WeakValueDictionary

from pydantic import TypeAdapter, ValidationError

from bus.app import open_store
from bus.base.actor import Actor, identify
from bus.base.home import Home
from bus.base.states import Status
from bus.base.times import parse_time
from bus.core.caller import Caller
from bus.core.lookup import Ref
from bus.errors import ConfigError, Invalid, Stale, Unanswered, WaitTimeout
from bus.queue.outbox import Draft, Message
from bus.store.engine import Store
from bus.work.leases import Claim

# The job that this thread or task is handling. It is the cause of what its bot sends on its bus.
current_job: ContextVar["BaseJob | None"] = ContextVar("current_job", default=None)
_open_stores: WeakValueDictionary[Path, Store] = WeakValueDictionary()


class Options(TypedDict, total=False):
    subject: str
    key: str | None
    task: Ref | None
    board: str | None
    priority: int
    at: float | str | datetime | timedelta | None
    after: Sequence[Ref] | Ref
    reply: bool
    fresh: bool


class BaseBus:
    """An open store, and a name to act under."""

    def __init__(self, store: Store, actor: Actor) -> None:
        self.name = actor.name
        self._store = store
        self._base_caller = Caller(store, actor)

    def _disconnect(self) -> None:
        """Close the store's connections. Another bot that shares it reconnects when it needs to."""
        _open_stores.pop(self._store.home.path, None)
        self._store.close()

    @property
    def _caller(self) -> Caller:
        if (job := self._own_job()) and job._claim.to_bot == self.name:
            return Caller(self._store, self._base_caller.actor._replace(run=job._claim.run))
        return self._base_caller

    def _own_job(self) -> "BaseJob | None":
        """The current job, unless it came from another home."""
        job = current_job.get()
        return job if job and job._caller.store.home.path == self._store.home.path else None

    def _clear_cause(self, answered: Message) -> Message:
        """Stop recording an answered message as the cause of what this thread or task sends."""
        if (job := self._own_job()) and job.id == answered.id:
            current_job.set(None)
        return answered


def connect(name: str | None, home: str | os.PathLike[str] | None) -> tuple[Store, Actor]:
    """Open the process's shared store. SQLite drops its cache when another connection writes."""
    if home is None and os.environ.get("BUS_URL"):
        raise ConfigError(
            "BUS_URL is set, but Bus opens a database and cannot call another host. "
            "Use the `bus` command or the HTTP API, or pass home= for a bus on this one."
        )
    actor, store = identify(name), open_store(Home(home), follow=True)
    shared = _open_stores.get(store.home.path)
    if shared and shared.settings == store.settings:
        store.close()
        return shared, actor
    _open_stores[store.home.path] = store
    return store, actor


_DRAFT = TypeAdapter(Draft)


def draft(fields: Mapping[str, Any]) -> Draft:
    if isinstance(at := fields.get("at"), datetime | timedelta):
        fields = {**fields, "at": parse_time(at, time.time())}
    try:
        return _DRAFT.validate_python(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        raise Invalid(f"{'.'.join(map(str, problem['loc'][:1]))}: {problem['msg']}.") from None


def current_run() -> str | None:
    """The token of the run that this thread or task is handling."""
    return job._claim.run if (job := current_job.get()) else None


def require_ended(message: Message) -> Message:
    if message.status is Status.PENDING:
        raise WaitTimeout(f"Message {message.id} has no answer yet. The work goes on.", message.id)
    return message


def require_answer(message: Message) -> str:
    if message.response is None:
        raise Unanswered(
            f"Message {message.id} to {message.to_bot}: {message.status}. {message.error}"
        )
    return message.response


class BaseJob:
    """A message that this bot has claimed."""

    __slots__ = (
        "_caller",
        "_claim",
        "attempt",
        "body",
        "from_bot",
        "id",
        "settled",
        "subject",
        "task",
    )

    def __init__(self, caller: Caller, claim: Claim) -> None:
        self.id = claim.id
        self.task = claim.task
        self.from_bot = claim.from_bot
        self.subject = claim.subject
        self.body = claim.body
        self.attempt = claim.attempt
        self.settled = False
        self._caller = caller
        self._claim = claim

    def __repr__(self) -> str:
        return f"<Job {self.id} from {self.from_bot}, attempt {self.attempt}>"

    @contextmanager
    def _settling(self) -> Iterator[None]:
        """Settle the job, unless an error (such as too large an answer) leaves it claimed."""
        try:
            yield
        except Stale:
            self._settle()
            raise
        self._settle()

    def _settle(self) -> None:
        self.settled = True
        if current_job.get() is self:
            current_job.set(None)
