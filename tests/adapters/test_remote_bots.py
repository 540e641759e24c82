"""A bot on another host, with a token and no database, against a real daemon's port."""

from contextlib import closing

import httpx
import pytest

from bus.admin.status import status
from bus.core import tokens
from bus.work import messages
from tests.rig import PATIENCE, Rig

SETTINGS = """
[bots.remote]
[bots.alice]
[bots.echo]
command = ["cat"]
"""


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with closing(Rig(tmp_path_factory.mktemp("server")).configure(SETTINGS)) as rig:
        rig.serve()
        yield rig


@pytest.fixture
def token(rig):
    yield rig.run("token", "issue", "remote").stdout.strip()
    for left in rig.person(tokens.tokens):
        rig.person(tokens.revoke_token, left.id)


@pytest.fixture
def url(rig):
    return next(check.detail for check in rig.person(status).checks if check.name == "web")


@pytest.fixture
def remote(tmp_path, url, token):
    """The other host, on which commands run."""
    with closing(Rig(tmp_path)) as remote:
        remote.env |= {"BUS_URL": url, "BUS_TOKEN": token}
        yield remote
        assert not remote.home.path.exists()


@pytest.fixture
def http(url, token):
    headers = {
        "Authorization": f"Bearer {token}",
        "Bus-Actor": '{"name": "operator", "person": true}',
        "Accept": "application/json, text/event-stream",
    }
    with httpx.Client(base_url=url, headers=headers, timeout=PATIENCE, trust_env=False) as client:
        yield client


def api(http, name, **args):
    return http.post(f"/api/v1/{name}", json=args)


def mcp(http, name, **arguments):
    params = {"name": name, "arguments": arguments}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    return http.post("/mcp", json=call)


def test_commands_claim_ask_and_reply(rig, remote):
    asked = rig.person(messages.send, "remote", "ping")
    id, run = remote.run("claim").stdout.split()[:2]
    assert remote.run("ask", "echo", "hello").stdout == "hello\n"
    remote.run("reply", id, "pong", "--run", run)
    assert rig.show(asked.id).messages[0].response == "pong"


def test_the_token_decides_the_sender(rig, remote, http):
    assert remote.json("send", "alice", "hi", "--from", "echo")["from_bot"] == "remote"
    assert api(http, "send", to="alice", body="by HTTP").json()["from_bot"] == "remote"
    assert mcp(http, "send", to="alice", body="by MCP").status_code == 200
    newest = rig.person(messages.history)[0]
    assert (newest.from_bot, newest.body) == ("remote", "by MCP")


def test_other_bots_messages_are_hidden(rig, remote, http):
    private = rig.person(messages.send, "alice", "private")
    assert "no message" in remote.run("show", private.id, status=1).stderr
    assert "private" not in api(http, "history").text
    assert api(http, "wait", id=private.id, timeout=0).status_code == 404


def test_administration_is_refused(remote, http):
    assert "Only a person" in remote.run("token", "issue", "alice", status=1).stderr
    assert api(http, "pause", bot="echo").status_code == 403
    for name in "status", "stop", "reload":
        assert api(http, name).status_code == 403, name


def test_a_revoked_token_is_refused_everywhere(rig, remote, http):
    assert [one["bot"] for one in rig.json("token", "list")] == ["remote"]
    rig.run("token", "revoke", "remote")
    assert api(http, "inbox").status_code == mcp(http, "inbox").status_code == 401
    assert "valid token" in remote.run("inbox", status=1).stderr
