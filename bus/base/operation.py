"""How a function becomes an operation: one that every interface can reach by its name.

An operation takes a `Tx` and runs in it. A procedure takes a `Caller` and makes several
transactions; between them it yields the longest that it may sleep.
"""

from collections.abc import Callable, Generator
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
Steps = Generator[float, None, T]


class Who(Enum):
    BOTS = auto()  # anyone, even a bot that came in by its token
    LOCAL = auto()  # the person, and bots that could open the database anyway
    PERSON = auto()


class Spec(NamedTuple):
    writes: bool = True
    who: Who = Who.PERSON
    procedure: bool = False
    topic: str | Callable[..., str] | None = None


SPECS: dict[Callable[..., Any], Spec] = {}
PUBLISHED: dict[str, Callable[..., Any]] = {}


def operation(*, writes: bool = False, who: Who = Who.BOTS) -> Callable[[F], F]:
    return _register(Spec(writes, who), publish=True)


def procedure(
    topic: str | Callable[..., str] | None = None, *, who: Who = Who.BOTS
) -> Callable[[F], F]:
    """`topic` cuts its sleeps short. It may be a function of the procedure's arguments."""
    return _register(Spec(True, who, True, topic), publish=True)


def reading(function: F) -> F:
    """Marks a function that is no operation as needing no turn to write. No agent may call it."""
    return unpublished(writes=False, who=Who.PERSON)(function)


def unpublished(*, writes: bool, who: Who) -> Callable[[F], F]:
    """Opens a function to agents through `Caller`, without giving it a name in any interface."""
    return _register(Spec(writes, who), publish=False)


def _register(spec: Spec, *, publish: bool) -> Callable[[F], F]:
    def register(function: F) -> F:
        SPECS[function] = spec
        if publish:
            PUBLISHED[function.__name__] = function
        return function

    return register
