"""The base class, field types and validators that the settings tables are built from."""

import json
import re
import shlex
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_settings import NoDecode

from bus.base.actor import bot_name
from bus.base.times import parse_duration
from bus.errors import Invalid, suggest

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)


def refuse_unknown_keys(model: type[BaseModel], values: Any) -> Any:
    """Lower-case a table's keys, and refuse an unknown one with a suggestion."""
    if not isinstance(values, dict):
        return values
    table = distinct_keys(values, str.lower)
    known = {field.alias or name for name, field in model.model_fields.items()}
    for key in table:
        if key not in known:
            raise ValueError(f"unknown key {key!r}. {suggest(key, known)}")
    return table


def distinct_keys(values: dict[str, Any], normalise: Any) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in values.items():
        if (name := normalise(key)) in table:
            raise ValueError(f"{name!r} is there twice, spelt two ways")
        table[name] = value
    return table


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        return refuse_unknown_keys(cls, values)


def _duration(value: Any) -> float:
    try:
        return parse_duration(value if type(value) in (int, float) else str(value))
    except Invalid as error:
        raise ValueError(error) from None


def _name(value: str) -> str:
    try:
        return bot_name(value)
    except Invalid as error:
        raise ValueError(error) from None


def _words(value: Any) -> Any:
    if isinstance(value, str) and value.startswith('["'):
        return json.loads(value)
    return shlex.split(value) if isinstance(value, str) else value


def _without_operators(value: Any) -> Any:
    """Refuse shell operators. As mere arguments, `echo start && make test` would always pass."""
    if isinstance(value, str) and (found := re.search(r"[|&;<>]+", _QUOTED.sub("", value))):
        raise ValueError(
            f'no shell runs it, so {found[0]!r} would not work. Write ["sh", "-c", "..."], '
            "or quote it if it is part of an argument"
        )
    return value


def _whole_rules(rules: list[str]) -> list[str]:
    """Refuse a split rule. As one string, "Bash(git push *)" is three words that deny nothing."""
    for rule in rules:
        if "(" in rule and ")" not in rule:
            raise ValueError(f'{rule!r} breaks off. Write a list, such as ["Edit", "Bash(git *)"]')
    return rules


def _inside_the_project(patterns: list[str]) -> list[str]:
    for pattern in patterns:
        if not pattern or pattern.startswith(("/", "~/")) or ".." in Path(pattern).parts:
            raise ValueError(f"{pattern!r} must be a path inside the project, and relative to it")
    return patterns


def _expanded(path: Path) -> Path:
    try:
        return path.expanduser()
    except RuntimeError:
        raise ValueError(f"{path.parts[0]} is no user's home. Did you mean ~/?") from None


def _web_address(value: str) -> str:
    parts = urlsplit(value)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("must be an http:// or https:// address")
    return value


Duration = Annotated[float, BeforeValidator(_duration)]
Period = Annotated[float, Field(gt=0), BeforeValidator(_duration)]
Count = Annotated[int, Field(ge=1, le=2**31 - 1)]
Days = Annotated[float, Field(ge=0, le=36500)]
Name = Annotated[str, AfterValidator(_name)]
Words = Annotated[list[str], NoDecode, BeforeValidator(_words)]
Command = Annotated[Words, Field(min_length=1), BeforeValidator(_without_operators)]
ToolRules = Annotated[Words, AfterValidator(_whole_rules)]
Globs = Annotated[Words, AfterValidator(_inside_the_project)]
UserPath = Annotated[Path, AfterValidator(_expanded)]
Url = Annotated[str, AfterValidator(_web_address)]
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
ByName = BeforeValidator(
    lambda values: distinct_keys(values, _name) if isinstance(values, dict) else values
)
