"""Give one relayed request to the SDK's server, in a session of its own.

Importing this module builds the server, with its tools' schemas.
"""

import json
from contextvars import ContextVar
from math import inf

import anyio
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCError, JSONRPCNotification, JSONRPCRequest, JSONRPCResponse
from pydantic import ValidationError

from adapters.client import Client
from adapters.mcp.relay import INVALID_REQUEST, error_response
from adapters.mcp.server import build
from bus.core.invoke import explain

_caller: ContextVar[tuple[Client, float]] = ContextVar("caller")
# The tools never change, and a subscription would hold a connection for a whole session.
_server = build(_caller.get, subscriptions=False)
_OPTIONS = _server.create_initialization_options()
_INITIALIZED = JSONRPCNotification(jsonrpc="2.0", method="notifications/initialized")


async def respond(caller: tuple[Client, float], handshake: bytes, request: bytes) -> bytes:
    """Return the response to a request, after replaying the client's `initialize`, if any."""

    async def exchange(line: bytes) -> bytes:
        try:
            await to_server.send(SessionMessage(JSONRPCRequest.model_validate_json(line)))
        except ValidationError as error:
            first = error.errors()[0]
            reason = explain(first["loc"], first["msg"])
            return error_response(json.loads(line)["id"], INVALID_REQUEST, reason)
        while True:
            message = (await from_server.receive()).message
            if isinstance(message, JSONRPCResponse | JSONRPCError):
                return message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n"

    _caller.set(caller)
    to_server, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, from_server = anyio.create_memory_object_stream[SessionMessage](inf)
    async with incoming, outgoing, to_server, from_server, anyio.create_task_group() as group:
        group.start_soon(_server.run, incoming, outgoing, _OPTIONS)
        if handshake:
            await exchange(handshake)
            await to_server.send(SessionMessage(_INITIALIZED))
        response = await exchange(request)
        group.cancel_scope.cancel()
    return response
