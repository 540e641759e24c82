import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import anyio
import pytest

from bus import AsyncBus, Bus, Unanswered, WaitTimeout
from bus.api import waits
from bus.api.jobs import current_job
from bus.errors import Invalid, Stale
from bus.store.models import RUN
from tests.bus.api.working import working
from tests.rig import eventually

SETTINGS = "[bots.alice]\n[bots.bob]\nattempts = 2\nretry_delay = 0\n[bots.carol]\n"


@pytest.fixture
def alice(rig):
    rig.configure(SETTINGS)
    with Bus.open("alice") as bus:
        yield bus


def test_claim_and_reply(alice):
    sent = alice.send("bob", "hello", subject="Hi")
    with Bus.open("bob") as bob:
        assert bob.inbox() == [sent]
        job = bob.claim(timeout=5)
        job.reply(job.body.upper())
        with pytest.raises(Stale):
            job.reply("twice")
        assert bob.claim() is None
    assert alice.wait(sent.id).response == "HELLO"


def test_a_timeout_says_which_message_goes_on(alice):
    with pytest.raises(WaitTimeout) as timeout:
        alice.ask("bob", "hello", timeout=0.01)
    assert alice.history()[0].id == timeout.value.id
    assert isinstance(timeout.value, TimeoutError)


def test_unknown_options_and_wrong_types_are_refused(alice):
    with pytest.raises(Invalid, match="subjet"):
        alice.send_many([{"to": "bob", "body": "x", "subjet": "y"}])
    with pytest.raises(Invalid, match="body"):
        alice.send("bob", 42)


def test_send_takes_a_timedelta_and_a_single_task_to_come_after(alice):
    sent = alice.send("bob", "x", at=timedelta(hours=1), after=alice.send("bob", "y").task)
    assert sent.due_at - sent.created_at == pytest.approx(3600, abs=30)


def test_a_bot_added_to_the_file_is_known_at_once(rig, alice):
    rig.configure(SETTINGS + "[bots.dave]\n")
    assert alice.send("dave", "hello").to_bot == "dave"


def test_work_answers_each_message_once(alice):
    handled = []
    sent = alice.send_many({"to": "bob", "body": str(number)} for number in range(600))
    with working(lambda job: handled.append(job.id) or f"<{job.body}>"):
        alice.wait(sent[-1].id)
    assert handled == [message.id for message in sent]
    assert all(one.response == f"<{one.body}>" for one in alice.history(limit=600))


@pytest.mark.parametrize(
    ("handler", "complaint"),
    [
        (lambda job: 1 / 0, "After 2 attempts: ZeroDivisionError"),
        (lambda job: job.reply("x" * 2**24), "max_message_bytes"),
        (lambda job: 42, "returned int"),
        (lambda job: "\ud83d", "not valid Unicode"),
        (lambda job: job.fail("not today", retry=False), "not today"),
    ],
)
def test_a_handler_that_goes_wrong_fails_its_own_message(alice, handler, complaint):
    with working(lambda job: handler(job) if job.body == "bad" else "fine"):
        with pytest.raises(Unanswered, match=complaint):
            alice.ask("bob", "bad")
        assert alice.ask("bob", "good") == "fine"


def test_a_slow_job_holds_back_neither_answers_nor_the_rest_of_its_batch(rig, alice):
    release = threading.Event()
    bodies = ["quick"] * 7 + ["slow"] + ["quick"] * 7
    sent = alice.send_many({"to": "bob", "body": body} for body in bodies)
    with working(lambda job: str(job.body == "slow" and release.wait())):
        try:
            assert alice.wait(sent[6].id, timeout=30).response == "False"
            rig.until(lambda: rig.show(sent[8].id).state == "queued")
        finally:
            release.set()
        assert alice.wait(sent[-1].id).status == "done"


