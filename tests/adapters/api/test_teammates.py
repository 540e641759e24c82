"""Teammates' tokens on the port: whose name they act under, and what stays with the operator."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from adapters.api import local, routes
from adapters.mcp.tools import NAMES, READING, Tools
from adapters.web import pages
from adapters.web.token import link
from bus import Bus, app
from bus.base.actor import Actor
from bus.base.operation import SPECS
from bus.board import cards, questions
from bus.core import feed, file_store, tokens
from bus.core.caller import Caller
from bus.errors import BusError, Forbidden, Invalid, Refused
from bus.store.models import FILE, TASK, metadata
from bus.work import messages
from tests.adapters.web.serving import sign_in
from tests.asking import Run, command
from tests.bus.core.test_no_leaks import (
    MARK,
    Arguments,
    Door,
    do_marked_work,
    leaks,
    talk_in_private,
)
from tests.bus.privacy import GROUP, World
from tests.changed_branch import Branch
from tests.rig import Rig

MCP = {"Accept": "application/json, text/event-stream"}


@pytest.fixture
def teammate(rig, site):
    def teammate(name="ann", **options):
        return site.client(rig.person(tokens.issue_token, person=name, **options).token, **MCP)

    return teammate


def call(client, name, /, **args):
    return client.post(f"/api/v1/{name}", json=args)


def mcp(client, method, /, **params):
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return json.loads(client.post("/mcp", json=request).text.partition("data: ")[2])["result"]


def everything(rig):
    """Return every row of the database, and the settings."""
    rows = rig.system(lambda tx: [tx.all(table.select()) for table in metadata.sorted_tables])
    return [sorted(map(repr, table)) for table in rows], rig.home.config.read_text()


def routes_of(site):
    """Yield the method and the path of each route but operations, the stream and the address."""
    (api := local.api(site)).openapi()
    described = pages.create_routes(site).openapi()["paths"]
    found = [(method.upper(), path) for path in described for method in described[path]]
    found += [(method, one.path) for one in api.routes for method in one.methods]
    for method, path in [*found, ("POST", "/pass"), ("GET", "/plannotator/1")]:
        if path.removeprefix(f"{routes.PREFIX}/") not in (
            *app.operations(),
            "web_address",
            "/live",
        ):
            yield method, re.sub("{.*}", "1", path)


def every_page(site, world):
    """Yield the address of each page, and of each card's and each file's."""
    yield from (path for method, path in routes_of(site) if method == "GET")
    yield from (f"{path}?q={MARK[:3]}" for method, path in routes_of(site) if method == "GET")
    yield from (f"/files/{file.id}" for file in world.everything(FILE))
    for task in world.everything(TASK):
        yield f"/changes?card=t{task.id}"
        yield from (f"/?card=t{task.id}&tab={tab}" for tab in ("overview", "history"))


def test_a_teammate_reads_no_private_chat(rig, site, teammate):
    talk_in_private(world := World(rig))
    ann = teammate()

    def result(name, args):
        if not (answer := call(ann, name, **args)).is_success:
            raise BusError(answer.text)
        return answer.json()

    assert MARK in site.client(site.token).get("/").text
    for address in every_page(site, world):
        assert MARK not in ann.get(address).text, address
    assert leaks(world, Door(rig, Actor("ann"), result)) == []


def test_a_read_only_token_changes_nothing_by_any_operation_tool_or_route(rig, site, teammate):
    world = World(rig)
    do_marked_work(world, world.start(task := world.write(GROUP, "lead", "Hello")))
    Branch(rig, task).commit({"a.txt": "A"})
    call(full := teammate("rob"), "send", to="puller", body="Under the same name")
    rig.person(questions.decide, call(full, "question", text="Mine?").json()["id"], "Yes")
    rob, arguments = teammate("rob", read_only=True), Arguments(world)
    before, answered = everything(rig), set()

    for name, args in arguments.calls(app.operations()):
        answer, spec = call(rob, name, **args), SPECS[app.operations()[name]]
        assert answer.status_code < 500, (name, args)
        assert not (answer.is_success and spec.writes and not spec.procedure), name
        if answer.is_success:
            answered.add(name)
    for name, args in arguments.calls({name: getattr(Tools, name) for name in NAMES}):
        failed = mcp(rob, "tools/call", name=name, arguments=args).get("isError")
        assert failed or name in (*READING, "fetch_file"), name
    for method, path in routes_of(site):
        status = rob.request(method, f"{path}?name=a", content=b"{}").status_code
        assert status == 403 or method != "POST", path
    for address in every_page(site, world):
        assert rob.get(address).status_code < 500, address
    for number in range(1, len(rig.person(questions.decisions, all=True)) + 1):
        assert call(rob, "await_decision", id=number, timeout=0).is_success
    assert call(rob, "diff", id=task).json()["files"]

    assert everything(rig) == before
    assert answered >= {"board", "status", "history", "events", "show", "wait", "decisions"}
    assert {tool["name"] for tool in mcp(rob, "tools/list")["tools"]} == {*READING, "fetch_file"}


def test_the_operators_powers_stay_with_the_operator(rig, site, teammate, tmp_path):
    rig.configure('[bots.coder]\nagent = "claude"\n[bots.ada]')
    Run(rig, "Test it").ask(command("make test"))
    ann = teammate()
    before = everything(rig)
    refused = [
        call(ann, "issue_token", person="ben"),
        call(ann, "tokens"),
        call(ann, "revoke_token", id=1),
        call(ann, "decide", id=1, answer="always"),
        call(ann, "send", to="ada", body="Hi", board=str(tmp_path)),
        call(ann, "send", to="ada", body="Hi", origin={"chat": 1234}),
        call(ann, "question", text="Hi?", origin={"chat": 1234}),
        call(ann, "hold_session", id="t1"),
        call(ann, "clean"),
        ann.get("/people"),
        *(
            ann.post(path, json={})
            for method, path in routes_of(site)
            if method == "POST" and not path.endswith("upload")
        ),
    ]
    for answer in refused:
        assert answer.json()["message"].startswith("Only the operator may"), answer.url
    assert everything(rig) == before
    assert call(ann, "decide", id=1, answer="task").json()["decided_by"] == "ann"


def test_whatever_writes_is_the_operators_until_it_says_otherwise(rig):
    rig.configure("[bots.ada]")
    actor = rig.system(tokens.bearer, rig.person(tokens.issue_token, person="ann").token)
    with pytest.raises(Forbidden, match="Only the operator may"):
        Caller(rig.store, actor)(lambda tx: None)


def test_what_a_teammate_does_bears_their_name(rig, teammate):
    rig.configure("[bots.ada]")
    ann, asked = teammate("Ann"), rig.agent("ada")(questions.question, "Where to?")
    card = call(ann, "add", title="Tidy", body="The shed").json()["id"]
    call(ann, "edit", id=card, request="The loft")
    call(ann, "move", id=card, column="review")
    assert call(ann, "decide", id=asked.id, answer="Home").json()["decided_by"] == "ann"
    assert call(ann, "send", to="ada", body="Hi").json()["from_bot"] == "ann"
    assert call(ann, "versions", id=card).json()[-1]["author"] == "ann"
    done = [one.kind for one in rig.person.block(feed.events).events if one.actor == "ann"]
    assert done == ["created", "changed", "moved", "decided", "created"]
    shown = [(one["actor"], one["detail"]) for one in call(ann, "activity", id=card).json()]
    assert shown == [("ann", "request"), ("ann", "Needs review")]
    assert "<b>ann</b><span>moved: Needs review" in ann.get(f"/?card={card}&tab=history").text
    assert [one["body"] for one in call(ann, "history", bot="ann").json()] == ["Hi"]


def test_over_mcp_a_teammates_token_acts_as_an_agent_with_their_name(rig, teammate):
    card = rig.configure("[bots.ada]").person(cards.add, "Tidy").id
    ann = teammate()
    mcp(ann, "tools/call", name="send", arguments={"to": "ada", "body": "Hi"})
    assert rig.person(messages.history)[0].from_bot == "ann"
    assert "Tidy" in str(mcp(ann, "tools/call", name="board"))
    mcp(ann, "tools/call", name="move_card", arguments={"id": card, "column": "done"})
    assert rig.show(card).role == "review"


def test_the_command_line_and_python_from_another_host(rig, site, tmp_path_factory):
    rig.configure("[bots.ada]\n[web]\npublic_url = 'https://bus.example/team'")
    issued = rig.run("token", "issue", "--person", "Ann")
    token = issued.stdout.strip()
    assert f"https://bus.example/team/#token={token}" in issued.stderr
    reader = rig.json("token", "issue", "--person", "rob", "--read-only")["token"]
    assert re.fullmatch(r"1 +ann .* person\n2 +rob .* read-only\n", rig.run("token", "list").stdout)

    with Bus.open(url=site.start().url, token=token) as bus:
        sent = bus.send("ada", "Hi")
        assert sent.from_bot == "ann"
    with Bus.open(url=site.url, token=reader) as bus, pytest.raises(Forbidden, match="read-only"):
        bus.send("ada", "Hi")
    with closing(Rig(tmp_path_factory.mktemp("laptop"))) as laptop:
        laptop.env |= {"BUS_URL": site.url, "BUS_TOKEN": token}
        assert laptop.json("move", "review", sent.task)["role"] == "review"
        by_agent = laptop.run("remove", sent.task, env={"BUS_BOT": "claude"}, status=1)
        assert "Only a person may remove" in by_agent.stderr
        laptop.env["BUS_TOKEN"] = reader
        assert "ann moved: Needs review" in laptop.run("show", sent.task).stdout
        assert "rob's sign-in is read-only" in laptop.run("cancel", sent.task, status=1).stderr
        assert not laptop.home.path.exists()


def test_a_session_and_its_file_keys_are_one_teammates_and_end_with_the_token(rig, site):
    file = file_store.store(rig.configure("[bots.ada]").person, "a.txt", [b"A"])
    task = rig.person(messages.send, "ada", "See", files=[file.id]).task
    ann, _ = (rig.person(tokens.issue_token, person=name) for name in ("ann", "ben"))
    sign_in(browser := site.client(), link("", ann.token))
    address = re.search(r'href="(files/[^"]+)', browser.get(f"/?card={task}").text)[1]
    session = browser.headers.pop("Bus-Session")
    assert browser.get(address).text == "A"
    for other in (session.replace("1.", "2.", 1), session.removeprefix("1.")):
        assert browser.get("/", headers={"Bus-Session": other}).status_code == 401

    browser.headers["Bus-Session"] = session
    with browser.stream("GET", "/live") as stream, ThreadPoolExecutor() as pool:
        next(lines := stream.iter_lines())
        rest = pool.submit(list, lines)
        rig.person(tokens.revoke_token, "ANN")
        assert "data: revoked" in rest.result()
    assert {browser.get(path).status_code for path in ("/", address)} == {401}
    for secret in (ann.token, rig.token("ada")):
        assert browser.post("/sign-in", content=secret).status_code == 401


@pytest.mark.parametrize(
    "name",
    ["Ada", "@operator", "\uff4fperator", "bus", "file", "You", "tg-ann", "claude-7", "codex"],
)
def test_a_person_cannot_have_a_name_that_means_someone_else(rig, name):
    with pytest.raises(Refused, match="Choose another name"):
        rig.configure("[bots.ada]").person(tokens.issue_token, person=name)


@pytest.mark.parametrize(
    "wanted",
    [
        {},
        {"person": ""},
        {"person": "12"},
        {"person": "Ann Lee"},
        {"bot": "ada", "person": "ann"},
        {"bot": "ada", "read_only": True},
    ],
)
def test_a_token_is_for_one_bot_or_one_named_person(rig, wanted):
    with pytest.raises(Invalid):
        rig.configure("[bots.ada]").person(tokens.issue_token, **wanted)


def test_no_bot_acts_under_a_teammates_name(rig, teammate):
    rig.configure("[bots.ada]")
    ann = teammate()
    with pytest.raises(Refused, match="ann is a teammate's name"):
        rig.agent("ann")(messages.send, "ada", "Hi")
    with pytest.raises(BusError, match="ann is a person, with no inbox"):
        rig.agent("ada")(messages.send, "ann", "Hi")
    rig.configure("[bots.ann]")
    assert "has become a bot's name" in call(ann, "board").json()["message"]
