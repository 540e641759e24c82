"""`work` runs several jobs at once, on threads, asyncio and trio."""

import signal
import threading
from random import Random

import anyio
import pytest

from bus import AsyncBus, Bus
from bus.api.batches import BATCH_TIME
from bus.errors import Invalid
from bus.store.models import RUN
from tests.bus.api.working import working
from tests.rig import PATIENCE, eventually

SETTINGS = "[bots.alice]\n[bots.carol]\n[bots.bob]\nattempts = 1\nconcurrency = 4\n"


@pytest.fixture
def alice(rig):
    rig.configure(SETTINGS)
    with Bus.open("alice") as bus:
        yield bus


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


def send(bus, *bodies):
    return bus.send_many({"to": "bob", "body": body} for body in bodies)


@pytest.mark.parametrize(("given", "expected"), [(None, 4), (1, 1), (6, 6)])
def test_that_many_run_at_once_and_each_causes_what_it_sends(alice, given, expected):
    together, threads = threading.Barrier(expected), set()

    def handler(job):
        threads.add(threading.current_thread())
        together.wait(PATIENCE)
        return str(job.bus.send("carol", "help").cause)

    with working(handler, concurrency=given):
        ended = alice.gather(send(alice, *"x" * 12), PATIENCE)
    assert [one.response for one in ended] == [str(one.id) for one in ended]
    assert len(threads) == expected


@pytest.mark.anyio
async def test_that_many_tasks_run_at_once_and_cancelling_hands_their_jobs_back(alice, rig):
    running, full = set(), anyio.Event()

    async def handler(job):
        running.add(job.id)
        if len(running) == 4:
            full.set()
        await full.wait()
        if job.body == "hang":
            await anyio.sleep_forever()
        return str((await job.bus.send("carol", "help")).cause)

    *hung, one, two = send(alice, "hang", "hang", "go", "go")
    async with AsyncBus.open("bob") as bob, anyio.create_task_group() as group:
        group.start_soon(bob.work, handler)
        ended = await bob.gather([one, two], PATIENCE)
        group.cancel_scope.cancel()
    assert [message.response for message in ended] == [str(one.id), str(two.id)]
    assert {rig.show(message.id).state for message in hung} == {"queued"}


def test_every_slot_outlives_a_hung_handler(rig, alice):
    rig.configure(f"{SETTINGS}timeout = 1\n")
    release, together = threading.Event(), threading.Barrier(4)

    def handler(job):
        return str(release.wait() if job.body == "hang" else together.wait(PATIENCE) >= 0)

    with working(handler):
        try:
            hung = alice.gather(send(alice, *["hang"] * 4), PATIENCE)
            rig.configure(SETTINGS)
            later = alice.gather(send(alice, *["go"] * 4), PATIENCE)
        finally:
            release.set()
    assert all("timed out" in one.error for one in hung)
    assert [one.response for one in later] == ["True"] * 4


def test_every_running_jobs_lease_is_renewed(rig, alice):
    rig.configure(f"{SETTINGS}lease = 0.9\n")
    system = rig.system

    def handler(job):
        def lease():
            return system(lambda tx: tx.get(RUN, int(job._claim.run.split("-")[0])).lease_until)

        first = lease()
        return str(eventually(lambda: lease() > first))

    with working(handler):
        assert [one.response for one in alice.gather(send(alice, *"abc"), PATIENCE)] == ["True"] * 3


def test_ctrl_c_hands_every_job_back_at_once(rig, alice):
    together, release = threading.Barrier(4), threading.Event()

    def handler(job):
        together.wait(PATIENCE)
        if threading.current_thread() is threading.main_thread():
            signal.raise_signal(signal.SIGINT)  # not inside the barrier, which it would break
        release.wait(PATIENCE)

    sent = send(alice, *"abcd")
    with Bus.open("bob") as bob, pytest.raises(KeyboardInterrupt):
        bob.work(handler)
    release.set()
    assert [rig.show(one.id).runs[-1].outcome for one in sent] == ["released"] * 4


def test_stopping_waits_for_the_jobs_in_hand(alice):
    stop = threading.Event()
    together = threading.Barrier(4, action=stop.set)
    sent = send(alice, *"abcde")
    with Bus.open("bob") as bob:
        bob.work(lambda job: str(together.wait(PATIENCE)), stop)
    assert [one.status for one in alice.history(limit=len(sent))] == ["pending"] + ["done"] * 4


@pytest.mark.parametrize("seed", range(3))
def test_any_mix_of_quick_slow_and_failing_jobs_is_handled_once_each(alice, seed):
    random, handled = Random(seed), []
    bodies = random.choices(["quick", "slow", "fail"], [50, 1, 2], k=200)

    def handler(job):
        handled.append(job.id)
        if job.body == "slow":
            threading.Event().wait(2 * BATCH_TIME)
        return job.body if job.body != "fail" else 1 / 0

    with working(handler, concurrency=random.randint(2, 9)):
        ended = alice.gather(send(alice, *bodies), PATIENCE)
    assert [one.response or "fail" for one in ended] == bodies
    assert sorted(handled) == [one.id for one in ended]


def test_a_concurrency_or_a_handler_that_cannot_work_is_refused(alice):
    with pytest.raises(Invalid, match="concurrency"):
        alice.work(str, concurrency=0)
    with pytest.raises(Invalid, match="AsyncBus"):
        alice.work(anyio.sleep)
