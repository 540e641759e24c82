"""Commands that meet the previous release's daemon, between an upgrade and its restart."""

import json
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import UnixStreamServer

import pytest

from bus import __version__

ANSWERS = {
    "status": (200, {"version": "0.1.0"}),
    "history": (400, {"error": "Invalid", "message": "since: Extra inputs are not permitted."}),
    "send": (200, {"id": 7}),
}


class OlderDaemon(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        unknown = 404, {"error": "NotFound", "message": "There is no such operation."}
        status, answer = ANSWERS.get(self.path.rpartition("/")[2], unknown)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body := json.dumps(answer).encode())))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def older(rig):
    rig.configure()
    rig.home.daemon_lock.write_text("4321\n")
    with UnixStreamServer(str(rig.home.socket), OlderDaemon) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield rig
        server.shutdown()


@pytest.mark.parametrize("command", ["status", "history", "open --print"])
def test_a_command_that_it_cannot_serve_says_to_restart_it(older, command):
    said = older.run(*command.split(), status=1).stderr
    assert f"The daemon is Crossbus 0.1.0, and this command is {__version__}." in said
    assert "`kill 4321`" in said


def test_a_command_that_it_can_serve_works(older):
    assert older.run("send", "echo", "hello").stdout == "7\n"


def test_a_mistake_does_not_blame_a_daemon_of_this_release(rig):
    rig.configure()
    rig.serve()
    assert "Restart" not in rig.run("show", "t9", status=1).stderr
