"""`Link`, what a `Bus` calls operations through, and the one that opens the database itself."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from threading import Event
from typing import BinaryIO, Concatenate, ParamSpec, Protocol, Self, TypeVar
from weakref import WeakValueDictionary

from bus.app import open_store
from bus.base import uploads
from bus.base.actor import identify
from bus.base.home import Home
from bus.base.operation import Steps
from bus.base.states import Topic
from bus.core import file_store
from bus.core.attachments import File
from bus.core.caller import Alarm, Caller
from bus.queue.outbox import Draft, Message
from bus.store.engine import Store
from bus.store.transaction import Tx
from bus.work import messages, pulling

P = ParamSpec("P")
T = TypeVar("T")
Operation = Callable[Concatenate[Tx, P], T]
Procedure = Callable[Concatenate[Caller, P], Steps[T]]

_open_stores: WeakValueDictionary[Path, Store] = WeakValueDictionary()


class Sleeper(Protocol):
    def sleep(self, longest: float, unless: Event) -> None: ...


class Link(Protocol):
    """A `Caller`, or the same over HTTP."""

    @property
    def address(self) -> object:
        """Equal for two links to one bus."""

    @property
    def bot(self) -> pulling.Identity: ...

    def __call__(self, work: Operation[P, T], /, *a: P.args, **k: P.kwargs) -> T: ...

    def block(self, work: Procedure[P, T], /, *a: P.args, **k: P.kwargs) -> T: ...

    async def ablock(self, work: Procedure[P, T], /, *a: P.args, **k: P.kwargs) -> T: ...

    def in_run(self, run: str) -> Self:
        """Return a link whose calls are made on behalf of a run."""

    def within(self, seconds: float | None) -> Self:
        """Return a link that waits no longer than this for a daemon to come back."""

    def send(self, draft: Draft, *, awaited: bool = False) -> Message: ...

    def send_many(self, drafts: list[Draft], together: bool) -> list[Message]: ...

    def upload(self, name: str, stream: BinaryIO) -> File: ...

    def download(self, file: File) -> Iterator[bytes]: ...

    def work_alarm(self) -> AbstractContextManager[Sleeper]:
        """Return an alarm that rings when the bot may have a message to claim."""

    def close(self) -> None: ...


class LocalLink(Caller):
    @classmethod
    def open(cls, name: str | None, home: str | os.PathLike[str] | None) -> Self:
        """Open the process's shared store. SQLite drops its cache when another connection writes."""
        actor, store = identify(name), open_store(Home(home), follow=True)
        shared = _open_stores.get(store.home.path)
        if shared and shared.settings == store.settings:
            store.close()
            return cls(shared, actor)
        _open_stores[store.home.path] = store
        return cls(store, actor)

    @property
    def address(self) -> object:
        return self.store.home.path

    @property
    def bot(self) -> pulling.Identity:
        return pulling.identity(self.store.settings, self.actor.name)

    def in_run(self, run: str) -> Self:
        return type(self)(self.store, self.actor._replace(run=run))

    def within(self, seconds: float | None) -> Self:
        return self

    def send(self, draft: Draft, *, awaited: bool = False) -> Message:
        return self(messages.post, draft, awaited=awaited)

    def send_many(self, drafts: list[Draft], together: bool) -> list[Message]:
        return self(messages.send_many, drafts, together)

    def upload(self, name: str, stream: BinaryIO) -> File:
        size = stream.seek(0, os.SEEK_END)
        return file_store.store(self, name, uploads.blocks(stream, name, size), size)

    def download(self, file: File) -> Iterator[bytes]:
        return file_store.read(self, file)

    def work_alarm(self) -> Alarm:
        return Alarm(self.store, Topic.WORK)

    def close(self) -> None:
        """Close the store's connections. Another bot that shares it reconnects when it needs to."""
        _open_stores.pop(self.store.home.path, None)
        self.store.close()
