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

# A program opens every session with the same lines, and the SDK takes 5 ms to list the tools.
OPENING_METHODS = ("initialize", "server/discover", "tools/list")
MAX_OPENINGS = 64
MAX_OPENING_BYTES = 4096
_openings: dict[bytes, bytes] = {}


async def respond(caller: tuple[Client, float], handshake: bytes, request: bytes) -> bytes:
    """Return the response to a request, after replaying the client's `initialize`, if any."""
    _caller.set(caller)
    lines = handshake + request
    if len(lines) > MAX_OPENING_BYTES or json.loads(request)["method"] not in OPENING_METHODS:
        return await _run_session(handshake, request)
    if lines not in _openings:
        response = await _run_session(handshake, request)
        if len(_openings) >= MAX_OPENINGS:
            _openings.clear()
        _openings[lines] = response
    return _openings[lines]


async def _run_session(handshake: bytes, request: bytes) -> bytes:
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
