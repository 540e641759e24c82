"""`Bus` and `AsyncBus` on another host: dropped connections, restarts and tokens."""

import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import anyio
import pytest

from adapters.web.token import operator_token
from bus import AsyncBus, Bus, WaitTimeout
from bus.api import remote
from bus.base import wire
from bus.core import tokens
from bus.errors import ConfigError, Forbidden, Invalid, NoResponse, StoreError
from bus.store.models import RUN
from bus.work import messages, pulling
from tests.adapters.web.serving import Site
from tests.bus.api.working import working
from tests.bus.privacy import World
from tests.rig import PATIENCE, eventually

pytestmark = pytest.mark.sqlite_only
BOTS = "[bots.alice]\n[bots.carol]\n[bots.bob]\nattempts = 1\nconcurrency = 2\n"


@pytest.fixture
def site(rig):
    with Site(rig.configure(f"web.port = 0\n{BOTS}")) as site:
        yield site.start()


@pytest.fixture
def alice(rig, site):
    with Bus.open(url=site.url, token=rig.token("alice")) as bus:
        yield bus


@pytest.fixture
def lose(monkeypatch):
    """`lose(name)` drops that operation's next response that has a message in it."""
    losing, call = [], wire.Remote.call

    def lossy(self, name, *a, **k):
        answer = call(self, name, *a, **k)
        if name in losing and "from_bot" in str(answer):
            losing.remove(name)
            raise NoResponse(wire.NO_ANSWER)
        return answer

    monkeypatch.setattr(wire.Remote, "call", lossy)
    yield losing.append
    assert not losing


def test_the_variables_choose_the_bus_and_it_is_never_silently_local(rig, site, monkeypatch):
    token = rig.token("alice")
    with pytest.raises(ConfigError, match="url="):
        Bus.open(token=token)
    monkeypatch.setenv("BUS_HOME", str(nowhere := rig.folder / "nowhere"))
    monkeypatch.setenv("BUS_URL", site.url)
    with pytest.raises(ConfigError, match="BUS_TOKEN"):
        Bus.open()
    with pytest.raises(Forbidden, match="valid token"):
        Bus.open(token="wrong")
    monkeypatch.setenv("BUS_TOKEN", token)
    with pytest.raises(ConfigError, match="alice's"):
        Bus.open("bob")
    with Bus.open() as there, Bus.open("bob", home=rig.home.path) as here:
        assert [there.send("bob", "hello")] == here.inbox()
    assert not nowhere.exists()


def test_connections_are_reused(alice, monkeypatch):
    alice.inbox()
    monkeypatch.setattr(wire, "MAX_IDLE", PATIENCE)
    monkeypatch.setattr(HTTPConnection, "connect", None)
    sent = alice.send("bob", "hello", files=[("a", b"b")])
    assert sent.files[0].read() == b"b"
    assert alice.history() == [sent]


def test_a_send_whose_response_is_lost_is_sent_once(alice, lose):
    for name in ("send", "send_many", "tell", "cancel"):
        lose(name)
    sent = alice.send("bob", "one", files=[("a", b"b")])
    alice.send_many([{"to": "bob", "body": "two"}] * 2)
    alice.tell(sent, "three")
    assert [one.body for one in alice.history()] == ["three", "two", "two", "one"]
    with pytest.raises(NoResponse, match="may or may not"):
        alice.cancel(sent)


def test_a_batch_whose_response_is_lost_does_not_wait_for_its_lease(rig, site, alice, lose):
    lose("claim_batch")
    sent = alice.send("bob", "hello")
    with working(lambda job: "hi", url=site.url, token=rig.token("bob")):
        assert alice.wait(sent, PATIENCE).response == "hi"
    assert [run.outcome for run in rig.show(sent.id).runs] == ["released", "answered"]


