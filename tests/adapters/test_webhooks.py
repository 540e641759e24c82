import hashlib
import hmac
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Queue

import pytest

from bus.admin import status
from bus.core import deliveries
from bus.work import messages


@pytest.fixture
def receiver():
    """Answers with the statuses in `script`, and then with 200."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.put((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.script.pop(0) if server.script else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.script = Queue(), []
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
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
