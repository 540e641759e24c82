"""Turn what a handler returned or raised into the ending of its attempt."""

from traceback import TracebackException

from bus.api.jobs import BaseJob
from bus.base.states import Outcome
from bus.errors import Invalid
from bus.work import leases, pulling
from bus.work.leases import Claim
from bus.work.pulling import Ending

LONGEST_PART = 3900  # characters of an error and of its traceback, so that a run keeps both whole


def of(job: BaseJob, answer: object, error: BaseException | None, bot: pulling.Identity) -> Ending:
    run = job._claim.run
    if error is not None:
        return Ending(run, Outcome.FAILED, _with_traceback(error))
    try:
        text = job._text_of(answer)
    except Invalid as invalid:
        return Ending(run, Outcome.UNUSABLE, str(invalid))
    if fault := pulling.fault_in(text, bot):
        return Ending(run, Outcome.UNUSABLE, fault)
    return Ending(run, Outcome.ANSWERED, text)


def released(claim: Claim) -> Ending:
    return Ending(claim.run, Outcome.RELEASED, pulling.NOT_STARTED)


def one_call_of(endings: list[Ending]) -> list[Ending]:
    """Return as many of the first endings as one request can carry, and at least one."""
    room = leases.MAX_BATCH_CHARS
    for count, ending in enumerate(endings):
        if (room := room - len(ending.text)) < 0 and count:
            return endings[:count]
    return endings


def describe(error: BaseException) -> str:
    """Return an error's type and message, even if its `__str__` raises."""
    return f"{type(error).__name__}: {TracebackException(type(error), error, None)}"


def _with_traceback(error: BaseException) -> str:
    frames = error.__traceback__ and error.__traceback__.tb_next  # the first is the bus's own
    lines = "".join(TracebackException(type(error), error, frames).format())
    text = f"{describe(error)[:LONGEST_PART]}\n\n{lines[-LONGEST_PART:].rstrip()}"
    return text.encode(errors="replace").decode()