def test_waits_sends_and_work_carry_on_across_a_restart(rig, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        rig.env["BUS_WEB__PORT"] = str(free.getsockname()[1])
    monkeypatch.setattr(remote, "PATIENCE", PATIENCE)
    rig.configure(BOTS).serve()
    started, killed = threading.Event(), threading.Event()

    def handler(job):
        started.set()
        return f"{job.body} {killed.wait(PATIENCE)} {job.attempt}"

    with (
        working(handler, url=rig.url, token=rig.token("bob")),
        Bus.open(url=rig.url, token=rig.token("alice")) as alice,
        ThreadPoolExecutor() as pool,
    ):
        before = pool.submit(alice.ask, "bob", "before", timeout=PATIENCE)
        started.wait(PATIENCE)
        rig.kill_daemon()
        killed.set()
        with pytest.raises(WaitTimeout, match="cannot be reached"):
            alice.wait(1, "50ms")
        with pytest.raises(StoreError, match="cannot be reached"):
            alice.ask("bob", "never sent", timeout="50ms")
        during = pool.submit(alice.ask, "bob", "during", timeout=PATIENCE)
        rig.serve()
        assert (before.result(), during.result()) == ("before True 1", "during True 1")
        assert len(alice.history()) == 2


def test_a_remote_handler_times_out_and_has_its_cause_and_traceback(rig, site, alice):
    rig.configure(f"web.port = 0\n{BOTS}timeout = 2\n")
    release = threading.Event()
    does = {
        "hang": release.wait,
        "ask": lambda: bob.send("carol", "x").cause,
        "fail": lambda: 1 / 0,
    }
    with working(lambda job: str(does[job.body]()), url=site.url, token=rig.token("bob")) as bob:
        try:
            sent = alice.send_many({"to": "bob", "body": body} for body in does)
            hung, asked, failed = alice.gather(sent, PATIENCE)
        finally:
            release.set()
    assert "timed out" in hung.error
    assert asked.response == str(asked.id)
    assert __file__ in failed.error


def test_work_ends_when_its_token_is_revoked(rig, site, alice):
    alice.send("bob", "hello")
    with Bus.open(url=site.url, token=rig.token("bob")) as bob, pytest.raises(Forbidden):
        bob.work(lambda job: rig.person(tokens.revoke_token, "bob"))


def test_status_and_events_take_the_operators_token(rig, site, alice):
    with pytest.raises(Forbidden):
        alice.status()
    with Bus.open(url=site.url, token=operator_token(rig.home)) as operator:
        events, sent = operator.events(), alice.send("bob", "hello")
        assert next(event for event in events if event.message).message == sent.id
        assert operator.status("bob").bots[0].queued == 1


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_async_work_and_a_cancelled_wait_that_hangs_up(rig, site, anyio_backend):
    async with (
        AsyncBus.open(url=site.url, token=rig.token("alice")) as alice,
        AsyncBus.open(url=site.url, token=rig.token("bob")) as bob,
    ):
        with anyio.move_on_after(0.2):
            await bob.claim(timeout=None)
        eventually(lambda: not [*rig.home.sockets.glob("*/work.*")])
        async with anyio.create_task_group() as group:
            group.start_soon(bob.work, lambda job: [job.body])
            assert await alice.ask("bob", "hi", returns=list[str], timeout=PATIENCE) == ["hi"]
            group.cancel_scope.cancel()


def test_a_batch_ends_neither_another_bots_run_nor_a_spawned_workers(rig):
    world = World(rig)
    worker = world.start(rig.person(messages.send, "lead", "hello").task)
    rig.person(messages.send, "puller", "hello")
    (claim,) = rig.agent("puller").block(pulling.claim_batch).claims
    endings = [pulling.Ending(run, "answered", "x") for run in (worker.actor.run, claim.run)]
    rig.agent("lead", confined=True).block(pulling.claim_batch, endings, 0)
    assert [run.outcome for run in rig.system(lambda tx: tx.all(RUN.select()))] == [None, None]


@pytest.mark.parametrize("hangup", [BrokenPipeError, ssl.SSLEOFError])
def test_a_proxy_that_refuses_a_large_request_and_hangs_up_is_named(monkeypatch, hangup):
    def cut_short(connection, method, path, *_):
        request(connection, method, path)
        with proxy.accept()[0] as peer:
            peer.recv(4096)
            peer.sendall(b"HTTP/1.1 413 Too Large\r\nContent-Type: text/html\r\n\r\n")
        raise hangup

    request = HTTPConnection.request
    monkeypatch.setattr(HTTPConnection, "request", cut_short)
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        server = wire.Remote(f"http://127.0.0.1:{proxy.getsockname()[1]}", "token")
        with pytest.raises(Invalid, match=r"A proxy .* too large"):
            server.call("send", b"{}")


def test_an_answer_that_is_too_large_for_a_proxy_fails_alone(rig, site, alice, monkeypatch):
    def limited(self, name, request, *a, **k):
        if len(request) > 5000:
            wire.decode(413, "Too Large", "text/html", b"")
        return call(self, name, request, *a, **k)

    sizes = [3000] * 6 + [6000, 1]
    sent = alice.send_many([{"to": "bob", "body": str(size)} for size in sizes])
    call = wire.Remote.call
    monkeypatch.setattr(wire.Remote, "call", limited)
    with working(lambda job: "x" * job.json(), url=site.url, token=rig.token("bob")):
        found = alice.gather(sent, timeout=PATIENCE)
    assert "A proxy" in found.pop(6).error
    assert [len(one.response) for one in found] == [3000] * 6 + [1]
