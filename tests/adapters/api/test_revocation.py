"""Revoking a token ends what it has open on the port."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import anyio
import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import SubscriptionLost

from bus.core import tokens
from bus.core.caller import Alarm
from bus.work import messages
from tests.rig import PATIENCE

MCP = {"Accept": "application/json, text/event-stream"}


@pytest.fixture
def alice(rig, site):
    rig.configure("[bots.alice]\n[bots.bob]")
    return site.client(rig.person(tokens.issue_token, "alice").token, **MCP)


@pytest.fixture
def asleep(monkeypatch):
    """Set once a call is waiting."""
    event, listening = Event(), Alarm._listen
    monkeypatch.setattr(Alarm, "_listen", lambda *args: event.set() or listening(*args))
    return event


def test_an_open_claim_gets_no_later_message(rig, alice, asleep):
    with ThreadPoolExecutor() as pool:
        claim = pool.submit(alice.post, "/api/v1/claim", json={"timeout": PATIENCE})
        assert asleep.wait(PATIENCE)
        rig.person(tokens.revoke_token, "alice")
        sent = rig.person(messages.send, "alice", "Too late")
        assert claim.result().status_code == 403
    assert rig.show(sent.task).runs == []


def test_a_tools_wait_ends(rig, alice, asleep):
    ask = {"name": "ask", "arguments": {"to": "bob", "body": "Hi"}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": ask}
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(alice.post, "/mcp", json=call)
        assert asleep.wait(PATIENCE)
        rig.person(tokens.revoke_token, "alice")
        assert "revoked" in answer.result().text


@pytest.mark.anyio
async def test_an_idle_mcp_stream_ends(rig, site, alice):
    with anyio.fail_after(PATIENCE):
        async with (
            httpx2.AsyncClient(
                headers={"Authorization": alice.headers["Authorization"]}, timeout=None
            ) as web,
            Client(streamable_http_client(f"{site.url}/mcp", http_client=web)) as client,
            client.listen(tools_list_changed=True) as changes,
        ):
            rig.person(tokens.revoke_token, "alice")
            with pytest.raises(SubscriptionLost):
                await anext(aiter(changes))
