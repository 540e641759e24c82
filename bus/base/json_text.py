"""Read JSON strictly, so that every program that reads it later sees the same value."""

import json
import math
import re
from collections import Counter
from typing import Any

from bus.errors import Invalid

_FENCE = re.compile(r"^[ \t]*```+[ \t]*([^\s`]*)[ \t]*\r?$", re.MULTILINE)


def parse(text: str) -> Any:
    """Like `json.loads`, but NaN, infinity and a repeated key raise ValueError too."""
    try:
        return json.loads(
            text, parse_constant=_finite, parse_float=_finite, object_pairs_hook=_object
        )
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def parse_schema(text: str) -> dict[str, Any]:
    try:
        schema = parse(text)
    except ValueError as error:
        raise Invalid(f"The schema is not JSON: {error}.") from None
    if not isinstance(schema, dict):
        raise Invalid('A schema is a JSON object, such as {"type": "string"}.')
    return schema


def extract(answer: str) -> str:
    """Return the last fenced JSON block, or else the last unlabelled one, or else the whole text."""
    fences = _FENCE.finditer(answer := answer.removeprefix("\ufeff"))
    blocks = {
        opening[1].lower(): answer[opening.end() : closing.start()]
        for opening, closing in zip(fences, fences, strict=False)
    }
    return blocks.get("json", blocks.get("", answer)).strip()


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:40]} is not a finite number")
    return number


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key[:80]!r} is repeated")
    return found
