"""`work` outlives a handler that hangs, a message that cannot be handled, and a half-saved bus.toml."""

import asyncio
import sqlite3
import threading
import time
from contextlib import closing

import anyio
import pytest

from bus import AsyncBus, Bus
from bus.api import interrupts
from bus.base.operation import SPECS
from bus.errors import NotFound, Stale, Unanswered
from bus.queue import runs
from bus.work import leases, messages, prompts, pulling
from tests.bus.api.working import working
from tests.rig import PATIENCE, eventually

SETTINGS = "[bots.alice]\n[bots.carol]\n[bots.bob]\nattempts = 1\n"
HASTY = f"{SETTINGS}timeout = 0.5\n"


@pytest.fixture
def alice(rig, monkeypatch):
    monkeypatch.setattr(interrupts, "GRACE", 0.3)
    rig.configure(SETTINGS)
    with Bus.open("alice") as bus:
        yield bus


def send(bus, *bodies):
    return bus.send_many({"to": "bob", "body": body} for body in bodies)


def test_hung_handlers_time_out_the_next_is_claimed_and_late_answers_are_refused(rig, alice):
    rig.configure(HASTY)
    release, refused, threads = threading.Event(), [], []

    def handler(job):
        threads.append(threading.current_thread())
        if job.body == "hang":
            release.wait()
            with pytest.raises(Stale):
                job.reply("late")
            refused.append(job.id)
        return "fine"

    *hung, last = send(alice, "hang", "hang", "go")
    with working(handler):
        try:
            assert alice.wait(last.id, PATIENCE).response == "fine"
        finally:
            release.set()
        eventually(lambda: len(refused) == 2)
        eventually(lambda: alice.ask("bob", "go", timeout=PATIENCE) and threads[-1] is threads[0])
    assert all("timed out" in alice.wait(one.id).error for one in hung)


def test_on_the_main_thread_the_handler_is_interrupted_and_keeps_its_thread(rig, alice):
    rig.configure(HASTY)
    stop = threading.Event()
    hung, last = send(alice, "hang", "go")
    with closing(sqlite3.connect(":memory:")) as own, Bus.open("bob") as bob:

        def handler(job):
            if job.body == "hang":
                time.sleep(PATIENCE)
            stop.set()
            return own.execute("SELECT 'fine'").fetchone()[0]

        bob.work(handler, stop)
    assert "timed out" in alice.wait(hung.id, 0).error
    assert alice.wait(last.id, 0).response == "fine"


def test_a_handler_that_needs_its_stuck_thread_costs_no_other_message(rig, alice, caplog):
    rig.configure(HASTY)
    release, own = threading.Event(), []

    def handler(job):
        if job.body == "hang":
            own.append(sqlite3.connect(":memory:"))
            release.wait()
            return None
        with closing(own[0]):
            return own[0].execute("SELECT 'fine'").fetchone()[0]

    _, last = send(alice, "hang", "go")
    with working(handler):
        try:
            eventually(lambda: "wait for the handler's own thread" in caplog.text)
        finally:
            release.set()
        assert alice.wait(last.id, PATIENCE).response == "fine"


def test_waiting_for_another_bot_does_not_count(rig, alice, monkeypatch):
    rig.configure(HASTY)
    looks, time_out = [], pulling.time_out
    monkeypatch.setattr(pulling, "time_out", lambda *a: looks.append(time_out(*a)) or looks[-1])
    monkeypatch.setitem(SPECS, pulling.time_out, SPECS[time_out])
    with working(lambda job: bob.ask("carol", "help")) as bob, Bus.open("carol") as carol:
        (sent,) = send(alice, "hello")
        job = carol.claim(timeout=PATIENCE)
        eventually(lambda: len(looks) > 1 or 0 in looks)
        job.reply("at last")
        assert alice.wait(sent.id, PATIENCE).response == "at last"


