"""A real agent program, called with the A2A SDK's client."""

import pytest

from tests.adapters.a2a.callers import answer, sdk_client, send, state
from tests.fakes.model import calls


@pytest.mark.anyio
async def test_an_agent_asks_its_caller_and_remembers_the_context(hire, rig, model):
    rig.env["BUS_A2A__ENABLED"] = "true"
    hire("claude")
    question = {"text": "Which colour?", "to": "sender"}
    model.script = calls("question", question, then=lambda said: f"I was told {said}")

    async with sdk_client(f"{rig.url}/a2a/coder", rig.token("alice")) as client:
        task = await send(client, "Paint the walrus")
        assert state(task) == "input_required"
        assert task["status"]["message"]["parts"] == [{"text": "Which colour?"}]
        task = await send(client, "Teal", taskId=task["id"])
        assert "Teal" in answer(task)[0]["text"]

        model.script = "Signed."
        follow_up = await send(client, "Sign it", contextId=task["contextId"])
    assert answer(follow_up) == [{"text": "Signed."}]
    assert "Paint the walrus" in model.requests[-1].text
    assert len({run.session for run in rig.show(task["contextId"]).runs}) == 1
