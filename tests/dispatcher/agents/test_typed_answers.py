"""Real programs give typed answers and fan out, against the stand-in model."""

import json

import pytest

from tests.dispatcher.agents.test_live import GUARDED
from tests.fakes.model import in_turn
from tests.fakes.model_apis import Call

SCHEMA = '{"type":"object","required":["sheep"]}'


@pytest.mark.parametrize("agent", GUARDED)
def test_an_agent_fans_out_and_is_held_to_its_schema(agent, hire, rig, model):
    hire(agent, retry_delay=0)
    rig.run("config", "bots.echo.command", '["cat"]')
    rig.run("reload")
    (rig.folder / "flock.json").write_text(SCHEMA)
    ask = {
        "to": "alice,echo",
        "body": "12",
        "schema": '{"type":"integer"}',
        "until": "any_cancel_rest",
    }
    first = in_turn(Call("ask", ask), "There are twelve.")
    mended = 'Sorry.\n```json\n{"sheep": 12}\n```'
    model.script = lambda request: mended if "it is not JSON" in request.prompt else first

    assert rig.run("ask", "coder", "- count", "--schema", "flock.json").stdout == '{"sheep": 12}\n'
    assert SCHEMA in model.requests[-1].prompt
    (result,) = {text for request in model.requests for text in request.results}
    assert all(word in result for word in ("cancelled", "done", "12")), json.dumps(result)
    assert [run.outcome for run in rig.show(1).runs] == ["unverified", "answered"]
