"""Run an operation on JSON arguments, which are validated against its signature."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic_core import to_jsonable_python

from bus.base.operation import SPECS
from bus.core.caller import Caller
from bus.errors import Invalid


def invoke(caller: Caller, function: Callable[..., Any], args: dict[str, Any]) -> Any:
    """Validate the arguments as the HTTP API does, run the operation, and return JSON values."""
    try:
        given = keywords(arguments_model(function).model_validate(args))
    except ValidationError as error:
        first = error.errors()[0]
        raise Invalid(explain(first["loc"], first["msg"])) from None
    run = caller.block if SPECS[function].procedure else caller
    return to_jsonable_python(run(function, **given))


@cache
def arguments_model(function: Callable[..., Any]) -> type[BaseModel]:
    """Build a model with a field for each of an operation's parameters but the first."""
    fields: Mapping[str, Any] = {
        # The underscore keeps a name such as `schema` apart from the model's own attributes.
        f"{name}_": (
            one.annotation,
            Field(... if one.default is one.empty else one.default, alias=name),
        )
        for name, one in list(inspect.signature(function).parameters.items())[1:]
    }
    name = f"{function.__name__.title().replace('_', '')}Arguments"
    return create_model(name, __config__=ConfigDict(extra="forbid", allow_inf_nan=False), **fields)


def keywords(arguments: BaseModel | None) -> dict[str, Any]:
    """Return what an `arguments_model` has validated, by the names of the parameters."""
    return {name[:-1]: value for name, value in arguments or ()}


def explain(location: Sequence[object], rule: str) -> str:
    """Format the error message for an invalid argument."""
    return f"{('.'.join(map(str, location)) or 'the request')[:200]}: {rule}."
