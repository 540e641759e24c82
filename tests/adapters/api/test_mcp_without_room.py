from threading import Semaphore

from adapters.api import connections
from bus.core import tokens


def test_an_mcp_ask_with_no_room_to_wait_says_that_the_work_goes_on(rig, site, monkeypatch):
    monkeypatch.setattr(connections, "Semaphore", lambda _: Semaphore(0))
    token = rig.configure("[bots.ada]\n[bots.bob]").person(tokens.issue_token, "ada").token
    ask = {"name": "ask", "arguments": {"to": "bob", "body": "hello"}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": ask}
    answer = site.client(token, Accept="application/json, text/event-stream").post(
        "/mcp", json=call
    )
    assert "pending" in answer.text
