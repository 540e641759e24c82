import os
import tempfile
import threading

import anyio
import pytest

from bus import AsyncBus, Bus, Unanswered
from bus.errors import ConfigError
from bus.testing import temporary_bus
from tests.rig import PATIENCE, eventually


async def shout(job):
    await anyio.lowlevel.checkpoint()
    return job.body.upper()


def test_sync_and_async_bots_answer_and_ask_each_other():
    with temporary_bus(upper=shout, lead=lambda job: job.bus.ask("upper", job.body) + "!") as bus:
        assert bus.ask("lead", "hi") == "HI!"
        inner, outer = bus.history()
        assert (inner.from_bot, inner.cause) == ("lead", outer.id)


def test_a_handlers_exception_fails_the_ask_with_its_traceback():
    with temporary_bus(bad=lambda job: 1 / 0) as bus, pytest.raises(Unanswered) as failure:
        bus.ask("bad", "hi", timeout=PATIENCE)
    assert "After 3 attempts: ZeroDivisionError" in str(failure.value)
    assert __file__ in str(failure.value)


@pytest.mark.parametrize("method", ["reply", "fail"])
def test_an_ending_that_is_not_awaited_is_no_empty_answer(method):
    async def forgetful(job):
        getattr(job, method)("Lost")

    with temporary_bus(bot=forgetful) as bus, pytest.raises(Unanswered, match="without `await`"):
        bus.ask("bot", "hi", timeout=PATIENCE)


def test_it_ignores_the_developers_variables_and_leaves_nothing(monkeypatch, tmp_path):
    (folder := tmp_path / ("long" * 20)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    for name in ("BUS_URL", "BUS_DATABASE_URL", "BUS_BOT", "BUS_RUN", "bus_limits__max_hops"):
        monkeypatch.setenv(name, "wrong")
    variables, threads = dict(os.environ), set(threading.enumerate())
    waiter = lambda job: job.bus.ask("idle", "never answered")  # noqa: E731
    with temporary_bus(upper=shout, waiter=waiter, idle=None) as bus, Bus.open("idle") as idle:
        assert (bus.name, bus.ask("upper", "hi")) == ("operator", "HI")
        bus.send("waiter", "wait")
        eventually(idle.inbox)
        sockets = bus._link.store.home.sockets
    assert dict(os.environ) == variables
    assert [*tmp_path.rglob("*")] == [folder]
    assert not sockets.exists()
    eventually(lambda: set(threading.enumerate()) <= threads)


def test_two_are_separate_and_take_settings():
    with temporary_bus("bots.a.attempts = 1", a=lambda job: 1 / 0) as outer:
        with temporary_bus(a=shout) as inner:
            assert inner.ask("a", "hi") == "HI"
            assert outer.wait(outer.send("a", "hi")).error.startswith("ZeroDivisionError")
        with Bus.open() as again:
            assert again.history() == outer.history()
    with pytest.raises(ConfigError, match="atempts"), temporary_bus("bots.a.atempts = 1"):
        pass


@pytest.mark.anyio
async def test_an_async_test_opens_it_too():
    with temporary_bus(upper=shout):
        async with AsyncBus.open() as bus:
            assert await bus.ask("upper", "hi") == "HI"
