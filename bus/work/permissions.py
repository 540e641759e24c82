"""Answer an agent's request to use a tool."""

from typing import NamedTuple

from bus.base.permissions import PermissionRequest, Verdict
from bus.store.transaction import Tx
from bus.work.assignments import Assignment


class Pending(NamedTuple):
    """A person has been asked. Ask again when the run is nudged, or after `seconds`."""

    seconds: float


def ask(tx: Tx, job: Assignment, request: PermissionRequest) -> Verdict | Pending:
    """Return the verdict on a request. Asking again about the same request opens nothing new."""
    return Verdict(False, "Nobody is there to allow that.")
