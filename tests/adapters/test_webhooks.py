import hashlib
import hmac
import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Queue

import pytest

from bus.admin import status
from bus.core import deliveries
from bus.work import messages
from tests.tls import self_signed


@pytest.fixture
def receiver():
    """Answers with the statuses in `script`, and then with 200."""
    with receiving() as server:
        yield server


@contextmanager
def receiving(tls=None):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.put((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.script.pop(0) if server.script else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.posts, server.script = Queue(), []
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server
        finally:
            server.shutdown()


def test_answers_arrive_signed_and_dead_letters_can_be_replayed(rig, receiver):
    rig.configure(f"""
        [deliveries]
        retry_delay = 0.01
        attempts = 3
        [bots.echo]
        command = "cat"
        [bots.alice]
        webhook = "http://127.0.0.1:{receiver.server_port}/hush"
    """)
    receiver.script = [500, 429]
    first = rig.agent("alice")(messages.send, "echo", "héllo\n" * 5000)
    rig.serve()
    posts = [receiver.posts.get(timeout=60) for _ in range(3)]
    assert {headers["X-Crossbus-Delivery"] for headers, _ in posts} == {"1"}
    headers, body = posts[-1]
    secret = (rig.home.path / "webhook.secret").read_bytes()
    digest = hmac.new(secret, f"{headers['X-Crossbus-Timestamp']}.".encode() + body, hashlib.sha256)
    assert headers["X-Crossbus-Signature"] == f"sha256={digest.hexdigest()}"
    assert json.loads(body)["response"] == first.body[:-1]
    rig.until(lambda: not rig.person(deliveries.deliveries))

    receiver.script = [500, 500, 500]
    rig.agent("alice")(messages.send, "echo", "second")
    rig.until(lambda: rig.person(status.status).deliveries["dead"])
    assert "1 dead letter" in rig.run("status", status=1).stdout
    (dead,) = rig.json("deliveries")
    assert (dead["attempts"], dead["error"]) == (3, "127.0.0.1 answered 500")
    rig.run("deliveries", "--replay")
    rig.until(lambda: rig.person(status.status).deliveries == {"pending": 0, "dead": 0})
    assert receiver.posts.qsize() == 4
    assert "hush" not in rig.log


def test_an_answer_goes_over_tls_and_a_failure_of_tls_is_named(rig, receiver):
    (ours := rig.folder / "ours").mkdir()
    trusted, unknown = self_signed(ours), self_signed(rig.folder)

    def holding(certificate):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*certificate)
        return receiving(tls)

    with holding(trusted) as good, holding(unknown) as stranger:
        hosts = {
            "good": f"127.0.0.1:{good.server_port}",
            "misnamed": f"localhost:{good.server_port}",
            "stranger": f"127.0.0.1:{stranger.server_port}",
            "plain": f"127.0.0.1:{receiver.server_port}",
        }
        hooks = (f'bots.{bot}.webhook = "https://{host}/hush"' for bot, host in hosts.items())
        rig.configure("\n".join(("deliveries.attempts = 1", 'bots.echo.command = "cat"', *hooks)))
        for bot in hosts:
            rig.agent(bot)(messages.send, "echo", bot)
        rig.serve({"SSL_CERT_FILE": str(trusted[0])})
        rig.until(lambda: rig.person(status.status).deliveries == {"pending": 0, "dead": 3})

    assert json.loads(good.posts.get_nowait()[1])["response"] == "good"
    assert all(server.posts.empty() for server in (good, stranger, receiver))
    shown = rig.run("deliveries", "--json").stdout
    assert "localhost: its TLS certificate was refused: Hostname mismatch" in shown
    assert "127.0.0.1: its TLS certificate was refused: self-signed certificate" in shown
    assert "127.0.0.1: TLS failed: " in shown
    assert "hush" not in shown + rig.log
