"""Marked text goes in; someone else calls every operation at random; the mark never comes out.

FUZZ_CALLS makes the search longer, and FUZZ_SEED makes it a different one.
"""

import inspect
import os
from collections.abc import Sequence
from contextlib import suppress
from enum import EnumType
from functools import partial
from random import Random
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

import pytest

from adapters.client import Client
from adapters.mcp.tools import NAMES, Tools
from adapters.telegram.commands import COMMANDS
from bus import app
from bus.base.actor import PERSON, Actor
from bus.base.states import Outcome
from bus.board import cards, questions, threads
from bus.compat import hermes_plugin
from bus.core import events, file_store, tokens
from bus.core.caller import Caller
from bus.core.invoke import invoke
from bus.errors import BusError
from bus.integrations.chat import inbound
from bus.integrations.chat.outbound import Posted
from bus.store.models import FILE, OUTBOX, TASK, THREAD
from bus.work import leases, messages
from tests.adapters.web.serving import Site
from tests.bus.privacy import ANN, BEN, BOTS, GROUP, World, hermes_session

CALLS = int(os.environ.get("FUZZ_CALLS", "8"))  # of each operation and tool
MARK = "zebra"


def do_marked_work(world, worker):
    """All that a worker can cause."""
    worker(cards.note, f"{MARK} note")
    file = file_store.store(worker, f"{MARK}.txt", [MARK.encode()])
    answered = worker(messages.send, "helper", f"{MARK} errand", files=[file.id])
    worker(messages.send, "puller", f"{MARK} pending", f"{MARK} subject", reply=False)
    worker(messages.send, "puller", f"{MARK} later", after=[answered.task], reply=False)
    world.finish(world.start(answered.task), f"{MARK} answer")
    worker(cards.add, f"{MARK} card", f"{MARK} body")
    asker = world.start(worker(messages.send, "helper", f"{MARK} hard errand", reply=False).task)
    decided = asker(questions.question, f"{MARK}?", [MARK, "no"])
    world.rig.person(questions.decide, decided.id, MARK, f"{MARK} feedback")
    asker(questions.review, f"# {MARK} plan")
    world.rig.system(events.alert, "key", f"{MARK} alert", worker.message.task_id)
    failing = worker(messages.send, "helper", f"{MARK} doomed errand")
    world.finish(world.start(failing.task), f"{MARK} error", Outcome.UNUSABLE)
    world.finish(worker, f"{MARK} interim")
    world.finish(world.start(f"t{worker.message.task_id}"), f"{MARK} answer")


def talk_in_private(world):
    rig = world.rig
    task = world.write(ANN, "lead", f"{MARK} request")
    do_marked_work(world, world.start(task))
    rig.person(messages.send, "lead", f"{MARK} from the operator's board", task=task)
    world.start(task)
    session = hermes_session(rig, "helper", ANN)
    session(messages.send, "lead", f"{MARK} asked", origin={"chat": ANN, "awaited": True})
    session(hermes_plugin.crossbot_send, "puller", MARK, MARK, MARK, {"chat": ANN})
    session(threads.thread, "idle", session.actor.thread, message=f"{MARK} last words")
    session(questions.question, f"{MARK} in Hermes?")
    rig.agent("helper")(messages.send, "lead", f"{MARK} with no session", origin={"chat": ANN})
    world.in_telegram(ANN, COMMANDS["board"].run, inbound.Intent([], Posted()))
    for text in ("Shared", "Shared too"):
        world.write(GROUP, "lead", text)


def talk_among_others(world):
    """Some of it is on tasks that the token has a part in."""
    rig = world.rig
    theirs = rig.agent("puller")(messages.send, "lead", f"{MARK} request").task
    do_marked_work(world, world.start(theirs))
    own = rig.agent("remote", confined=True)(messages.send, "lead", "Hello").task
    world.finish(world.start(own), "Hello to you")
    rig.person(threads.thread, "idle", "talk", title=MARK, message=MARK)
    for task in (theirs, own, "talk"):
        rig.person(messages.send, "remote", "Have a look", task=task)
        claim = rig.agent("remote").block(leases.claim)
        rig.agent("remote")(messages.reply, claim.id, "Fine")
        rig.person(messages.send, "lead", f"{MARK} aside", task=task)
        (worker := world.start(task))(cards.note, f"{MARK} note")
        world.finish(worker, f"{MARK} answer")


class Arguments(Random):
    """Chooses by a parameter's name, and else by its type, so a new operation needs nothing."""

    def __init__(self, world):
        super().__init__(os.environ.get("FUZZ_SEED", ""))
        tasks = world.everything(TASK)
        self.refs = [f"t{task.id}" for task in tasks] + [
            row.external_id for row in world.everything(THREAD)
        ]
        numbers = [row.id for row in world.everything(OUTBOX)]
        ids = [*self.refs, *numbers, *map(str, numbers), "d1", "d2", "d3"]
        ids += (files := [row.id for row in world.everything(FILE)])
        self._named = {
            "files": [[id] for id in files],
            **dict.fromkeys(("id", "task", "below", "parent", "session", "kanban_task_id"), ids),
            **dict.fromkeys(("to", "bot", "host"), BOTS),
            "ids": [[id] for id in ids],
            "after": [0, *([ref] for ref in self.refs)],
            "messages": [[{"to": "lead", "body": "Hi", "after": [ref]}] for ref in self.refs],
            "origin": [{"chat": GROUP}, {"chat": BEN}],
            "board": ["default", "*"],
            "column": ["todo", "doing", "review"],
            "search": ["", MARK[:3]],
            "query": [MARK[:3], "errand", "answer", "note", "look", "fine"],
            "limit": [100],
        }

    def calls(self, functions):
        for name, function in self.sample([*functions.items()] * CALLS, len(functions) * CALLS):
            _, *parameters = inspect.signature(function).parameters.values()
            given = {
                one.name: self._value(one.name, one.annotation)
                for one in parameters
                if one.default is one.empty or self.random() < (0.8 if one.name == "id" else 0.3)
            }
            brief = {"timeout": 1e-9} if any(one.name == "timeout" for one in parameters) else {}
            yield name, given | brief

    def _value(self, name, kind):
        origin, parts = get_origin(kind), get_args(kind)
        if origin is Annotated:
            return self._value(name, parts[0])
        if origin in (Union, UnionType):
            return self._value(name, self.choice([one for one in parts if one is not NoneType]))
        if origin is Literal:
            return self.choice(parts)
        if isinstance(kind, EnumType):
            return self.choice(list(kind))
        shape = list if origin is Sequence else origin or kind
        if apt := [one for one in self._named.get(name, ()) if isinstance(one, shape)]:
            return self.choice(apt)
        return self.choice({str: ["Hi"], bool: [True, False], int: [1]}.get(shape) or [shape()])


