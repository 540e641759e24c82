"""The tools, driven by the SDK's own client: in this process, over stdio and over HTTP."""

import re
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from functools import partial

import anyio
import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from adapters.api import server
from adapters.client import Client as BusClient
from adapters.mcp import http
from adapters.mcp.relay import identify_agent
from adapters.mcp.server import build
from adapters.mcp.tools import EXCERPT, NAMES
from bus.base.actor import Actor
from bus.base.home import bus_command
from bus.base.states import Outcome
from bus.board import cards, questions, stage_actions, threads
from bus.core import tokens
from bus.queue.runs import Result
from bus.work import control, dispatch, leases, messages
from tests.rig import PATIENCE

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def _bots(rig):
    rig.configure("""
        [bots.alice]
        [bots.bob]
        description = "Knows the answer"
        [bots.echo]
        command = ["cat"]
    """)


class Agent:
    """`await agent.send(to=...)` gives the tool's result, and `agent.refused` its reason."""

    def __init__(self, client):
        self.client = client

    def __getattr__(self, tool):
        return partial(self._result, tool)

    async def _result(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert not result.is_error, result.content
        return result.structured_content

    async def refused(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error, result.structured_content
        return result.content[0].text


@asynccontextmanager
async def connected(target, **options):
    async with Client(target, **options) as client:
        yield Agent(client)


@pytest.fixture
def agent(rig):
    def agent(name="alice", patience=PATIENCE):
        def caller():
            return BusClient(identify_agent(name, {}), rig.home, rig.store), patience

        return connected(build(caller))

    return agent


def over_stdio(env, **options):
    program, *args = bus_command()
    server = StdioServerParameters(command=program, args=[*args, "mcp"], env=env)
    return connected(server, **options)


@asynccontextmanager
async def over_http(rig, actor, **options):
    tools = http.app(rig.store)

    async def app(scope, receive, send):
        await tools(scope | {"state": {"actor": actor}}, receive, send)

    with socket.create_server(("127.0.0.1", 0)) as listening:
        url = f"http://127.0.0.1:{listening.getsockname()[1]}/mcp"
        async with anyio.create_task_group() as group:
            group.start_soon(server.serve, app, listening)
            async with connected(url, **options) as agent:
                yield agent
            group.cancel_scope.cancel()


def titles(board):
    return {card["title"] for column in board["columns"] for card in column["tasks"]}


def project(rig, name):
    subprocess.run(["git", "init", "--quiet", name], cwd=rig.folder, check=True)
    return str(rig.folder / name)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_over_stdio_through_the_daemon_and_after_it_has_died(rig, mode):
    rig.serve()
    async with over_stdio(rig.env, mode=mode) as nameless:
        assert {tool.name for tool in (await nameless.client.list_tools()).tools} == set(NAMES)
        body = '["not", "parsed"] é\u2028🚌'
        assert (await nameless.ask(to="echo", body=body))["response"] == body
        assert "Did you mean 'echo'?" in await nameless.refused("send", to="ecko", body="Hi")
        # With no name and no host it is still an agent, so Done is not its to give.
        card = rig.person(cards.add, "Paint the shed")
        assert (await nameless.move_card(column="done", id=card.id))["column"] == "Needs review"
        rig.kill_daemon()
        assert [one["from_bot"] for one in (await nameless.history())["messages"]] == ["mcp"]


async def test_from_another_host_by_either_transport(rig):
    rig.serve()
    url = re.search(r"http://[^/]+", rig.run("open", "--print").stdout)[0]
    token = rig.person(tokens.issue_token, "alice").token
    remote_env = {"BUS_URL": url, "BUS_TOKEN": token, "BUS_HOME": str(rig.folder / "none")}
    async with over_stdio(remote_env) as alice:
        assert (await alice.ask(to="echo", body="One"))["response"] == "One"
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=PATIENCE) as web,
        connected(streamable_http_client(f"{url}/mcp", http_client=web)) as alice,
    ):
        assert (await alice.ask(to="echo", body="Two"))["response"] == "Two"
        assert [one["body"] for one in (await alice.history())["messages"]] == ["Two", "One"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_over_http_a_token_reaches_only_its_own(rig, mode):
    mine = rig.person(messages.send, "alice", "For Alice")
    theirs = rig.person(messages.send, "bob", "For Bob")
    async with over_http(rig, Actor("alice", confined=True), mode=mode) as alice:
        assert (await alice.status())["you"] == "alice"
        assert titles(await alice.board()) == {"For Alice"}
        assert "no message" in await alice.refused("wait", id=theirs.id)
        assert "no task" in await alice.refused("note", id=theirs.task, text="Mine")
        await alice.reply(id=mine.id, text=(large := "é" * 3_000_000))
        assert (await alice.ask(to="bob", body="Well?", timeout=0.01))["status"] == "pending"
    assert rig.show(mine.task).messages[0].response == large


async def test_a_call_that_would_last_too_long_gives_an_id_to_wait_with(rig, agent):
    async with agent(patience=0.01) as alice, agent("bob") as bob:
        asked = await alice.ask(to="bob", body="What is it?", timeout=3600)
        assert asked["status"] == "pending"
        assert f'wait with id "{asked["id"]}"' in asked["next"]
        (message,) = (await bob.inbox())["messages"]
        assert (message["from_bot"], message["body"]) == ("alice", "What is it?")
        await bob.reply(id=message["id"], text="42")
        assert (await alice.wait(id=asked["id"]))["response"] == "42"


async def test_peers_lists_what_each_bot_does(agent):
    async with agent() as alice:
        peers = (await alice.peers())["peers"]
    assert {"name": "bob", "description": "Knows the answer", "kind": "inbox"} in peers


async def test_a_follow_up_joins_its_task(rig, agent):
    async with agent() as alice:
        first = await alice.send(to="bob", body="What is it?")
        rig.agent("bob")(messages.reply, first["id"], "42")
        assert (await alice.send(to="bob", body="Why?", task=first["task"]))["task"] == first[
            "task"
        ]


async def test_a_wait_holds_up_no_other_call_and_ends_with_the_answer(rig, agent):
    async def answer():
        await anyio.to_thread.run_sync(rig.until, lambda: rig.person(questions.decisions))
        assert (await alice.status())["you"] == "alice"
        rig.person(questions.decide, 1, "red")

    async with agent() as alice, anyio.create_task_group() as group:
        group.start_soon(answer)
        assert (await alice.question(text="Which?", choices=["Red", "Teal"]))["answer"] == "Red"


async def test_a_review_is_fetched_by_its_id_even_by_a_later_server(rig, agent):
    async with agent(patience=0.01) as alice:
        asked = await alice.review_plan(plan="# Paint\n\nAll of it.")
    assert (asked["id"], asked["status"]) == ("d1", "pending")
    rig.person(questions.decide, "d1", "Only the door, please")
    async with agent() as alice:
        decided = await alice.wait(id="d1")
    assert (decided["answer"], decided["feedback"]) == ("Request changes", "Only the door, please")


async def test_errors_reach_the_agent_with_their_reason(rig, agent):
    async with agent() as alice:
        sent = await alice.send(to="bob", body="Never mind")
        rig.person(control.cancel, sent["id"])
        assert "Cancelled by operator" in await alice.refused("wait", id=sent["id"])
        assert "empty" in await alice.refused("send", to="bob", body=" ")
        assert "body" in await alice.refused("send", to="bob")
        assert "Say which card" in await alice.refused("note", text="Busy")
        assert "no decision" in await alice.refused("wait", id="d9")
        assert "validate run" in await alice.refused("verdict", result="pass")
        assert "develop or validate run" in await alice.refused("propose", title="More")


@pytest.fixture
def neighbour(rig, monkeypatch):
    """Bob, in the project that the tools run in."""
    monkeypatch.chdir(here := project(rig, "here"))
    return rig.agent("bob", project=here)


@pytest.fixture
def stranger(rig, neighbour):
    """Bob, in another project."""
    return rig.agent("bob", project=project(rig, "there"))


async def test_the_board_and_status_show_only_the_agents_project(agent, neighbour, stranger):
    stranger(messages.send, "echo", "Their secret")
    stranger(questions.question, "Their question")
    nearby = neighbour(messages.send, "echo", "Our job\nIts details")
    async with agent() as alice:
        board, status = await alice.board(), await alice.status()
    assert titles(board) == {"Our job"}
    assert "details" not in str(board)
    assert [item["task"] for item in status["stuck"]] == [nearby.task]


async def test_an_agent_cannot_read_other_bots_messages(agent, neighbour, stranger):
    stranger(messages.send, "echo", "Their secret")
    nearby = neighbour(messages.send, "echo", "Our job")
    async with agent() as alice:
        assert (await alice.history())["messages"] == []
        for tool in ("wait", "history"):
            assert "neither from nor to alice" in await alice.refused(tool, id=nearby.id)


async def test_an_agent_cannot_act_on_another_project(agent, stranger):
    secret = stranger(messages.send, "echo", "Their secret")
    asked = stranger(questions.question, "Their question")
    async with agent() as alice:
        for tool, arguments in {
            "note": {"text": "Mine", "id": secret.task},
            "move_card": {"column": "doing", "id": secret.task},
            "send": {"to": "echo", "body": "Repeat that", "task": secret.task},
            "wait": {"id": f"d{asked.id}"},
        }.items():
            assert "another project" in await alice.refused(tool, **arguments)


async def test_history_gives_excerpts_and_one_message_whole(agent):
    async with agent() as alice:
        sent = await alice.send(to="bob", body=(body := "x" * 10 * EXCERPT))
        assert (await alice.history())["messages"][0]["body"] == f"{body[:EXCERPT]} […]"
        assert (await alice.history(id=sent["id"]))["messages"][0]["body"] == body


async def test_tools_default_to_the_card_that_the_caller_claimed(rig, agent):
    rig.person(messages.send, "alice", "Paint the shed")
    job = rig.agent("alice").block(leases.claim)
    async with agent() as alice:
        assert (await alice.note(text="Half done"))["id"] == job.task
        moved = await alice.move_card(column="review")
        assert (moved["column"], moved["note"]) == ("Needs review", "Half done")


async def test_a_session_may_get_its_card_after_its_tools_have_started(rig, agent, monkeypatch):
    async with agent(None) as session:
        card = rig.person(threads.thread, "started", "abc", source="claude", addressable=True)
        monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", "abc")
        status = await session.status()
        assert (status["you"], status["own_card"]) == (card.handle, card.id)


async def test_a_validate_run_proposes_and_gives_its_verdict(rig, agent, monkeypatch):
    rig.configure("""
        [bots.coder]
        agent = "claude"
        [boards.app]
        workflow = "staged"
        bot = "coder"
    """)
    card = rig.person(cards.add, "Paint the shed", board="app")
    while rig.person(stage_actions.advance, card.id).stage != "validate":
        for job in rig.system(dispatch.cycle, {}, (), ["coder"]).new:
            done = Result(Outcome.ANSWERED, "## Refined\nRed\n## Scope\n- [ ] Paint")
            rig.system(dispatch.cycle, {job.token: done}, (), [])
    (job,) = rig.system(dispatch.cycle, {}, (), ["coder"]).new
    monkeypatch.setenv("BUS_RUN", job.token)
    async with agent("coder") as coder:
        assert (await coder.propose(title="Oil the hinge"))["column"] == "Backlog"
        await coder.verdict(result="fail", findings="It is blue")
    assert rig.show(card.id).runs[-1].verdict == "fail"


async def test_codex_names_its_session_in_each_call(rig):
    rig.serve()
    async with over_stdio(rig.env) as shared:
        for id in ("one", "two"):
            card = rig.person(threads.thread, "started", id, source="codex", addressable=True)
            meta = {"threadId": "a subagent", "x-codex-turn-metadata": {"session_id": id}}
            result = await shared.client.call_tool("note", {"text": id}, meta=meta)
            assert result.structured_content["id"] == card.id


def test_the_tools_need_only_the_standard_library():
    load = f"import sys; sys.path.append({http.__file__.rsplit('/', 3)[0]!r}); import adapters.mcp.tools"
    subprocess.run([sys.executable, "-I", "-S", "-c", load], check=True)


async def test_ask_and_wait_take_several_and_one_failure_hides_no_answer(rig, agent):
    async with agent() as alice, agent("bob") as bob:
        asked = await alice.ask(to="bob, bob", body="n?", schema='{"type":"integer"}', timeout=0.01)
        assert 'call wait with id "1,2"' in asked["next"]
        assert (await bob.inbox())["messages"][0]["schema"] == {"type": "integer"}
        await bob.reply(id=1, text="7")
        assert "not JSON" in await bob.refused("reply", id=2, text="seven")
        assert "next" not in await alice.wait(id="1,2", until="any")
        rig.person(control.cancel, 2)
        second, first = (await alice.wait(id="2,1"))["messages"]
        assert (second["error"], first["response"]) == ("Cancelled by operator", "7")
        other = rig.person(messages.send, "bob", "Not alice's")
        assert "neither from nor to" in await alice.refused("wait", id=f"1,{other.id}")
