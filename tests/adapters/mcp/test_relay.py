"""`bus mcp` as a process, spoken to in raw lines, while daemons come and go."""

import json
import resource
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from bus.base import processes
from bus.board import cards, questions
from bus.work import messages
from tests.rig import PATIENCE, eventually

CLIENT = {"name": "test", "version": "1"}
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": CLIENT}
NEWER = {"protocolVersion": "2026-07-28", "clientCapabilities": {}, "clientInfo": CLIENT}
ENVELOPE = {f"io.modelcontextprotocol/{key}": value for key, value in NEWER.items()}

linux_only = pytest.mark.skipif(not processes.PROC.exists(), reason="it reads /proc")


@pytest.fixture(autouse=True)
def _bots(rig):
    rig.configure('[bots.alice]\n[bots.bob]\n[bots.echo]\ncommand = ["cat"]').store  # noqa: B018


class Session:
    def __init__(self, rig, env=None):
        words = "mcp", "--bot", "alice", "--patience=1h"
        self.process = rig.start(*words, stdin=subprocess.PIPE, env=env)
        self._answers = {}
        self._last_id = 0
        self.probe = self.request("server/discover", _meta=ENVELOPE)
        self.hello = self.request("initialize", **HELLO)
        self.say(method="notifications/initialized")

    def say(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def request(self, method, **params):
        self._last_id += 1
        self.say(id=self._last_id, method=method, params=params)
        return self._last_id

    def start(self, tool, **arguments):
        return self.request("tools/call", name=tool, arguments=arguments)

    def answer(self, id):
        while id not in self._answers:
            answer = json.loads(self.process.stdout.readline())
            self._answers[answer["id"]] = answer
        return self._answers.pop(id)

    def result(self, id):
        result = self.answer(id)["result"]
        return result["content"][0]["text"] if result["isError"] else result["structuredContent"]

    def call(self, tool, **arguments):
        return self.result(self.start(tool, **arguments))

    def children(self):
        lists = Path(f"/proc/{self.process.pid}/task").glob("*/children")
        return [int(pid) for file in lists for pid in file.read_text().split()]

    def close(self):
        """End the session, and return what it printed that was not read."""
        printed, complaints = self.process.communicate(timeout=PATIENCE)
        assert self.process.returncode == 0
        return printed, complaints


def bobs_inbox(rig):
    return rig.agent("bob")(messages.inbox)


def test_with_a_daemon_it_loads_nothing_heavy_and_passes_the_largest_message(rig):
    rig.serve()
    session = Session(rig, {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "2026-07-28" in session.answer(session.probe)["result"]["supportedVersions"]
    assert session.answer(session.hello)["result"]["serverInfo"]["name"] == "bus"
    body = "é\n" * (8 * 2**20 // 3 - 1) + "."
    assert session.call("ask", to="echo", body=body)["response"] == body
    imported = {line.rpartition("|")[2].strip() for line in session.close()[1].splitlines()}
    assert "adapters.mcp.relay" in imported
    assert not imported & {"click", "http.client", "mcp", "anyio", "pydantic", "subprocess"}


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
def test_calls_in_flight_outlive_the_daemon_and_nothing_is_done_twice(rig, how):
    rig.serve()
    session = Session(rig)
    ask, question = session.start("ask", to="bob", body="?"), session.start("question", text="?")
    rig.until(lambda: bobs_inbox(rig) and rig.person(questions.decisions))
    assert session.call("status")["you"] == "alice"  # not held up by the two that wait
    rig.daemon.send_signal(how)
    assert session.call("status")["you"] == "alice"
    (message,), (decision,) = bobs_inbox(rig), rig.person(questions.decisions)
    rig.agent("bob")(messages.reply, message.id, "42")
    rig.person(questions.decide, decision.id, "Yes")
    assert session.result(ask)["response"] == "42"
    assert session.result(question)["answer"] == "Yes"
    assert not bobs_inbox(rig)
    assert not rig.person(questions.decisions)


def test_a_write_that_the_daemon_began_is_not_repeated_but_one_that_it_did_not_is(rig):
    card = rig.agent("alice")(cards.add, "Paint the shed")
    with socket.create_server(str(rig.home.mcp_socket), family=socket.AF_UNIX) as daemon:

        def die(after):
            with daemon.accept()[0] as relay, relay.makefile("rwb") as lines:
                assert all(lines.readline() for _ in range(3))
                relay.sendall(after)
                assert not after or lines.readline()

        session = Session(rig)
        die(b""), die(b"")
        note = session.start("note", id=card.id, text="First")
        die(b"")
        assert session.result(note)["note"] == "First"
        note = session.start("note", id=card.id, text="Second")
        die(b"writing\n")
        assert "may or may not have done that" in session.result(note)
    assert rig.show(card.id).note == "First"


@linux_only
def test_the_standby_is_replaced_if_it_dies_and_leaves_when_a_daemon_comes(rig):
    session = Session(rig)
    assert session.call("status")["you"] == "alice"
    subprocess.run(["kill", "-KILL", *map(str, session.children())], check=True)
    assert session.call("send", to="echo", body="Hi")["status"] == "pending"
    rig.serve()
    eventually(lambda: not session.children())
    assert session.call("wait", id="1")["response"] == "Hi"
    assert not session.children()


def test_a_daemon_with_no_socket_for_it_is_used_as_a_command_would(rig):
    rig.serve()
    rig.home.mcp_socket.unlink()  # as with an older release
    assert Session(rig).call("ask", to="echo", body="Hi")["response"] == "Hi"


@linux_only
@pytest.mark.parametrize("daemon", [True, False])
def test_cancelling_and_leaving_end_a_wait(rig, daemon):
    def waits():  # each listens on a socket of its own
        return Path("/proc/net/unix").read_text().count(f"{rig.home.sockets}/wake/answer")

    if daemon:
        rig.serve()
    session = Session(rig)
    session.answer(session.probe), session.answer(session.hello)
    before = waits()
    first, _ = (session.start("ask", to="bob", body=body) for body in ("One", "Two"))
    eventually(lambda: waits() == before + 2)
    session.say(method="notifications/cancelled", params={"requestId": first})
    eventually(lambda: waits() == before + 1)
    assert session.close() == ("", "")
    eventually(lambda: waits() == before)
    assert "Traceback" not in rig.log


@linux_only
def test_calls_past_the_daemons_limit_go_to_the_standby(rig):
    rig.serve(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)))
    session = Session(rig)
    asked = [session.start("ask", to="bob", body=str(number)) for number in range(8)]
    rig.until(lambda: len(bobs_inbox(rig)) == 8)
    assert session.children()
    for message in bobs_inbox(rig):
        rig.agent("bob")(messages.reply, message.id, message.body)
    assert [session.result(id)["response"] for id in asked] == [*"01234567"]


def test_bad_lines_are_refused_and_harm_nothing_else(rig):
    rig.serve()
    session = Session(rig)
    for line, code in ("{", -32700), ("[]", -32600), ('{"id": [], "method": "ping"}', -32600):
        print(line, file=session.process.stdin, flush=True)
        assert session.answer(None)["error"]["code"] == code
    session.say(id="x", method="tools/call", params=3)
    assert session.answer("x")["error"]["code"] == -32600
    assert "error" in session.answer(session.start("send", to="bob", body="\ud800"))
    odd = session.request("tools/call", name="status", _meta={"x-codex-turn-metadata": "text"})
    assert session.result(odd)["you"] == "alice"
    assert "Traceback" not in rig.log


def test_help_and_mistakes_are_still_explained(rig):
    assert "--patience" in rig.run("mcp", "--help").stdout
    assert "not a duration" in rig.run("mcp", "--patience=soon", status=2).stderr
    assert "not a name" in rig.run("mcp", "--bot", "a b", status=1).stderr
