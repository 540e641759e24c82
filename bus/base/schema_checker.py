"""The process that `schemas` starts to run jsonschema. It reads and writes lines of JSON."""

import json
import signal
import sys
from functools import lru_cache
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from jsonschema_specifications import REGISTRY
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from bus.base import json_text
from bus.base.text import one_line

IDLE_SECONDS = 60
MOST_ERRORS = 10


def serve() -> None:
    """Answer each request with what is wrong, or null. Either timer's signal ends the process."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.alarm(IDLE_SECONDS)
    for line in sys.stdin.buffer:
        schema, answer, seconds = json.loads(line)
        signal.alarm(0)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        fault = _fault(schema, answer)
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(fault), flush=True)
        signal.alarm(IDLE_SECONDS)


def _fault(schema: str, answer: str | None) -> str | None:
    try:
        validator = _validator(schema)
        if answer is None:
            validator.is_valid(None)  # finds a schema that only refers to itself
            return None
        errors = islice(validator.iter_errors(json_text.parse(answer)), MOST_ERRORS)
        return "; ".join(_describe(best_match([error])) for error in errors) or None
    except SchemaError as error:
        return _describe(error)
    except Unresolvable as error:
        return f"the $ref {error.ref[:200]!r} is not in the schema, and none is ever fetched"
    except RecursionError:
        return "it is nested too deeply, or the schema refers to itself without end"
    except Exception as error:
        cause = one_line(str(error), 300)
        return f"it is not JSON ({cause})" if isinstance(error, ValueError) else cause


@lru_cache(maxsize=64)
def _validator(text: str) -> Validator:
    schema = json.loads(text)
    kind = Draft202012Validator
    if isinstance(schema.get("$schema"), str):
        kind = validator_for(schema, default=kind)
    kind.check_schema(schema)
    root = specification_with(kind.ID_OF(kind.META_SCHEMA) or "").create_resource(schema)
    _resolve_all(root, REGISTRY.resolver_with_root(root))
    return kind(schema, registry=Registry())  # the default registry would download a $ref


def _resolve_all(resource: Resource[Any], resolver: Any) -> None:
    for keyword in ("$ref", "$dynamicRef") if isinstance(resource.contents, dict) else ():
        if ref := resource.contents.get(keyword):
            resolver.lookup(ref)
    for inner in resource.subresources():
        _resolve_all(inner, resolver.in_subresource(inner))


def _describe(error: ValidationError | SchemaError) -> str:
    # The message starts with the whole value, and ends with the rule.
    text = error.message
    text = text if len(text) <= 300 else f"{text[:100]} […] {text[-200:]}"
    return f"at {one_line(error.json_path, 200)}, {text}"


if __name__ == "__main__":
    serve()
