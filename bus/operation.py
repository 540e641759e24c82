"""How a function becomes an operation: one that every interface can reach by its name.

An operation takes a `Tx` and runs in it. A procedure takes a `Caller` and makes several
transactions; between them it yields the longest that it may sleep.
"""

from collections.abc import Callable, Generator
from enum import Enum, auto
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

from bus.errors import NotFound, suggest

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
Steps = Generator[float, None, T]

# The modules that declare operations, the most called first.
SUBJECTS = (
    "messages",
    "waiting",
    "status",
    "threads",
    "context",
    "interactive",
    "leases",
    "board",
    "cards",
    "composing",
    "columns",
    "steering",
    "asking",
    "outlook",
    "staging",
    "versions",
    "events",
    "logs",
    "deliveries",
    "maintenance",
    "sessions",
    "tokens",
    "crossbot",
)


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
_BY_NAME: dict[str, Callable[..., Any]] = {}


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
            _BY_NAME[function.__name__] = function
        return function

    return register


def named(name: str) -> Callable[..., Any]:
    """Imports no more subjects than it takes to find the operation."""
    for subject in SUBJECTS:
        if name in _BY_NAME:
            break
        import_module(f"bus.{subject}")
    if name not in _BY_NAME:
        raise NotFound(f"There is no operation {name!r}. {suggest(name, _BY_NAME)}")
    return _BY_NAME[name]


def everything() -> dict[str, Callable[..., Any]]:
    for subject in SUBJECTS:
        import_module(f"bus.{subject}")
    return _BY_NAME