def test_work_renews_its_lease(rig, alice):
    rig.configure(SETTINGS + "[bots.dave]\nlease = 0.6\n")
    sent = alice.send("dave", "hello")
    leases = set()

    def outlast_the_lease(job):
        eventually(
            lambda: leases.add(rig.system(lambda tx: tx.get(RUN, 1).lease_until)) or len(leases) > 2
        )
        return "done"

    with working(outlast_the_lease, "dave"):
        assert alice.wait(sent.id).response == "done"


def test_what_a_handler_sends_has_its_job_as_the_cause(alice):
    with working(lambda job: str(bob.send("carol", "help").cause)) as bob:
        assert alice.ask("bob", "hello") == str(alice.history()[0].id)
        assert bob.send("carol", "on my own").cause is None


@pytest.mark.anyio
async def test_the_same_under_anyio(rig):
    async def shout(job):
        await anyio.lowlevel.checkpoint()
        return job.body.upper()

    rig.configure(SETTINGS)
    async with AsyncBus.open("alice") as alice, AsyncBus.open("bob") as bob:
        (first,) = await alice.send_many([{"to": "bob", "body": "one"}])
        assert await bob.inbox() == [first]
        await (await bob.claim()).reply("1")
        async with anyio.create_task_group() as group:
            group.start_soon(bob.work, shout)
            assert await alice.ask("bob", "two", timeout=30) == "TWO"
            group.cancel_scope.cancel()
        assert [message.response for message in await alice.history()] == ["TWO", "1"]


def test_replying_by_id_ends_the_job_as_the_cause(alice):
    alice.send("bob", "hello")
    with Bus.open("bob") as bob:
        bob.reply(bob.claim().id, "hi")
        assert bob.send("carol", "on my own").cause is None


def test_a_handlers_traceback_is_in_show_and_logs(rig, alice):
    with working(lambda job: str(1 / (job.attempt - 1))):
        assert alice.ask("bob", "hello") == "1.0"
    for command in ("show", "logs"):
        assert f'File "{__file__}"' in rig.run(command, "t1").stdout


def test_a_wait_with_no_daemon_says_so_and_goes_on(rig, alice, caplog, monkeypatch):
    monkeypatch.setattr(waits, "WARN_AFTER", 0)
    rig.configure(f'{SETTINGS}[bots.echo]\ncommand = ["cat"]\n')
    sent = alice.send("echo", "hello")
    with ThreadPoolExecutor() as pool:
        ended = pool.submit(alice.wait, sent)
        eventually(lambda: "no dispatcher is running" in caplog.text)
        assert alice.cancel(sent) == [ended.result()]


@pytest.mark.anyio
async def test_events_are_followed_from_the_call_or_from_an_id(alice):
    alice.send("bob", "before")
    async with AsyncBus.open() as bus:
        events, sent = bus.events(), alice.send("bob", "after")
        assert (created := await anext(events)).message == sent.id
    alice.cancel(sent)
    assert next(alice.events(after=created.id)).kind == "cancelled"
    assert [*alice.events(timeout="1ms")] == []
    assert alice.status().messages["pending"] == 1


@pytest.mark.anyio
async def test_a_job_claimed_in_a_task_is_the_cause_until_it_is_answered(alice):
    sent = alice.send("bob", "hello")
    async with AsyncBus.open("bob") as bob:
        job = await bob.claim()
        assert current_job.get() is job
        assert (await bob.send("carol", "help")).cause == sent.id
        await job.reply({"n": 1})
        assert (await bob.send("carol", "on my own")).cause is None


def test_a_job_from_one_home_is_not_the_cause_of_what_is_sent_in_another(alice, tmp_path):
    (other := tmp_path / "other").mkdir()
    (other / "bus.toml").write_text(SETTINGS)
    sent = alice.send("bob", "pass it on")
    with Bus.open("bob") as here, Bus.open("bob", home=other) as there:
        job = here.claim()
        assert there.send("carol", job.body).cause is None
        assert here.send("carol", job.body).cause == sent.id
        job.reply("passed")
