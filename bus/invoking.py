"""Running an operation from its name and JSON arguments."""

from typing import Any

from pydantic_core import to_jsonable_python

from bus import operation
from bus.caller import Caller


def invoke(caller: Caller, name: str, args: dict[str, Any]) -> Any:
    function = operation.named(name)
    if name == "send_many":
        from bus.api.common import draft

        args = {"messages": [*map(draft, args["messages"])]}
    run = caller.block if operation.SPECS[function].procedure else caller
    return to_jsonable_python(run(function, **args))
