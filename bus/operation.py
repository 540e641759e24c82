"""How a function becomes an operation: one that every interface can reach by its name.

An operation takes a `Tx` and runs in it. A procedure takes a `Caller` and makes several
transactions; between them it yields the longest that it may sleep.
"""

from collections.abc import Callable, Generator
from enum import Enum, auto
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

from bus.errors import NotFound, suggest
from bus.states import Topic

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
    who: Who = Who.BOTS
    procedure: bool = False
    topic: Topic | Callable[..., str] | None = None


SPECS: dict[Callable[..., Any], Spec] = {}
_BY_NAME: dict[str, Callable[..., Any]] = {}


def operation(*, writes: bool = False, who: Who = Who.BOTS) -> Callable[[F], F]:
    return _publish(Spec(writes, who))


def procedure(
    topic: Topic | Callable[..., str] | None = None, *, who: Who = Who.BOTS
) -> Callable[[F], F]:
    """`topic` cuts its sleeps short. It may be a function of the procedure's arguments."""
    return _publish(Spec(True, who, True, topic))


def reading(function: F) -> F:
    """Marks a function that is no operation as needing no turn to write."""
    SPECS[function] = Spec(writes=False)
    return function


def _publish(spec: Spec) -> Callable[[F], F]:
    def register(function: F) -> F:
        SPECS[function] = spec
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
