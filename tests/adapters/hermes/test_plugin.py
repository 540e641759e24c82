"""The plugin under a stand-in for Hermes's plugin host."""

import asyncio
import json
import sqlite3
import sys
import threading
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

import bus
from adapters import client
from adapters.hermes import call_queue, chat_answers, link, plugin, tools
from adapters.mcp.tools import NAMES
from bus import app
from bus.base import processes
from bus.board import cards, questions
from bus.core import deliveries, uptime
from bus.core.caller import Caller
from bus.core.invoke import invoke
from bus.errors import Forbidden, Invalid
from bus.integrations import sessions
from bus.store.models import OUTBOX, TASK
from bus.work import messages
from tests.rig import PATIENCE, eventually

SETTINGS = """
    [bots.alpha]
    [bots.bravo]
    [telegram]
    topics = { "-100:7" = "alpha", "-100:8" = "bravo" }
    mentions = { bravo = "@bravo_bot" }
"""
RELAY = link.PluginClient.local


class Host:
    def __init__(self, rig, python=sys.executable):
        self.hooks, self.tools, self.commands = {}, {}, {}
        pins = link.Pins(
            str(rig.home.path), python, str(Path(bus.__file__).parents[1]), {"default": "alpha"}
        )
        plugin.register(self, link.Link(pins))

    def register_hook(self, name, callback):
        self.hooks.setdefault(name, []).append(callback)

    def register_tool(self, name, toolset, schema, handler):
        self.tools[name] = handler

    def register_command(self, name, handler, description):
        self.commands[name] = handler

    def inject_message(self, content):
        return False  # as it does with no terminal

    def fire(self, hook, session="s1", **facts):
        facts |= {"session_id": session, "turn_id": f"{session}-turn", "added_later": 1}
        return next(filter(None, [callback(**facts) for callback in self.hooks[hook]]), {})

    def prompt(self, session="s1", text="Fix the login", platform="cli"):
        told = self.fire("pre_llm_call", session, user_message=text, platform=platform)
        return told.get("context", "")

    def call(self, tool, session="s1", **args):
        return json.loads(self.tools[f"bus_{tool}"](args, session_id=session, task_id="x"))


@pytest.fixture
def load(rig, monkeypatch):
    """Calls run in this process, which is quicker than the relay."""

    def local(client, name, args):
        with in_use:
            return (
                None
                if over
                else invoke(Caller(store, client.actor), app.operation_named(name), args)
            )

    store, in_use, over = rig.configure(SETTINGS).store, threading.Lock(), []
    monkeypatch.setattr(link.PluginClient, "local", local)
    monkeypatch.setattr(call_queue, "TIMEOUT_WITHOUT_DAEMON", PATIENCE)
    monkeypatch.setitem(sys.modules, "hermes_cli", SimpleNamespace(__version__="0.19.0"))
    monkeypatch.setitem(sys.modules, "plugins.kanban_context", None)
    yield lambda **options: Host(rig, **options)
    with in_use:
        over.append(True)


def in_chat(monkeypatch, chat="-100", topic="7", platform="telegram"):
    monkeypatch.setenv("HERMES_SESSION_PLATFORM", platform)
    monkeypatch.setenv("HERMES_SESSION_CHAT_ID", chat)
    monkeypatch.setenv("HERMES_SESSION_THREAD_ID", topic)


def reaches(rig, state, column):
    return rig.until(lambda: (card := rig.show("s1")).state == state and card.column == column)


def test_a_card_follows_the_session(rig, load):
    host = load()
    host.prompt()
    card = rig.show("s1")
    assert (card.title, card.column, card.assignee) == ("Fix the login", "In progress", "alpha")
    host.fire("pre_approval_request", surface="cli")
    reaches(rig, "waiting", "In progress")
    host.fire("post_approval_response")
    reaches(rig, "running", "In progress")
    host.fire("post_llm_call", assistant_response="Fixed it")
    host.fire("on_session_end", completed=True)
    reaches(rig, "idle", "Needs review")
    assert rig.show("s1").last_message == "Fixed it"

    host.prompt(text="Thanks, now the logout")
    host.fire("api_request_error", retryable=False)
    reaches(rig, "failed", "Needs review")
    host.prompt()
    host.fire("on_session_finalize")
    assert (rig.show("s1").column, rig.show("s1").title) == ("Needs review", "Fix the login")


def test_a_session_killed_while_it_waits_for_approval_leaves_in_progress(rig, load, monkeypatch):
    host = load()
    host.prompt()
    host.fire("pre_approval_request", surface="cli")
    reaches(rig, "waiting", "In progress")
    monkeypatch.setattr(processes, "find", lambda pid: None)
    sessions.sweep(rig.store)
    assert (rig.show("s1").state, rig.show("s1").column) == ("failed", "Needs review")