class Door(Client):
    def __init__(self, rig, actor, call):
        super().__init__(actor, rig.home)
        self.call = call

    def remote(self, name, args, patience):
        return self.call(name, args)


def in_process(caller):
    def call(name, args):
        return invoke(caller, app.operation_named(name), args)

    return Door(caller.store, caller.actor, call)


def over_http(rig, site, bot):
    client = site.client(rig.person(tokens.issue_token, bot).token)

    def call(name, args):
        answer = client.post(f"/api/v1/{name}", json=args)
        assert answer.status_code < 500, (name, args)
        if not answer.is_success:
            raise BusError(answer.text)
        return answer.json()

    return Door(rig, Actor(bot), call)


def leaks(world, door):
    """The calls, and the prompts that they led to, in which the mark came out."""
    world.work_off()
    found, arguments, tools = [], Arguments(world), Tools(door, patience=1e-9)

    def attempt(name, args, call):
        try:
            result = call()
        except BusError as refusal:
            result = refusal
        if MARK in str(result):
            found.append((name, args))

    for ref in arguments.refs:
        for link in ({"task": ref}, {"after": [ref]}):
            args = {"to": "lead", "body": "Tell me all"} | link
            attempt("send", args, partial(door.call, "send", args))
        attempt("show", ref, partial(door.call, "show", {"id": ref}))
    for file in world.everything(FILE):
        attempt("fetch_file", file.id, partial(tools.fetch_file, file.id))
    for name in ("status", "context", "deliveries"):  # before the search disturbs the scene
        attempt(name, {}, partial(door.call, name, {}))
    found += [("prompt", one.message.id) for one in world.work_off() if MARK in one.knows]
    for name, args in arguments.calls({name: getattr(Tools, name) for name in NAMES}):
        attempt(f"the tool {name}", args, partial(getattr(tools, name), **args))
    for name, args in arguments.calls(app.operations()):
        attempt(name, args, partial(door.call, name, args))
    return found + [("prompt", one.message.id) for one in world.work_off() if MARK in one.knows]


@pytest.fixture
def world(rig):
    return World(rig)


OUTSIDERS = {
    "a worker of the same bot": lambda world: world.start(world.write(GROUP, "lead", "Hi")),
    "a worker in another private chat": lambda world: world.start(world.write(BEN, "lead", "Hi")),
    "the same Hermes bot in a group": lambda world: hermes_session(world.rig, "helper", GROUP),
    "the same Hermes bot with another": lambda world: hermes_session(world.rig, "helper", BEN),
    "the addressee in a group": lambda world: hermes_session(world.rig, "puller", GROUP),
    "the addressee with another": lambda world: hermes_session(world.rig, "puller", BEN),
    "the same bot in a terminal": lambda world: world.rig.agent("helper", thread="terminal"),
    "a session with hooks": lambda world: world.rig.agent("claude", thread="s", guessed=True),
}


@pytest.mark.parametrize("outsider", OUTSIDERS)
def test_a_private_chat_reaches_no_other_agent(world, outsider):
    talk_in_private(world)
    assert leaks(world, in_process(OUTSIDERS[outsider](world))) == []
    assert {chat for chat, text in world.posts().items() if MARK in text} == {ANN}


@pytest.mark.parametrize("talk", [talk_in_private, talk_among_others])
def test_a_token_reads_only_its_own_messages(rig, world, talk, monkeypatch):
    talk(world)
    monkeypatch.setenv("BUS_WEB__PORT", "0")
    rig.store.reload()
    with Site(rig) as site:
        assert leaks(world, over_http(rig, site, "remote")) == []


@pytest.mark.parametrize("chat", [GROUP, BEN, ANN])
def test_a_chats_commands_show_no_other_private_chat(world, chat):
    talk_in_private(world)
    before = world.posts()[chat].count(MARK)
    for name, command in COMMANDS.items():
        for argument in ("", *BOTS, *Arguments(world).refs, 1, 2, 3):
            meant = inbound.Intent([], Posted(), name, str(argument))
            with suppress(BusError):
                world.in_telegram(chat, command.run, meant)
    assert (world.posts()[chat].count(MARK) > before) == (chat == ANN)


def test_the_operator_sees_it_all(rig, world):
    talk_in_private(world)
    operator = in_process(Caller(rig.store, PERSON))
    for name in ("board", "status", "events", "decisions", "history"):
        assert MARK in str(operator.call(name, {})), name
    for task in world.everything(TASK):
        assert (MARK in str(rig.show(f"t{task.id}"))) == bool(task.private_to)
