from contextlib import ExitStack
from itertools import count

import pytest
from anyio.from_thread import start_blocking_portal

from adapters.bb import service, watcher
from bus.core import current
from tests.fakes.bb import FakeBb
from tests.rig import eventually


class Link:
    """The bb service in this process, standing where the daemon would."""

    def __init__(self, rig, bb, stack):
        self.rig, self.bb, self._stack = rig, bb, stack
        self.health = None
        self._marks = count()

    def start(self, settings=""):
        self.rig.configure(
            f'[bb]\nurl = "{self.bb.url}"\n[deliveries]\nretry_delay = 0.05\n{settings}'
        )
        self.store, self.caller, self.health = self.rig.store, self.rig.system, None
        portal = self._stack.enter_context(start_blocking_portal())
        task = portal.start_task_soon(service.run, self)
        self._stack.callback(lambda: task.cancel() or task.result())
        eventually(lambda: self.health or (task.done() and task.result()))
        # Stop between listings: httpx leaves a connection that is cancelled half-open to the collector.
        self._stack.callback(portal.call, self._watcher.lock.acquire)

    def make_watcher(self, *args):
        self._watcher = watcher.Watcher(*args)
        return self._watcher

    def stop(self):
        self._stack.close()

    async def started(self, name, detail):
        pass

    async def report(self, name, ok, detail):
        self.health = ok, detail

    def has_card(self, thread):
        return bool(self.rig.system(lambda tx: tx.one(current.BY_THREAD, thread=thread)))

    def card(self, ref, **expected):
        """The card, once it has these values."""

        def matching():
            card = (not ref.startswith("thr") or self.has_card(ref)) and self.rig.show(ref)
            return card and all(getattr(card, k) == v for k, v in expected.items()) and card

        return self.rig.until(matching)

    def catch_up(self):
        """Returns once all that bb has announced so far is recorded."""
        for _ in range(2):  # the first could share its listing with what came before
            self.bb.add(mark := f"thr_mark{next(self._marks)}")
            self.card(mark)


@pytest.fixture
def bb():
    server = FakeBb().start()
    yield server
    server.stop()


@pytest.fixture
def link(rig, bb, monkeypatch):
    monkeypatch.setattr(watcher, "POLL_INTERVAL", 0.3)
    with ExitStack() as stack:
        link = Link(rig, bb, stack)
        monkeypatch.setattr(service, "Watcher", link.make_watcher)
        yield link