@pytest.mark.anyio
@pytest.mark.parametrize("how", ["awaits", "blocks a thread", "blocks the loop", "is cancelled"])
async def test_a_stuck_async_handler_fails_its_own_message(rig, alice, how):
    rig.configure(HASTY)
    release = threading.Event()

    async def handler(job):
        match job.body:
            case "awaits":
                await anyio.sleep_forever()
            case "blocks a thread":
                await anyio.to_thread.run_sync(release.wait)
            case "blocks the loop":
                release.wait(PATIENCE)
            case "is cancelled":
                raise asyncio.CancelledError
        return "fine"

    stuck, last = send(alice, how, "go")
    async with AsyncBus.open("bob") as bob, anyio.create_task_group() as group:
        group.start_soon(bob.work, handler)
        try:
            assert (await anyio.to_thread.run_sync(alice.wait, last.id, 30)).response == "fine"
        finally:
            release.set()
        group.cancel_scope.cancel()
    assert alice.wait(stuck.id, 0).status == "failed"


def test_it_lives_while_the_settings_lack_its_bot(rig, alice, caplog):
    def handler(job):
        if job.body == "edit":
            rig.configure("[bots.alice]\n")
        return "fine"

    (sent,) = send(alice, "edit")
    with working(handler):
        assert alice.wait(sent.id, PATIENCE).response == "fine"
        eventually(lambda: "no bot 'bob'" in caplog.text)
        rig.configure(SETTINGS)
        assert alice.ask("bob", "go", timeout=PATIENCE) == "fine"


@pytest.mark.anyio
async def test_a_bot_that_was_never_there_is_an_error(alice):
    with Bus.open("bbo") as bus, pytest.raises(NotFound):
        bus.work(str)
    async with AsyncBus.open("bbo") as bus:
        with pytest.raises(NotFound):
            await bus.work(str)


@pytest.mark.parametrize("step", ["claim", "result"])
def test_one_bad_claim_or_result_in_a_batch_harms_only_itself(alice, monkeypatch, step):
    parts, finish = prompts.request, runs.finish
    if step == "claim":
        monkeypatch.setattr(
            prompts, "request", lambda *a: 1 / 0 if a[2].body == "bad" else parts(*a)
        )
    else:
        monkeypatch.setattr(runs, "finish", lambda *a: 1 / 0 if a[2].text == "bad" else finish(*a))
    bodies = ["good"] * 10 + ["bad"] + ["good"] * 10
    sent = send(alice, *bodies)
    with working(lambda job: job.body):
        ended = [alice.wait(one.id, PATIENCE) for one in sent]
    assert [one.response or "bad" for one in ended] == bodies
    assert "ZeroDivisionError" in ended[10].error


def test_claim_passes_over_a_message_that_cannot_be_claimed(alice, monkeypatch):
    parts = prompts.request
    monkeypatch.setattr(prompts, "request", lambda *a: 1 / 0 if a[2].body == "bad" else parts(*a))
    bad, _ = send(alice, "bad", "good")
    with Bus.open("bob") as bob:
        assert bob.claim().body == "good"
    assert alice.wait(bad.id, 0).status == "failed"


@pytest.fixture
def earlier(rig, alice):
    """Two answered tasks. A message has room for either answer, but not for both."""
    rig.configure(f"{SETTINGS}[limits]\nmax_input_bytes = 1500\n")
    sent = send(alice, "a" * 1000, "b" * 1000)
    return [rig.agent("bob")(messages.reply, one.id, one.body).task for one in sent]


def test_work_passes_on_earlier_answers_and_fails_a_message_with_too_many(alice, earlier):
    with working(lambda job: job.body):
        assert alice.ask("bob", "Sum", after=earlier[0]).endswith("a" * 1000)
        with pytest.raises(Unanswered, match="max_input_bytes"):
            alice.ask("bob", "Sum", after=earlier)


def test_claim_passes_over_a_message_with_too_many_earlier_answers(alice, earlier):
    too_much, _ = (alice.send("bob", "Sum", after=after) for after in (earlier, earlier[1]))
    with Bus.open("bob") as bob:
        assert bob.claim().body.endswith("b" * 1000)
    assert "max_input_bytes" in alice.wait(too_much.id, 0).error


def test_earlier_answers_are_read_after_the_claim(rig, alice, earlier):
    alice.send("bob", "Sum", after=earlier[0])
    assert "a" * 1000 not in repr(rig.agent("bob")(leases.take, 1))


def test_a_batch_is_bounded_by_its_text(rig, alice, monkeypatch):
    monkeypatch.setattr(leases, "MAX_BATCH_CHARS", 100_000)
    send(alice, "small", *["x" * 60_000] * 4)
    claims, _ = rig.agent("bob")(leases.take, 256)
    assert [len(claim.body) for claim in claims] == [5, 60_000, 60_000]
