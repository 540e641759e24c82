"""Registers the MCP server's tools as Hermes tools: `bus_send` and the rest."""

import inspect
import json
import sys
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal, get_args, get_origin

from adapters.client import Client
from adapters.hermes import chat_answers
from adapters.hermes.link import Link, own_folders, session_variable
from adapters.mcp.tools import NAMES, Tools
from bus.compat import kanban_api
from bus.errors import BusError, Invalid

Json = dict[str, Any]
MAX_WAIT = 300.0  # seconds; Hermes gives up on parallel tool calls after 420
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


def register(ctx: Any, link: Link) -> None:
    for name in NAMES:
        ctx.register_tool(f"bus_{name}", "crossbus", schema(name), partial(_call, link, name))


def schema(name: str) -> Json:
    method = getattr(Tools, name)
    _, *parameters = inspect.signature(method).parameters.values()
    return {
        "name": f"bus_{name}",
        "description": inspect.getdoc(method),
        "parameters": {
            "type": "object",
            "properties": {one.name: _json_schema(one.annotation) for one in parameters},
            "required": [one.name for one in parameters if one.default is one.empty],
        },
    }


def _json_schema(annotation: Any) -> Json:
    kind, parts = get_origin(annotation), get_args(annotation)
    if kind is Annotated:
        return _json_schema(parts[0]) | {"description": parts[1]}
    if kind is Literal:
        return {"type": "string", "enum": list(parts)}
    if kind is Sequence:
        return {"type": "array", "items": _json_schema(parts[0])}
    return {"type": _TYPES[annotation]}


def _call(link: Link, name: str, args: Json, session_id: str | None = None, **_: Any) -> str:
    def run(client: Client) -> Any:
        tools = Tools(client, MAX_WAIT, _raise_if_interrupted, own_folders())
        return getattr(tools, name)(**args)

    try:
        client, args = link.client(session_id), _validate_args(args, schema(name)["parameters"])
        if name in chat_answers.TOOLS and (chat := kanban_api.origin(session_variable)):
            result = chat_answers.ChatClient(client.actor, link, chat).run(name, args, run)
        else:
            result = run(client)
    except BusError as error:
        result = {"error": str(error)}
    return json.dumps(result, ensure_ascii=False)


def _validate_args(args: Json, parameters: Json) -> Json:
    """Check the arguments against the schema, as Hermes passes on whatever the model wrote."""
    given = {name: value for name, value in args.items() if value is not None}
    properties = parameters["properties"]
    if unknown := given.keys() - properties.keys():
        raise Invalid(f"There is no argument {min(unknown)!r}. It takes: {', '.join(properties)}.")
    if missing := set(parameters["required"]) - given.keys():
        raise Invalid(f"The argument {min(missing)!r} is missing.")
    return {name: _coerce(name, value, properties[name]) for name, value in given.items()}


def _coerce(name: str, value: Any, expected: Json) -> Any:
    match expected["type"], value:
        case "string", str() | int() if str(value) in expected.get("enum", [str(value)]):
            return str(value)  # models give ids as numbers
        case ("integer", int()) | ("number", int() | float()) | ("boolean", bool()):
            return value
        case "array", list():
            return [_coerce(name, item, expected["items"]) for item in value]
    allowed = expected.get("enum", expected["type"])
    raise Invalid(f"The argument {name!r} takes {json.dumps(allowed)}.")


def _raise_if_interrupted() -> None:
    if (signal := sys.modules.get("tools.interrupt")) and signal.is_interrupted():
        raise BusError("The person interrupted the wait. The work goes on.")
