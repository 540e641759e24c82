"""Column names that are passed as keyword arguments, which mypy cannot check."""

import ast
from pathlib import Path

from sqlalchemy import Table

from bus.store import models

ROOT = Path(models.__file__).parents[2]
TABLES = {name: value for name, value in vars(models).items() if isinstance(value, Table)}


def named_columns(source):
    """Yield (line, table, column) for each `tx.update/insert/append(TABLE, column=...)`."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(
                ast.Attribute(attr="update" | "insert" | "append"), [ast.Name(table), *_]
            ) if table in TABLES:
                yield from ((node.lineno, table, word.arg) for word in node.keywords if word.arg)


def test_writes_name_only_columns_that_exist():
    found = [
        (f"{file.relative_to(ROOT)}:{line}", table, column)
        for package in ("bus", "dispatcher", "adapters")
        for file in (ROOT / package).rglob("*.py")
        if "bus.store.models" in (source := file.read_text())
        for line, table, column in named_columns(source)
    ]
    assert len(found) > 100  # or the search itself is broken
    assert [
        (at, table, column) for at, table, column in found if column not in TABLES[table].c
    ] == []
