import json

import pytest

from bus import app
from bus.base.actor import Actor
from bus.board import questions
from bus.core import tokens
from bus.work import leases, messages


@pytest.fixture
def operator(site):
    return site.client(site.token)


@pytest.fixture
def ada(rig, site):
    return site.client(rig.person(tokens.issue_token, "ada").token)


def call(client, name, **arguments):
    return client.post(f"/api/v1/{name}", json=arguments)


def test_the_description_has_every_operation(operator):
    assert call(operator, "peers").status_code == 200  # one route is made before the rest
    description = operator.get("/api/v1/openapi.json").json()
    names = *app.operations(), "upload", "download/{id}"
    assert set(description["paths"]) == {f"/api/v1/{name}" for name in names}
    assert description["components"]["schemas"]["SendArguments"]["required"] == ["to", "body"]
    assert description["security"] == [{"token": []}]


def test_a_bot_claims_and_answers_by_its_token(operator, ada):
    sent = call(operator, "send", to="ada", body="Hello").json()
    assert call(ada, "claim", timeout=30).status_code == 200
    call(ada, "reply", id=sent["id"], text="Hi")
    assert call(operator, "wait", id=sent["id"], timeout=30).json()["response"] == "Hi"


def test_the_actor_header_does_not_override_a_token(rig, ada):
    asked = rig.agent("ada")(questions.question, "May I?")
    ada.headers["Bus-Actor"] = json.dumps({"name": "operator", "person": True})
    assert call(ada, "send", to="bob", body="Hello").json()["from_bot"] == "ada"
    assert call(ada, "decide", id=asked.id, answer="Yes").status_code == 403


def test_a_token_reaches_only_its_bots_work(rig, ada):
    other = rig.person(messages.send, "bob", "Private")
    ada.headers["Bus-Actor"] = json.dumps({"name": "operator", "person": True})
    assert call(ada, "show", id=other.task).status_code == 404
    for name in "board", "status", "tokens", "reload", "stop":
        assert call(ada, name).status_code == 403, name


def test_a_revoked_token_is_refused(rig, ada):
    assert call(ada, "peers").status_code == 200
    rig.person(tokens.revoke_token, "ada")
    assert call(ada, "peers").status_code == 401


def test_the_run_header_gives_what_is_sent_its_cause(rig, ada):
    first, _ = (rig.person(messages.send, "ada", body) for body in "12")
    claim, _ = (rig.agent("ada").block(leases.claim) for _ in "12")
    ada.headers["Bus-Run"] = claim.run
    assert call(ada, "send", to="bob", body="Help").json()["cause"] == first.id


@pytest.mark.parametrize(
    ("name", "content", "status", "says"),
    [
        ("send", '{"to": "ada"}', 400, "body: Field required"),
        ("send", '{"to": "ada", "body": "x", "urgent": 1}', 400, "urgent"),
        ("send", '{"to": "adda", "body": "x"}', 404, "Did you mean 'ada'"),
        ("send", "{", 400, "JSON"),
        ("sned", "{}", 404, "/api/v1/sned"),
    ],
)
def test_a_wrong_call_is_explained(operator, name, content, status, says):
    headers = {"Content-Type": "application/json"}
    answer = operator.post(f"/api/v1/{name}", content=content, headers=headers)
    assert answer.status_code == status
    assert says in answer.json()["message"]


def test_mcp_takes_a_bots_token(rig, operator, ada):
    tool = {"name": "send", "arguments": {"to": "bob", "body": "Hello"}}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": tool}
    accept = {"Accept": "application/json, text/event-stream"}
    assert operator.post("/mcp", json=request, headers=accept).status_code == 403
    assert ada.post("/mcp", json=request, headers=accept).status_code == 200
    assert [one.from_bot for one in rig.person(messages.inbox, "bob")] == ["ada"]


def test_unknown_fields_in_the_actor_header_are_ignored():
    assert Actor.parse({"name": "ada", "run": "1-x", "mood": "good"}) == Actor("ada", run="1-x")
