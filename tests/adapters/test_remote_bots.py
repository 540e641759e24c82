"""A bot on another host, with a token and no database, against a real daemon's port."""

import httpx

from bus.admin.status import status
from bus.work import messages
from tests.rig import PATIENCE, Rig

SETTINGS = """
[bots.remote]
[bots.alice]
[bots.echo]
command = ["cat"]
"""


def test_a_token_serves_the_command_the_api_and_mcp_until_it_is_revoked(rig):
    rig.configure(SETTINGS).serve()
    url = next(check.detail for check in rig.person(status).checks if check.name == "web")
    token = rig.run("token", "issue", "remote").stdout.strip()
    (folder := rig.folder / "afar").mkdir()
    afar = Rig(folder)
    afar.env |= {"BUS_URL": url, "BUS_TOKEN": token}
    private = rig.person(messages.send, "alice", "private")
    asked = rig.person(messages.send, "remote", "ping")

    id, run = afar.run("claim").stdout.split()[:2]
    assert afar.run("ask", "echo", "hello").stdout == "hello\n"
    afar.run("reply", id, "pong", "--run", run)
    assert rig.show(asked.id).messages[0].response == "pong"
    assert afar.json("send", "alice", "hi", "--from", "echo")["from_bot"] == "remote"
    assert "no message" in afar.run("show", private.id, status=1).stderr
    assert "Only a person" in afar.run("token", "issue", "alice", status=1).stderr
    assert not afar.home.path.exists()

    headers = {
        "Authorization": f"Bearer {token}",
        "Bus-Actor": '{"name": "operator", "person": true}',
        "Accept": "application/json, text/event-stream",
    }
    with httpx.Client(base_url=url, headers=headers, timeout=PATIENCE, trust_env=False) as http:

        def api(name, **args):
            return http.post(f"/api/v1/{name}", json=args)

        def mcp(name, **arguments):
            params = {"name": name, "arguments": arguments}
            call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
            return http.post("/mcp", json=call)

        assert api("send", to="alice", body="by HTTP").json()["from_bot"] == "remote"
        assert "private" not in api("history").text
        assert api("wait", id=private.id, timeout=0).status_code == 404
        for refused in (api("status"), api("pause", bot="echo"), api("stop"), api("reload")):
            assert refused.status_code == 403
        assert mcp("send", to="alice", body="by MCP").status_code == 200
        newest = rig.person(messages.history)[0]
        assert (newest.from_bot, newest.body) == ("remote", "by MCP")

        assert [one["bot"] for one in rig.json("token", "list")] == ["remote"]
        rig.run("token", "revoke", "remote")
        assert api("inbox").status_code == mcp("inbox").status_code == 401
    assert "valid token" in afar.run("inbox", status=1).stderr
