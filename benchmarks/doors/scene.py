"""A filled bus with its daemon, and a way in through each interface."""

import json
import logging
import subprocess
import sys
from contextlib import ExitStack, chdir, contextmanager
from functools import cached_property
from http.client import HTTPConnection
from types import SimpleNamespace
from typing import NamedTuple
from urllib.parse import urlsplit

from adapters.hermes import link, plugin
from adapters.web.token import operator_token
from benchmarks import on_crossbus, project
from benchmarks.harness import ROOT, background, bodies, check, scratch, wait_until
from benchmarks.rows import scale
from bus.admin import status
from bus.app import open_store
from bus.base.actor import PERSON, Actor
from bus.base.home import Home
from bus.board import cards, questions, threads
from bus.core import tokens
from bus.core.caller import Caller
from bus.integrations import a2a
from bus.queue.outbox import Draft
from bus.search import index
from bus.work import messages
from tests.fakes import scripted_claude
from tests.fakes.telegram import ANN, Telegram

SETTINGS = """
[a2a]
enabled = true
[telegram]
api_url = "{telegram}"
allowed_users = [{user}]
[boards.app]
path = "../app"
workflow = "staged"

[bots.alice]
[bots.bob]
[bots.echo]
command = ["cat"]
[bots.mirror]
command = ["sh", "-c", 'mv "$BUS_FILES"/* "$BUS_OUT"']
[bots.chatty]
command = ["wc", "-c"]
telegram.token_env = "CHATTY_TOKEN"
[bots.coder]
agent = "claude"
allowed_tools = ["Bash(pytest *)"]
[bots.editor]
command = ["sh"]
cwd = "../project"
worktree = true
"""
HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "benchmark", "version": "1"},
}


class Size(NamedTuple):
    bytes: int
    cards: int
    bots: int
    follow_ups: int
    children: int
    files: int
    waiters: int
    deliveries: int
    asked: int
    calls: int
    runs: int


SMALL = Size(20, 10, 8, 2, 2, 10, 2, 10, 2, 2, 100)
LARGE = Size(5_000_000, 5000, 50, 500, 2000, 2000, 200, 10_000, 50, 2000, 100_000)


@contextmanager
def serving(size):
    with ExitStack() as stack:
        yield Scene(size, stack)


