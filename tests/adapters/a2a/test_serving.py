"""Bots behind a real daemon, called with the SDK's own client."""

import json
import sys
from base64 import b64encode
from contextlib import aclosing

import pytest
from a2a.types import CancelTaskRequest, GetTaskRequest, ListTasksRequest, SubscribeToTaskRequest
from a2a.utils.errors import TaskNotCancelableError, TaskNotFoundError
from google.protobuf.json_format import MessageToDict

from bus.base.home import bus_command
from tests.adapters.a2a.callers import BINDINGS, answer, gist, request, sdk_client, send, state

pytestmark = pytest.mark.anyio

ECHO = 'head -n 1; [ -z "$BUS_FILES" ] || cp "$BUS_FILES"/* "$BUS_OUT"'
ASK = 'city=$("$@" question City? --choice Oslo --to sender {}) || exit; echo "$BUS_KEY in $city"'
PYTHON = "from bus import Bus; print(Bus.open().question('City?', to='sender'))"
SETTINGS = f"""
a2a.enabled = true
[bots.partner]
[bots.echo]
command = {json.dumps(["sh", "-c", ECHO])}
[bots.waits]
command = {json.dumps(["sh", "-c", ASK.format(""), "sh", *bus_command()])}
[bots.exits]
command = {json.dumps(["sh", "-c", ASK.format("--timeout 0"), "sh", *bus_command()])}
[bots.python]
command = {json.dumps([sys.executable, "-c", PYTHON])}
"""


@pytest.fixture
def call(rig):
    rig.configure(SETTINGS).serve()
    token = rig.token("partner")
    return lambda bot, *args, **more: sdk_client(f"{rig.url}/a2a/{bot}", token, *args, **more)


@pytest.mark.parametrize("binding", BINDINGS)
async def test_the_sdks_client_can_do_everything(rig, call, binding):
    async with call("echo", binding) as client:
        first = await send(client, "Grüße \x00")
        assert (state(first), answer(first)) == ("completed", [{"text": "Grüße \x00"}])

        data, raw = {"n": 2, "tags": ["a"]}, b64encode(bytes(range(256))).decode()
        file = {"raw": raw, "filename": "dot.png", "mediaType": "image/png"}
        second = await send(client, {"data": data}, file, contextId=first["contextId"])
        assert answer(second) == [{"data": data, "mediaType": "application/json"}, file]
        bodies = [one.body for one in rig.show(first["contextId"]).messages]
        assert bodies == ["Grüße \x00", '{"n": 2, "tags": ["a"]}']

        assert MessageToDict(await client.get_task(GetTaskRequest(id=second["id"]))) == second
        listed = await client.list_tasks(ListTasksRequest())
        assert [task.id for task in listed.tasks] == [second["id"], first["id"]]
        with pytest.raises(TaskNotCancelableError):
            await client.cancel_task(CancelTaskRequest(id=first["id"]))

    async with call("waits", binding, streaming=True) as client:
        with pytest.raises(TaskNotFoundError):  # it is another agent's
            await client.get_task(GetTaskRequest(id=first["id"]))
        events = [one async for one in client.send_message(request("Book", messageId="trip"))]
        assert [*map(gist, events)] == ["submitted", "working", "input_required"]
        question, choices = MessageToDict(events[-1].status_update.status.message)["parts"]
        assert (question["text"], choices["data"]) == ("City?", {"choices": ["Oslo"]})
        reply = request("oslo", taskId=events[0].task.id)
        events = [gist(one) async for one in client.send_message(reply)]
        assert events == ["working", "trip in Oslo", "completed"]

    async with call("python", binding) as client:
        asking = await send(client, "Book")
        assert state(asking) == "input_required"
        cancelled = await client.cancel_task(CancelTaskRequest(id=asking["id"]))
        assert state(MessageToDict(cancelled)) == "canceled"
    assert "Traceback" not in rig.log


async def test_a_task_and_its_question_outlive_the_daemon(rig, call):
    async with call("exits") as client:
        task = await send(client, "Book", messageId="trip")
    rig.kill_daemon()
    rig.serve()

    async with call("exits") as client, call("exits", streaming=True) as listener:
        assert await send(client, "Book", messageId="trip") == task
        async with aclosing(listener.subscribe(SubscribeToTaskRequest(id=task["id"]))) as events:
            assert gist(await anext(events)) == "input_required"
            done = await send(client, "Lima", taskId=task["id"])
            assert [gist(one) async for one in events] == ["working", "trip in Lima", "completed"]
    said = [(one["role"], one["parts"][0]["text"]) for one in done["history"]]
    assert said == [("ROLE_USER", "Book"), ("ROLE_AGENT", "City?"), ("ROLE_USER", "Lima")]
