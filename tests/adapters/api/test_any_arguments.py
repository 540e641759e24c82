"""Every operation, called over the API with awkward arguments of the types that it declares.

FUZZ_CALLS makes the search longer, and FUZZ_SEED makes it a different one.
"""

import inspect
import json
import os
from functools import cache
from random import Random
from typing import get_args

import pytest
from pydantic import TypeAdapter

from adapters.api.routes import Problem
from bus import app
from bus.base import operation
from bus.board import cards, questions
from bus.core import boards, tokens
from bus.work import leases, messages

CALLS = int(os.environ.get("FUZZ_CALLS", "4"))  # of each operation, by each caller
JSON = "application/json"
AWKWARD = {
    "string": [
        *("", " ", "\n", "\0", "a\0b", "\ud800", "%", "_", "\\", "'", "-", ".", "..", "@", "é😀"),
        *("İ", "²", "٣", "\x1f1", "0", "-1", "t0", "9" * 18, "t" + "9" * 18, "9" * 5000, "nan"),
        *("0001-01-01", "9999-12-31T23:59", "1e999", "1-x", "## Scope\n- [ ] x", "x" * 10_000),
    ],
    "integer": [0, 1, 2, 3, -1, 2**31, -(2**31) - 1, 2**63 - 1, -(2**63), 2**63, 10**400],
    "number": [0, 1, -1, 0.5, 5e-324, 1e18, 1e308, -1e308, 10**400, float("nan"), float("inf")],
    "boolean": [False, True],
    "null": [None],
}
BOTS, IDS = ["ada", "bob"], ["t1", "t2", "t3", "t4", "t5", 1, 2, 3, "talk"]
APT = {
    **dict.fromkeys(("to", "bot", "host"), BOTS),
    **dict.fromkeys(("id", "task", "below", "parent"), IDS),
    **dict.fromkeys(("title", "body", "text", "name", "plan", "answer"), ("Yes", "No")),
    "board": ["default", "app"],
    "column": ["todo", "doing", "review", "done"],
}
SETTINGS = """
[bots.ada]
[bots.bob]
[boards.app]
path = "."
workflow = "staged"
stages = { refine.bot = "ada", develop.bot = "ada", validate.bot = "ada" }
"""
adapter = cache(TypeAdapter)


class Arguments(Random):
    """Most values make sense, so that the awkward ones get past the first check."""

    def __init__(self, description, run):
        super().__init__(os.environ.get("FUZZ_SEED", ""))
        self._schemas = description["components"]["schemas"]
        self._apt = APT | {"run": [run]}

    def of(self, schema, name=""):
        if "$ref" in schema:
            return self.of(self._schemas[schema["$ref"].rpartition("/")[2]])
        if "anyOf" in schema:
            return self.of(self.choice(schema["anyOf"]), name)
        if "enum" in schema:
            return self.choice(schema["enum"])
        kind = schema.get("type") or self.choice([*AWKWARD, "array", "object"])
        if kind == "array":
            items = schema.get("prefixItems") or [schema.get("items", {})] * self.randrange(3)
            return [self.of(item, "id") for item in items]
        if kind == "object":
            return {key: self.of(value, key) for key, value in self._members(schema)}
        apt = [one for one in self._apt.get(name, ()) if isinstance(one, str) == (kind == "string")]
        return self.choice(apt if apt and kind != "null" and self.random() < 0.7 else AWKWARD[kind])

    def _members(self, schema):
        if "properties" not in schema:
            values = schema.get("additionalProperties")
            keys = self.sample([*AWKWARD["string"], "chat", "id", "title"], self.randrange(3))
            return [(key, values if isinstance(values, dict) else {}) for key in keys]
        return [
            (key, value)
            for key, value in schema["properties"].items()
            if key in schema.get("required", ()) or self.random() < 0.3
        ]


@pytest.mark.parametrize("database_url", ["sqlite", "postgres"], indirect=True)
def test_no_call_breaks_the_bus_or_its_description(rig, site):
    rig.configure(SETTINGS).system(boards.apply_settings)
    for bot in "ada", "ada", "bob":
        rig.person(messages.send, bot, "Hello")
    rig.person(cards.add, "Staged", board="app")
    run = rig.agent("ada").block(leases.claim).run
    rig.agent("ada")(questions.question, "May I?")
    ada, operator = (
        site.client(rig.person(tokens.issue_token, "ada").token),
        site.client(site.token),
    )
    description = operator.get("/api/v1/openapi.json").json()
    arguments = Arguments(description, run)

    calls = [(client, name) for client in (ada, operator) for name in sorted(app.operations())]
    for client, name in arguments.sample(calls * CALLS, len(calls) * CALLS):
        request = description["paths"][f"/api/v1/{name}"]["post"]["requestBody"]
        call(client, name, arguments.of(request["content"][JSON]["schema"]))

    for name in "status", "board", "history", "events", "decisions", "clean":
        assert call(operator, name, {}).is_success, name


def call(client, name, given):
    """Checks that the answer is the declared result, or a refusal that explains itself."""
    function = app.operation_named(name)
    signature = inspect.signature(function)
    if "timeout" in signature.parameters:
        given = (given or {}) | {"timeout": 0}
    answer = client.post(
        f"/api/v1/{name}", content=json.dumps(given), headers={"Content-Type": JSON}
    )
    assert answer.status_code < 500, (name, given, answer.text)
    declared = signature.return_annotation
    if operation.SPECS[function].procedure:
        declared = get_args(declared)[-1]
    adapter(declared if answer.is_success else Problem).validate_json(answer.content, strict=True)
    return answer