class Scene:
    def __init__(self, size, stack):
        self.size, self.stack = size, stack
        self.folder = stack.enter_context(scratch())
        self.text = ('Say "héllo" to them.\n' * size.bytes).encode()[: size.bytes].decode()
        self.home = Home(self.folder / "bus")
        self.home.make()
        self.tasks = self.folder / "app/.kanban-pilot/tasks"
        self.tasks.mkdir(parents=True)
        self.telegram = Telegram()
        stack.callback(self.telegram.close)
        self.bots = [f"bot{number}" for number in range(size.bots - SETTINGS.count("[bots."))]
        settings = SETTINGS.format(telegram=self.telegram.url, user=ANN)
        self.home.config.write_text(settings + "".join(f"[bots.{bot}]\n" for bot in self.bots))
        self.store = open_store(self.home)
        stack.callback(self.store.close)
        self.person = Caller(self.store, PERSON)
        self.person(self._fill)
        self.person(scale.meter, size.runs)
        project.make(self.folder / "project", size.files)
        list(index.catch_up(self.store))
        token = self.telegram.account("chatty").token
        env = on_crossbus.environment(self.home.path, CHATTY_TOKEN=token)
        env["PATH"] = scripted_claude.install(self.folder, ROOT / "benchmarks/doors/agent.py")
        self.daemon = stack.enter_context(
            background([on_crossbus.BUS, "serve"], ready="ready", cwd=self.folder, env=env)
        )
        self.python = stack.enter_context(on_crossbus.connect(self.home.path, "alice"))
        self.token = operator_token(self.home)

    def _fill(self, tx):
        for number, text in enumerate(bodies(self.size.cards)):
            cards.add(tx, text, bot=self.bots[number % len(self.bots)])
        self.talk = cards.add(tx, "A long talk").id
        for number in range(self.size.follow_ups):
            text = f"## Round {number}\n\n" + "- Look at **this** and `that`, please.\n" * 10
            sent = messages.send(tx, "bob", text, task=self.talk)
            messages.reply(tx, sent.id, text.upper())
        self.family = threads.thread(tx, "started", "parent").id
        for number in range(self.size.children):
            threads.thread(tx, "idle", f"child-{number}", parent="parent")

    @cached_property
    def long_turn(self):
        """Have the agent make its tool calls, and return the task."""
        return self.python.wait(self.python.send("coder", f"calls {self.size.calls} end")).task

    @cached_property
    def needs_page(self):
        """Ask a person some questions, and return the path of the page that lists them."""
        for number in range(self.size.asked):
            self.person(questions.question, f"Ship part {number}?")
        return "needs"

    def command(self, *words, stdin="", **variables):
        return on_crossbus.command(self.home.path, *words, stdin=stdin, **variables)[1]

    @cached_property
    def address(self):
        def web():
            checks = self.person(status.status).checks
            return next((one.detail for one in checks if one.name == "web"), None)

        return urlsplit(wait_until(web, every=0.1)).netloc

    def request(self, path, body=None, token=None):
        """Start a request on the daemon's port. What it returns gives the answer's text."""
        connection = HTTPConnection(self.address)
        headers = {
            "Authorization": f"Bearer {token or self.token}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream, text/html",
            "A2A-Version": "1.0",
            "Mcp-Protocol-Version": HELLO["protocolVersion"],
        }
        content = None if body is None else json.dumps(body).encode()
        connection.request("POST" if content else "GET", path, content, headers)

        def answer():
            response = connection.getresponse()
            text = response.read().decode()
            connection.close()
            check(response.status == 200, f"{path} answered {response.status}: {text[:300]}")
            return text

        return answer

    def http(self, operation, **arguments):
        return json.loads(self.request(f"/api/v1/{operation}", arguments)())

    @cached_property
    def bot_token(self):
        return self.person(tokens.issue_token, self.bots[0]).token

    def a2a(self, bot, method, **params):
        call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return json.loads(self.request(f"/a2a/{bot}", call, self.bot_token)())["result"]

    @cached_property
    def a2a_tasks(self):
        """Give a bot as many tasks over A2A as the board has cards, and return its name."""
        caller = Caller(self.store, Actor(self.bots[0], confined=True), admitted=True)
        texts = enumerate(bodies(self.size.cards))
        sent = caller(lambda tx: [a2a.send(tx, Draft("alice", text), f"m{n}") for n, text in texts])
        self.person(lambda tx: [messages.reply(tx, one.message.id, "Done") for one in sent])
        return "alice"

    def mcp_http(self, tool, **arguments):
        said = self.request("/mcp", _tool_call(tool, arguments), self.bot_token)()
        return _tool_result(said[said.index("{") :])

    @cached_property
    def mcp_server(self):
        server = self.stack.enter_context(
            subprocess.Popen(
                [on_crossbus.BUS, "mcp", "--bot", "alice"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                cwd=self.folder,
                env=on_crossbus.environment(self.home.path),
            )
        )
        _tell(server, {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": HELLO})
        server.stdout.readline()
        _tell(server, {"jsonrpc": "2.0", "method": "notifications/initialized"})
        return server

    def mcp_stdio(self, tool, **arguments):
        _tell(self.mcp_server, _tool_call(tool, arguments))
        return _tool_result(self.mcp_server.stdout.readline())

    @cached_property
    def hermes(self):
        sys.modules.setdefault("hermes_cli", SimpleNamespace(__version__="0.19.0"))
        logging.getLogger("crossbus").setLevel(logging.ERROR)  # the stand-in has no terminal
        pins = link.Pins(str(self.home.path), sys.executable, str(ROOT), {"default": "bob"})
        plugin.register(host := Hermes(), link.Link(pins))
        return host

    def hermes_tool(self, tool, **arguments):
        with chdir(self.folder):  # which decides the board
            return json.loads(self.hermes.tools[f"bus_{tool}"](arguments))


class Hermes:
    """As much of Hermes as its plugin needs."""

    def __init__(self):
        self.hooks, self.tools = {}, {}

    def register_hook(self, name, callback):
        self.hooks.setdefault(name, callback)

    def register_tool(self, name, toolset, schema, handler):
        self.tools[name] = handler

    def inject_message(self, *args, **options):
        return False

    def register_command(self, name, handler, description):
        pass


def _tell(server, message):
    server.stdin.write(json.dumps(message).encode() + b"\n")
    server.stdin.flush()


def _tool_call(tool, arguments):
    params = {"name": tool, "arguments": arguments}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


def _tool_result(line):
    result = json.loads(line)["result"]
    text = result["content"][0]["text"]
    check(not result.get("isError"), text)
    return json.loads(text)