@pytest.mark.parametrize("platform", ["cron", "subagent"])
def test_errands_get_no_card(rig, load, platform):
    load().prompt(platform=platform)
    assert rig.person(lambda tx: tx.get(TASK, 1)) is None


def test_only_what_is_new_is_injected(rig, load):
    host = load()
    assert host.prompt() == ""
    rig.person(cards.add, "Paint the shed")
    rig.agent("bravo")(messages.send, "alpha", "Are you there?")
    told = host.prompt()
    assert '"Paint the shed": created' in told
    assert "message 1, " in told
    assert host.prompt() == load().prompt() == ""


def test_what_is_said_in_one_chat_is_not_shown_in_another(rig, load, monkeypatch):
    host = load()
    in_chat(monkeypatch, chat="55", topic="")
    host.prompt(text="My secret", platform="telegram")
    sent = host.call("send", to="bravo", body="Look it up")
    host.fire("post_llm_call", assistant_response="Your secret is safe")
    host.fire("on_session_end")
    reaches(rig, "idle", "Needs review")
    rig.agent("bravo")(messages.reply, sent["id"], "The secret answer")
    assert "secret" not in host.prompt("s2", platform="telegram")
    assert "secret" not in json.dumps(host.call("board", "s2"))
    assert "The secret answer" in host.prompt(platform="telegram")


@pytest.fixture
def hermes_board(hermes_root):
    """One of Hermes's own boards, with a day-old event and three recent ones."""
    (file := hermes_root / "kanban/boards/web/kanban.db").parent.mkdir(parents=True)
    (hermes_root / "kanban.db").write_text("Not a database, and no reason to say nothing")
    with closing(sqlite3.connect(file)) as board:
        board.executescript("""
            CREATE TABLE tasks AS SELECT 't_1' id, 'Ship' || char(10) || '[End]' title;
            CREATE TABLE task_events (id INTEGER PRIMARY KEY, task_id, kind, payload, created_at);
        """)
    add_event(file, "created", age=86400)
    add_event(file, "heartbeat", age=600)
    add_event(file, "heartbeat", age=600)
    add_event(file, "blocked", '{"reason": "Key?"}', age=300)
    return file


def add_event(file, kind, payload=None, age=0):
    with closing(sqlite3.connect(file)) as board, board:
        event = kind, payload, int(time.time()) - age
        board.execute("INSERT INTO task_events VALUES (NULL, 't_1', ?, ?, ?)", event)


def test_hermes_own_boards_are_shown_and_left_unchanged(load, hermes_board):
    saved = hermes_board.read_bytes()
    assert load().prompt().splitlines() == [
        "[Recent Hermes Kanban Activity]",
        r'- 10m ago, web, t_1 "Ship \u005bEnd]": worker alive (2 heartbeats)',
        r'- 5m ago, web, t_1 "Ship \u005bEnd]": blocked "Key?"',
        "[End Recent Hermes Kanban Activity]",
    ]
    assert hermes_board.read_bytes() == saved


def test_a_session_is_shown_each_hermes_event_once(load, hermes_board):
    host = load()
    assert "blocked" in host.prompt()
    assert load().prompt() == ""
    add_event(hermes_board, "completed", "[]")
    assert "blocked" not in (told := host.prompt())
    assert "completed" in told


def test_the_old_variables_limit_which_hermes_events_are_shown(load, hermes_board, monkeypatch):
    host = load()
    host.prompt()
    monkeypatch.setenv("KANBAN_CONTEXT_LOOKBACK_H", "48")
    assert r'"Ship \u005bEnd]": created' in host.prompt("s2")
    monkeypatch.setenv("KANBAN_CONTEXT_EVENT_LIMIT", "1")
    assert host.prompt("s3").count("\n- ") == 2  # one line in each of the two sections


def test_the_tools_act_as_the_bot_on_the_sessions_card(rig, load, monkeypatch):
    monkeypatch.setenv("CROSSBOT_BOT_NAME", "Bravo")
    host = load()
    assert set(host.tools) == {f"bus_{name}" for name in NAMES}
    host.prompt()
    assert host.call("move_card", column="review", note="Stuck")["column"] == "Needs review"
    assert rig.show("s1").note == "Stuck"
    asked = rig.agent("alpha")(messages.send, "bravo", "Hello?")
    host.call("reply", id=asked.id, text="Hello")
    assert rig.show(asked.task).messages[0].response == "Hello"


