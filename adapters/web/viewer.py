"""Who is looking at a page. Its `Caller` and its template both take them from here."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from bus.app import operation_named
from bus.base.actor import Actor
from bus.base.operation import SPECS
from bus.core import access
from bus.core.caller import Caller
from bus.errors import Forbidden

_NOBODY = Actor("nobody", confined=True, read_only=True)
_viewer = ContextVar("viewer", default=_NOBODY)


def current() -> Actor:
    return _viewer.get()


@contextmanager
def acting_as(actor: Actor | None) -> Iterator[None]:
    before = _viewer.set(actor or _NOBODY)
    try:
        yield
    finally:
        _viewer.reset(before)


def may(operation: str) -> bool:
    """Whether the viewer may call an operation, so that a page offers nothing that is refused."""
    function = operation_named(operation)
    try:
        access.admit(current(), function, SPECS[function])
    except Forbidden:
        return False
    return True


class ViewersCaller(Caller):
    """Acts as whoever made the request, so that no page can use the operator's rights by mistake."""

    @property
    def actor(self) -> Actor:
        return current()

    @actor.setter
    def actor(self, _: Actor) -> None:
        pass
