"""The state and the methods that `Job` and `AsyncJob` share."""

from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from json import JSONDecoder
from typing import TYPE_CHECKING, Any, cast

from bus.api import drafts, values
from bus.api.drafts import Attachments, Duration
from bus.api.links import Link
from bus.api.values import File, Message
from bus.errors import Invalid, Stale
from bus.work import leases, messages
from bus.work.leases import Claim

if TYPE_CHECKING:
    import typing_extensions
    from typing_extensions import TypeForm

    Value = typing_extensions.TypeVar("Value", default=Any)

# The job that this thread or task is handling. It is the cause of what its bot sends on its bus.
current_job: ContextVar["BaseJob | None"] = ContextVar("current_job", default=None)


class BaseJob:
    """A message that this bot has claimed."""

    _ending: Coroutine[Any, Any, object] | None = None  # from an async `reply` or `fail`

    def __init__(self, bus: Any, claim: Claim) -> None:
        self.id = claim.id
        self.task = claim.task
        self.from_bot = claim.from_bot
        self.subject = claim.subject
        self.body = claim.body
        self.attempt = claim.attempt
        self.schema = claim.schema
        self.rejected = claim.rejected
        self.settled = False
        self.bus = bus
        self._link: Link = bus._own_link
        self._claim = claim

    def __repr__(self) -> str:
        return f"<Job {self.id} from {self.from_bot}, attempt {self.attempt}>"

    @property
    def files(self) -> list[File]:
        return [File.of(self._link, file) for file in self._claim.files]

    def json(self, kind: "TypeForm[Value]" = values.NO_TYPE) -> "Value":
        """Parse the message as JSON, or as a type that pydantic validates."""
        text, what = self.body.lstrip("\ufeff \t\r\n"), f"Message {self.id}"
        try:
            value, end = JSONDecoder().raw_decode(text)
        except (ValueError, RecursionError) as error:
            raise Invalid(f"{what} is not JSON: {error}.") from None
        # The answers that it comes after follow it, each under a heading.
        if (rest := text[end:].lstrip()) and not rest.startswith("[The answer of "):
            raise Invalid(f"{what} is not JSON: there is more after the first value.")
        return cast("Value", value if kind is None else values.from_json(text[:end], kind, what))

    def _text_of(self, answer: object) -> str:
        """Return an answer as it is stored. With a schema, any value goes as JSON."""
        if isinstance(answer, str):
            is_bare = (
                self.schema and self.schema.get("type") == "string" and not answer.startswith('"')
            )
            return values.as_json(answer, "answer") if is_bare else answer
        if self.schema is not None or values.is_structured(answer):
            return values.as_json(answer, "answer")
        if answer is None:
            return ""
        raise Invalid(
            f"The handler returned {type(answer).__name__}, "
            "not text, a dict, a list, a dataclass or a pydantic model."
        )


def reply(job: BaseJob, text: object = "", *, files: Attachments = ()) -> Message:
    """Answer the job, with text or with what goes as JSON."""
    link, text = job._link, job._text_of(text)
    with _settling(job):
        ids = drafts.upload(link, files)
        return Message.of(link, link(messages.reply, job.id, text, job._claim.run, files=ids))


def fail(job: BaseJob, error: str, *, retry: bool = True) -> None:
    """Fail this attempt. Without `retry`, the message fails for good."""
    with _settling(job):
        job._link(leases.fail, job._claim.run, error, retry)


def renew(job: BaseJob, lease: Duration | None = None) -> None:
    """Extend the lease, counting from now. `work` does this by itself."""
    job._link(leases.renew, job._claim.run, drafts.seconds(lease))


@contextmanager
def _settling(job: BaseJob) -> Iterator[None]:
    """Settle the job, unless an error (such as too large an answer) leaves it claimed."""
    try:
        yield
    except Stale:
        job.settled = True
        raise
    job.settled = True