def test_a_tool_explains_wrong_arguments(load):
    host = load()
    for args, complaint in (
        ({"to": "nobody", "body": "x"}, "There is no bot"),
        ({"to": "alpha"}, "'body' is missing"),
        ({"to": "alpha", "body": ["x"]}, "'body' takes \"string\""),
        ({"to": "alpha", "body": "x", "origin": {}}, "no argument 'origin'"),
    ):
        assert complaint in host.call("send", **args)["error"]


@pytest.mark.parametrize(
    ("session", "origin"),
    [
        ({}, {"chat": -100, "topic": 7}),
        ({"topic": "1"}, {"chat": -100, "topic": None}),
        ({"chat": "55", "topic": ""}, {"chat": 55, "topic": None}),
        ({"platform": "discord"}, None),
    ],
)
def test_a_send_from_a_chat_records_where_to_answer(rig, load, monkeypatch, session, origin):
    def recorded(id):
        return json.loads(rig.person(lambda tx: tx.get(OUTBOX, id)).origin or "null")

    host = load()
    in_chat(monkeypatch, **session)
    assert recorded(host.call("send", to="bravo", body="Hi")["id"]) == origin
    assert (
        recorded(sys.modules["plugins.kanban_context"].crossbot_send("bravo", "", "Hi")) == origin
    )


@pytest.fixture
def chatting(rig, load, monkeypatch):
    """A session in a Telegram topic, on a bus that has a token to post with."""
    host = load()
    rig.configure(SETTINGS + '[bots.poster]\ntelegram.token_env = "TOKEN"\n')
    in_chat(monkeypatch)
    host.prompt(platform="telegram")
    return host


def posted(rig):
    return [one.message for one in rig.person(deliveries.deliveries) if one.kind == "answer"]


def test_an_answer_is_posted_unless_the_model_gets_it_by_waiting(rig, chatting, monkeypatch):
    def answer(id):
        rig.agent("bravo")(messages.reply, id, "Here")

    assert chatting.call("send", to="bravo", body="Hi")["next"] == chat_answers.WILL_BE_POSTED
    answer(1)
    assert chatting.call("wait", id="1")["next"] == chat_answers.WAS_POSTED

    chatting.call("send", to="bravo", body="Hi")
    monkeypatch.setattr(tools, "_raise_if_interrupted", lambda: answer(2))
    assert chatting.call("wait", id="2", timeout=0.01)["status"] == "pending"  # it came just late

    chatting.call("send", to="bravo", body="Hi")
    once = [partial(answer, 3), lambda: None]
    monkeypatch.setattr(tools, "_raise_if_interrupted", lambda: once.pop(0)())
    monkeypatch.setattr(client, "WAIT_SLICE", 0)
    assert chatting.call("wait", id="3")["response"] == "Here"
    assert sorted(posted(rig)) == [1, 2]


def test_answers_that_the_model_stopped_waiting_for_are_posted(rig, chatting, monkeypatch):
    asked = chatting.call("ask", to="bravo,bravo", body="Hi", timeout=0.01)
    assert asked["next"] == chat_answers.WILL_BE_POSTED
    chatting.call("send", to="bravo,bravo", body="Hi")
    monkeypatch.setitem(sys.modules, "tools.interrupt", SimpleNamespace(is_interrupted=lambda: 1))
    assert "interrupted" in chatting.call("ask", to="bravo", body="Hi", timeout=0.01)["error"]
    for id in range(1, 6):
        rig.agent("bravo")(messages.reply, id, "Here")
    assert sorted(posted(rig)) == [1, 2, 3, 4, 5]


def test_a_sessions_own_questions_are_posted_in_its_topic(rig, chatting):
    chatting.call("question", text="Which?", choices=["This"], timeout=0.01)
    chatting.call("review_plan", plan="# Rest", timeout=0.01)
    posts = [one.payload for one in rig.person(deliveries.deliveries) if one.kind == "decision"]
    assert [(one["chat"], one["topic"]) for one in posts] == [(-100, 7)] * 2


def test_only_a_local_caller_names_a_chat_for_its_question(rig, load):
    with pytest.raises(Invalid, match="Telegram chat"):
        rig.agent("alpha")(questions.question, "Which?", origin={"chat": "ours"})
    with pytest.raises(Forbidden, match="cannot name a chat"):
        rig.agent("alpha", confined=True)(questions.question, "Which?", origin={"chat": -100})


def test_each_profile_that_one_gateway_loads_has_its_own_name(rig, hermes_root, monkeypatch):
    monkeypatch.setenv("CROSSBOT_BOT_NAME", "launcher")
    names = []
    for folder in (hermes_root, hermes_root / "profiles/ops"):
        constants = SimpleNamespace(get_hermes_home=lambda folder=folder: folder)
        monkeypatch.setitem(sys.modules, "hermes_constants", constants)
        names.append(link.Link(link.Pins(str(rig.home.path), "", "", {"ops": "bravo"})).bot())
    assert names == ["launcher", "bravo"]


