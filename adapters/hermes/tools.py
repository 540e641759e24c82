"""The MCP server's tools, offered as Hermes's own: `bus_send` and the rest."""

import inspect
import json
import sys
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal, get_args, get_origin

from adapters.hermes.link import Link
from adapters.mcp.tools import NAMES, Tools
from bus.errors import BusError, Invalid

Json = dict[str, Any]
PATIENCE = 300.0  # Hermes gives up on tools that run side by side after 420 seconds
_TYPES = {str: "string", int: "integer", float: "number"}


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
            "properties": {one.name: _shape(one.annotation) for one in parameters},
            "required": [one.name for one in parameters if one.default is one.empty],
        },
    }


def _shape(annotation: Any) -> Json:
    kind, parts = get_origin(annotation), get_args(annotation)
    if kind is Annotated:
        return _shape(parts[0]) | {"description": parts[1]}
    if kind is Literal:
        return {"type": "string", "enum": list(parts)}
    if kind is Sequence:
        return {"type": "array", "items": _shape(parts[0])}
    return {"type": _TYPES[annotation]}


def _call(link: Link, name: str, args: Json, session_id: str | None = None, **_: Any) -> str:
    try:
        tools = Tools(link.client(session_id), PATIENCE, _unless_interrupted)
        result = getattr(tools, name)(**_checked(args, schema(name)["parameters"]))
    except BusError as error:
        result = {"error": str(error)}
    return json.dumps(result, ensure_ascii=False)


def _checked(args: Json, parameters: Json) -> Json:
    """Hermes hands on whatever the model wrote."""
    given = {name: value for name, value in args.items() if value is not None}
    shapes = parameters["properties"]
    if unknown := given.keys() - shapes.keys():
        raise Invalid(f"There is no argument {min(unknown)!r}. It takes: {', '.join(shapes)}.")
    if missing := set(parameters["required"]) - given.keys():
        raise Invalid(f"The argument {min(missing)!r} is missing.")
    return {name: _fitted(name, value, shapes[name]) for name, value in given.items()}


def _fitted(name: str, value: Any, shape: Json) -> Any:
    match shape["type"], value:
        case "string", str() | int() if str(value) in shape.get("enum", [str(value)]):
            return str(value)  # models give ids as numbers
        case ("integer", int()) | ("number", int() | float()):
            return value
        case "array", list():
            return [_fitted(name, item, shape["items"]) for item in value]
    raise Invalid(f"The argument {name!r} takes {json.dumps(shape.get('enum', shape['type']))}.")


def _unless_interrupted() -> None:
    if (signal := sys.modules.get("tools.interrupt")) and signal.is_interrupted():
        raise BusError("The person interrupted the wait. The work goes on.")
