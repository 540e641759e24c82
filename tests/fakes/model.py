"""A local stand-in for the model behind every agent program.

A script maps each request to a reply, so one server can play several agents:

    model.script = "Hello"
    model.script = calls("send", {"to": "echo", "body": "hi"}, then=lambda result: f"Sent {result}")
    model.script = lambda request: RATE_LIMIT if request.api == "gemini" else "Fine"
"""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.fakes.model_apis import Call, Refusal, api_at

RATE_LIMIT = Refusal(429, "rate_limit_error", "Rate limit exceeded")
LOGGED_OUT = Refusal(401, "authentication_error", "Invalid API key")
BAD_REQUEST = Refusal(400, "invalid_request_error", "The stand-in refuses this request")
HANG = object()  # no reply until the server closes


def calls(tool, arguments=None, then=lambda result: result):
    """A script that calls a tool, then replies with what `then` makes of the tool's result."""
    return lambda request: (
        then(request.results[-1]) if request.results else Call(tool, arguments or {})
    )


def in_turn(*replies):
    """A script that makes each `Call` once the one before it has returned, and ends with a text."""
    return lambda request: replies[len(request.results)]


@dataclass
class Request:
    api: str  # anthropic (Claude), responses (Codex), chat (Copilot, Hermes) or gemini
    model: str
    tools: list[str]
    messages: list[tuple[str, str]]  # role (system, user, assistant, call or tool) and text
    body: dict = field(repr=False)

    @property
    def text(self):
        """All that the model was told, earlier turns included."""
        return "\n".join(text for _, text in self.messages)

    @property
    def prompt(self):
        """What was said to the model in this turn, with whatever hooks added."""
        return "\n".join(text for role, text in self._turn() if role in ("user", "system"))

    @property
    def results(self):
        """What tools have returned in this turn."""
        return [text for role, text in self._turn() if role == "tool"]

    def _turn(self):
        answers = [n for n, (role, _) in enumerate(self.messages) if role == "assistant"]
        return self.messages[answers[-1] + 1 :] if answers else self.messages


class Model(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = "Hello from the model"
        self.requests = []
        self.closing = threading.Event()
        self._arrival = threading.Condition()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def wait_for(self, wanted=lambda request: True, timeout=120):
        """The first request that is wanted, once it has arrived."""
        with self._arrival:
            found = self._arrival.wait_for(
                lambda: next(filter(wanted, self.requests), None), timeout
            )
        assert found, f"No such request came, among {len(self.requests)}"
        return found

    def reply_to(self, request):
        if not request.tools:  # the program's own errand, such as a title for the session
            return "Untitled"
        reply = self.script
        with self._arrival:
            self.requests.append(request)
            self._arrival.notify_all()
        while callable(reply):  # so a script can hand over to another
            reply = reply(request)
        return reply.among(request.tools) if isinstance(reply, Call) else reply


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not (api := api_at(self.path)):
            self.send_error(404)
            return
        model = body.get("model") or self.path.split("/")[-1].split(":")[0]
        request = Request(api.name, model, api.tools(body), list(api.messages(body)), body)
        reply = self.server.reply_to(request)
        if reply is HANG:
            self.server.closing.wait()
        elif isinstance(reply, Refusal):
            self.respond(reply.status, "application/json", json.dumps(reply.body()))
        else:
            self.respond(200, "text/event-stream", "".join(map(sse, api.events(reply, model))))

    def do_GET(self):
        self.send_error(404)

    def respond(self, status, kind, text):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.send_header("Retry-After", "1")  # keeps the programs' own retries short
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def sse(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


@pytest.fixture
def model():
    with Model() as server:
        yield server