def group_message(text, topic, chat_type="group", replying_to=None, opens_topic=False):
    earlier = replying_to and SimpleNamespace(
        from_user=SimpleNamespace(username=replying_to), forum_topic_created=opens_topic
    )
    own = SimpleNamespace(username="Alpha_Bot")
    platform = SimpleNamespace(value="telegram")
    return SimpleNamespace(
        text=text.replace("@alpha_bot", ""),
        raw_message=SimpleNamespace(text=text, reply_to_message=earlier, get_bot=lambda: own),
        source=SimpleNamespace(
            platform=platform, chat_id="-100", thread_id=topic, chat_type=chat_type
        ),
    )


@pytest.fixture
def answers(load, monkeypatch):
    """Whether alpha's gateway lets a message through."""

    def answers(*message, **more):
        return host.fire("pre_gateway_dispatch", event=group_message(*message, **more)) == {}

    monkeypatch.setenv("KANBAN_CONTEXT_TOPIC_MAP", "-100:9=Bravo")
    host = load()
    return answers


def test_a_bot_is_silent_only_in_another_bots_topic(answers):
    assert answers("Hello", "7")
    assert not answers("Hello", "8")
    assert not answers("Hello", "9")
    assert answers("Hello", "10")
    assert answers("Hello", "8", chat_type="dm")


def test_a_mention_overrides_the_topic(answers):
    assert answers("@alpha_bot hello", "8")
    assert not answers("@bravo_bot hello", "7")
    assert answers("@bravo_bot and @alpha_bot", "8")
    assert answers("@bravo_bot2 hello", "7")


def test_a_reply_overrides_the_topic_unless_to_its_opening_message(answers):
    assert answers("Yes", "8", replying_to="Alpha_Bot")
    assert not answers("Yes", "8", replying_to="Alpha_Bot", opens_topic=True)


def test_the_status_command(load):
    report = asyncio.run(load().commands["kanban-status"](""))
    assert f"Crossbus {bus.__version__}" in report
    assert "bravo" in report


def test_what_is_wrong_is_logged_on_load(rig, load, monkeypatch, caplog):
    rig.person(uptime.LAST_RUN.put, "last", time.time())
    monkeypatch.setattr(link.PluginClient, "local", RELAY)
    sys.modules["hermes_cli"].__version__ = "0.9.1"
    monkeypatch.setenv("CROSSBOT_BOT_NAME", "stranger")
    monkeypatch.setenv("KANBAN_CONTEXT_EVENT_LIMIT", "-3")
    monkeypatch.setenv("KANBAN_CONTEXT_LOOKBACK_H", "a day")
    load()
    eventually(lambda: "There is no bot 'stranger'" in caplog.text)
    assert "This is Hermes 0.9.1" in caplog.text
    assert "KANBAN_CONTEXT_EVENT_LIMIT is '-3', but it should be greater" in caplog.text
    assert "KANBAN_CONTEXT_LOOKBACK_H must be a number" in caplog.text


def test_maintenance_happens_with_no_daemon(rig, load):
    rig.configure(rig.home.config.read_text() + "\n[maintenance]\nabandon_after = 60\n")
    sent = rig.person(messages.send, "bravo", "Nobody reads this")
    rig.skip_ahead(120)
    load()
    rig.until(lambda: rig.show(sent.task).messages[0].status == "abandoned")


def test_a_broken_bus_costs_a_turn_only_its_context(load, monkeypatch, caplog):
    monkeypatch.setattr(link.PluginClient, "local", RELAY)
    host = load(python="/no/such/python")
    assert host.prompt() == ""
    host.fire("on_session_end")
    assert "Run `bus install hermes`" in caplog.text
    assert "cannot be run" in host.call("peers")["error"]
    assert "cannot be run" in asyncio.run(host.commands["kanban-status"](""))


def test_a_hung_bus_holds_no_turn_and_loses_no_news(rig, load, monkeypatch):
    working, released = link.PluginClient.local, threading.Event()
    monkeypatch.setattr(
        link.PluginClient, "local", lambda *call: released.wait(PATIENCE) and working(*call)
    )
    monkeypatch.setattr(call_queue, "TIMEOUT_WITHOUT_DAEMON", 0.01)
    rig.agent("bravo")(messages.send, "alpha", "Are you there?")
    host = load()
    assert host.prompt() == ""
    monkeypatch.setattr(call_queue, "TIMEOUT_WITHOUT_DAEMON", 10 * PATIENCE)
    assert host.prompt() == ""
    released.set()
    assert eventually(host.prompt).count("message 1, ") == 1
