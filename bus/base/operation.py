"""Decorators that publish a function as an operation, which every interface can call by name.

An operation takes a `Tx` and runs in it. A procedure takes a `Caller` and makes several
transactions. Between them it yields the longest time that it may sleep.
"""

from collections.abc import Callable, Generator
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
Steps = Generator[float, None, T]


class Who(Enum):
    BOTS = auto()  # anyone, even a bot that used a token
    LOCAL = auto()  # the person, and bots that could open the database anyway
    PERSON = auto()
    OPERATOR = auto()  # a person, but no teammate, even if it only reads


class Spec(NamedTuple):
    writes: bool = True
    who: Who = Who.PERSON
    procedure: bool = False
    topic: str | Callable[..., str] | None = None
    team: bool = False  # teammates may call it, though it writes or is a procedure


SPECS: dict[Callable[..., Any], Spec] = {}
PUBLISHED: dict[str, Callable[..., Any]] = {}


def operation(*, writes: bool = False, who: Who = Who.BOTS, team: bool = False) -> Callable[[F], F]:
    return _register(Spec(writes, who, team=team), publish=True)


def procedure(
    topic: str | Callable[..., str] | None = None,
    *,
    who: Who = Who.BOTS,
    team: bool = False,
    publish: bool = True,
) -> Callable[[F], F]:
    """Publish a procedure. `topic` wakes it early, and may be a function of its arguments."""
    return _register(Spec(True, who, True, topic, team), publish=publish)


def reading(function: F) -> F:
    """Mark an internal function as read-only, so it takes no write lock. No agent may call it."""
    return unpublished(writes=False, who=Who.PERSON)(function)


def unpublished(*, writes: bool, who: Who, team: bool = False) -> Callable[[F], F]:
    """Let agents call a function through `Caller`, without publishing it in any interface."""
    return _register(Spec(writes, who, team=team), publish=False)


def _register(spec: Spec, *, publish: bool) -> Callable[[F], F]:
    def register(function: F) -> F:
        SPECS[function] = spec
        if publish and PUBLISHED.setdefault(function.__name__, function) is not function:
            raise ValueError(f"There is already an operation named {function.__name__!r}.")
        return function

    return register
