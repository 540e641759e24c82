"""The page of MCP tools, from the descriptions and arguments that a model is given."""

import inspect
import json
from collections.abc import Sequence
from typing import Annotated, get_args, get_origin

from adapters.mcp.tools import MAX_LIMIT, NAMES, READING, Tools

INTRODUCTION = f"""# Tools

<!-- Written by `make docs`. Change adapters/mcp/tools.py, and not this page. -->

These are the bus's tools, in the words that an agent is given. [MCP](mcp.md) says how to connect a client.

Each result is a JSON object. A refusal, or a message that ended without an answer, is a tool error
that gives the reason. `limit` is at most {MAX_LIMIT}.
These tools only read: {", ".join(f"`{one}`" for one in READING)}.
"""
TYPES = {
    str: "text",
    int: "integer",
    float: "number",
    bool: "boolean",
    Sequence[str]: "list of text",
}


def row(parameter):
    declared, value = parameter.annotation, parameter.default
    kind, meaning = get_args(declared) if get_origin(declared) is Annotated else (declared, "")
    shown = TYPES.get(kind) or ", ".join(f"`{word}`" for word in get_args(kind))
    default = "required" if value is parameter.empty else value and f"`{json.dumps(value)}`"
    return f"| `{parameter.name}` | {shown} | {default or ''} | {meaning} |"


def page():
    parts = [INTRODUCTION]
    for name, method in vars(Tools).items():
        if name not in NAMES:
            continue
        parts.append(f"## {name}\n\n{inspect.getdoc(method)}\n")
        _, *parameters = inspect.signature(method).parameters.values()
        if parameters:
            header = "| Argument | Type | Default | Meaning |\n|---|---|---|---|"
            parts.append("\n".join([header, *map(row, parameters), ""]))
    return "\n".join(parts)
