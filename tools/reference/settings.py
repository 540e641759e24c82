"""The page of settings, from the models in bus/settings and the docstring under each field."""

import ast
import inspect
import json
from functools import cache
from itertools import pairwise
from typing import Literal, get_args, get_origin, get_type_hints

from pydantic import BaseModel

from bus.base.times import format_duration
from bus.settings import Settings, fields

INTRODUCTION = """# Settings

<!-- Written by `make docs`. Change the docstrings in bus/settings, and not this page. -->

These are all the tables and keys of `bus.toml`. [Configuration](configuration.md) says where the file is,
how to change it, and how to write durations, commands and paths.
"""
# These lead their table. Other keys keep their model's order, in which inherited ones come first.
LEADING = ("agent", "command", "description", "path", "workflow", "bot")
GUIDES = {
    "bots": "[Configuration](configuration.md#bots), [Agents as bots](agents/README.md) and "
    "[Permissions](permissions.md)",
    "boards": "[The board](board.md), [Staged work](staged-work.md) and [Worktrees](worktrees.md)",
    "schedules": "[Schedules](configuration.md#schedules)",
    "telegram": "[Telegram](telegram.md)",
    "web": "[The web board](web-board.md)",
    "alerts": "[Monitoring](../how-to/monitoring.md)",
    "backups": "[Backups](../how-to/backups.md)",
    "limits": "[Brakes](../concepts.md#brakes)",
    "context": "[The context block](context.md)",
    "sessions": "[Sessions](sessions.md)",
    "a2a": "[A2A](a2a.md)",
    "bb": "[bb](bb.md)",
    "plannotator": "[Plannotator](plannotator.md)",
}


@cache
def meanings(model):
    """Return the docstring under each field, inherited ones too. Only the source has them."""
    if not model.__module__.startswith("bus."):
        return {}
    (definition,) = ast.parse(inspect.getsource(model)).body
    return meanings(model.__base__) | {
        field.target.id: " ".join(after.value.value.split())
        for field, after in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def parts(annotation):
    """Yield a type, and all that it is made of."""
    yield annotation
    for inner in get_args(annotation):
        yield from parts(inner)


def table_in(field):
    classes = filter(inspect.isclass, parts(field.annotation))
    return next((one for one in classes if issubclass(one, BaseModel)), None)


def default(model, name):
    field = model.model_fields[name]
    if field.is_required():
        return "required"
    if field.default_factory or field.default in (None, ""):
        return ""
    value = field.default
    if get_type_hints(model, include_extras=True)[name] in (fields.Duration, fields.Period):
        value = format_duration(value)
    shown = f"`{json.dumps(value, default=str)}`"
    return f"{shown} ({value // 2**20} MiB)" if name.endswith("_bytes") else shown


def choices(field):
    """List the values of a key that takes one of a few words, and nothing else."""
    kinds = [*parts(field.annotation)]
    words = [word for kind in kinds if get_origin(kind) is Literal for word in get_args(kind)]
    if not words or str in kinds or bool in kinds:
        return ""
    *others, last = (f'`"{word}"`' for word in words)
    return f" Write {', '.join(others)} or {last}."


def rows(model, prefix=""):
    """Yield a row for each key, and for those of the tables inside, once for each kind."""
    described = {}
    for name in dict.fromkeys([*filter(model.model_fields.get, LEADING), *model.model_fields]):
        field = model.model_fields[name]
        key, inner = prefix + (field.alias or name), table_in(field)
        meaning = meanings(model)[name] + choices(field)
        if inner in described:
            meaning += f" It has the same keys as `{described[inner]}`."
        yield f"| `{key}` | {default(model, name)} | {meaning} |"
        if inner and inner not in described:
            described[inner] = key
            yield from rows(inner, f"{key}.")


def page():
    sections, outside = [], []
    for name, field in Settings.model_fields.items():
        meaning = meanings(Settings)[name]
        if not (model := table_in(field)):
            outside.append(f"## {name}\n\nThis key goes above all the tables. {meaning}\n")
            continue
        header = f"{name}.NAME" if get_origin(field.annotation) is dict else name
        guide = f" See {GUIDES[name]}." if name in GUIDES else ""
        lines = [f"## {name}\n\n`[{header}]`: {meaning}{guide}\n", "| Key | Default | Meaning |"]
        sections.append("\n".join([*lines, "|---|---|---|", *rows(model), ""]))
    return "\n".join([INTRODUCTION, *sections, *outside])
