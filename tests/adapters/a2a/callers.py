"""Ways to call a bot over A2A: with the SDK's client, and with bare requests."""

import uuid
from contextlib import asynccontextmanager

import httpx
from a2a.client import ClientConfig, create_client
from a2a.types import SendMessageRequest
from google.protobuf.json_format import MessageToDict, ParseDict

from tests.rig import PATIENCE

BINDINGS = ("JSONRPC", "HTTP+JSON")


@asynccontextmanager
async def sdk_client(url, token, binding="JSONRPC", *, streaming=False):
    headers = {"Authorization": f"Bearer {token}"}
    options = {"timeout": PATIENCE, "trust_env": False, "verify": False}
    async with httpx.AsyncClient(headers=headers, **options) as http:
        config = ClientConfig(
            httpx_client=http, streaming=streaming, supported_protocol_bindings=[binding]
        )
        yield await create_client(url, config)


def message(*parts, **fields):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    return {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": parts} | fields


def request(*parts, configuration=None, **fields):
    body = {"message": message(*parts, **fields), "configuration": configuration or {}}
    return ParseDict(body, SendMessageRequest())


async def send(client, *parts, **fields):
    """Send with a client that does not stream, and return the task as JSON."""
    (event,) = [one async for one in client.send_message(request(*parts, **fields))]
    return MessageToDict(event.task)


def state(task):
    return task["status"]["state"].removeprefix("TASK_STATE_").lower()


def answer(task):
    return [part for artifact in task["artifacts"] for part in artifact["parts"]]


def gist(event):
    """An event's state, or its artifact's first text."""
    ((kind, body),) = MessageToDict(event).items()
    return body["artifact"]["parts"][0].get("text") if kind == "artifactUpdate" else state(body)
