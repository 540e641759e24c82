"""A real daemon under a low limit on open files, with more callers than it has room for."""

import json
import resource
import selectors
import socket
from contextlib import ExitStack
from threading import Semaphore
from urllib.parse import urlsplit

import httpx
import pytest

from adapters.api import connections, server
from adapters.web.token import operator_token
from tests.rig import PATIENCE, eventually


class Crowd(ExitStack):
    def __init__(self, rig, limit):
        super().__init__()
        own = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(own[0], min(own[1], 4096)), own[1]))
        self.callback(resource.setrlimit, resource.RLIMIT_NOFILE, own)
        rig.configure('[bots.echo]\ncommand = "cat"\n[bots.slow]\n')
        with (rig.folder / "daemon.log").open("w") as log:
            rig.start(
                "serve",
                stdout=log,
                stderr=log,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit)),
            )
        eventually(lambda: "is ready" in rig.log)
        self.url = rig.run("open", "--print").stdout.partition("/#")[0]
        self._path = str(rig.home.socket)
        self._bearer = f"Bearer {operator_token(rig.home)}"

    def connect(self, door, saying=b""):
        family = socket.AF_UNIX if door == "socket" else socket.AF_INET
        client = self.enter_context(socket.socket(family))
        client.connect(self._path if door == "socket" else ("127.0.0.1", urlsplit(self.url).port))
        client.settimeout(PATIENCE)
        client.sendall(saying)
        return client

    def waiter(self, door, id):
        body = json.dumps({"id": id})
        head = f"POST /api/v1/wait HTTP/1.1\r\nHost: localhost\r\nAuthorization: {self._bearer}"
        kind = f"Content-Type: application/json\r\nContent-Length: {len(body)}"
        return self.connect(door, f"{head}\r\n{kind}\r\n\r\n{body}".encode())

    def call(self, name, **args):
        url, headers = f"{self.url}/api/v1/{name}", {"Authorization": self._bearer}
        answer = httpx.post(url, json=args, headers=headers, timeout=PATIENCE, trust_env=False)
        return answer.raise_for_status().json()


def answer_to(client):
    text = b""
    while not text.endswith(b"}"):
        text += (piece := client.recv(65536))
        assert piece, text
    return json.loads(text.partition(b"\r\n\r\n")[2])


def until_answered(clients, how_many):
    with selectors.DefaultSelector() as selector:
        for client in clients:
            selector.register(client, selectors.EVENT_READ)
        eventually(lambda: len(selector.select(0)) >= how_many)


@pytest.mark.parametrize(("limit", "many", "room"), [(1024, 600, 128), (256, 117, 32)])
def test_too_many_waiters_harm_nothing_else(rig, limit, many, room):
    with Crowd(rig, limit) as crowd:
        id = crowd.call("send", to="slow", body="hello")["id"]
        afar = [crowd.waiter("port", id) for _ in range(many)]
        near = [crowd.waiter("socket", id) for _ in range(many)]
        until_answered(afar, many - room)
        until_answered(near, many - room // 3)

        local = rig.start("wait", id)
        assert rig.run("ask", "echo", "still here").stdout.strip() == "still here"
        assert crowd.call("status")["healthy"]
        rig.run("reply", id, "at last", env={"BUS_BOT": "slow"})
        assert local.communicate(timeout=PATIENCE)[0].strip() == "at last"
        heard = [one.get("response") or one["error"] for one in map(answer_to, afar)]
        assert (heard.count("at last"), heard.count("Busy")) == (room, many - room)
    assert "Traceback" not in rig.log


@pytest.mark.parametrize(
    "saying",
    [b"", b"GET / HT", b"POST /sign-in HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n"],
    ids=["nothing", "half a line", "no body"],
)
def test_idle_connections_make_room_and_displace_no_waiter(rig, saying):
    with Crowd(rig, 1024) as crowd:
        id = crowd.call("send", to="slow", body="hello")["id"]
        waiter = crowd.waiter("port", id)
        for _ in range(1100):
            crowd.connect("port", saying)
        for _ in range(200):
            crowd.connect("socket")
        assert rig.run("ask", "echo", "still here").stdout.strip() == "still here"
        assert crowd.call("status")["healthy"]
        rig.run("reply", id, "at last", env={"BUS_BOT": "slow"})
        assert answer_to(waiter)["response"] == "at last"
    assert "Traceback" not in rig.log


def test_streams_that_fill_the_port_give_way_to_a_call(site, monkeypatch):
    monkeypatch.setattr(server, "TCP_SHARE", 0)  # which leaves the least room, for four
    monkeypatch.setattr(connections, "TRANSFER_GRACE", 0.1)
    monkeypatch.setattr(connections, "Semaphore", lambda _: Semaphore(4))
    with ExitStack() as streams:
        for _ in range(4):
            assert streams.enter_context(site.client(site.token).stream("GET", "/live")).is_success
        assert site.client(site.token).post("/api/v1/board").status_code == 200
