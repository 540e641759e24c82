"""The methods of `Bus` and `AsyncBus`, each written once. `scripts` makes both forms."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING, Any, Unpack

from bus.admin import costs as cost_reports
from bus.admin import status as reports
from bus.admin.status_types import Report
from bus.api import values, waits
from bus.api.common import BaseBus, J
from bus.api.drafts import Attachments, Duration, Id, Options, draft, ref, seconds, upload
from bus.api.jobs import current_job
from bus.api.links import Link
from bus.api.scripts import Script, wait_for
from bus.api.values import Body, Message
from bus.base.states import Status
from bus.base.text import one_line
from bus.board import questions, traces
from bus.core.checkouts import Changes
from bus.core.merges import Merge
from bus.errors import Invalid, Unanswered, WaitTimeout
from bus.queue import outbox
from bus.search import finding
from bus.work import control, diffs, leases, merging, messages, steering

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from bus.api.values import Answer

AnyBus = BaseBus[Any]
Past = float | str | date | timedelta | None


def send(
    bus: AnyBus, to: str, body: Body, *, returns: object = None, **options: Unpack[Options]
) -> Message:
    """Send a message. `returns` is the type that its answer must fit."""
    link = bus._link
    typed = {} if returns is None else {"returns": returns}
    return Message.of(link, link.send(draft(link, {"to": to, "body": body, **typed, **options})))


def send_many(
    bus: AnyBus, drafts: Iterable[Mapping[str, Any]], *, together: bool = False
) -> list[Message]:
    """Send all of the drafts or none. Each has `to`, `body` and any of `send`'s options.

    With `together`, the board shows them as the children of one card.
    """
    link = bus._link
    return _all(link, link.send_many([draft(link, one) for one in drafts], together))


def ask(
    bus: AnyBus,
    to: str,
    body: Body,
    *,
    returns: "TypeForm[Answer]" = values.NO_TYPE,
    timeout: Duration | None = None,
    **options: Unpack[Options],
) -> "Script[Answer]":
    """Send a message and return its answer. Raise `Unanswered` or `WaitTimeout` otherwise."""
    link, limit = bus._link, seconds(timeout)
    request = draft(link, {"to": to, "body": body, "returns": returns, **options})
    sent = link.within(limit).send(request, awaited=limit != 0)
    return (yield from wait(bus, sent.id, limit)).answer(returns)


def wait(bus: AnyBus, id: Id, timeout: Duration | None = None) -> Script[Message]:
    """Wait for a message to end in any way, and return it. May raise `WaitTimeout`."""
    link = bus._link
    message = yield from waits.for_message(link, ref(id), seconds(timeout))
    return Message.of(link, message)


def gather(
    bus: AnyBus, messages: Iterable[Id], timeout: Duration | None = None
) -> Script[list[Message]]:
    """Wait for all of the messages to end, and return them in order, however each ended."""
    return (yield from waits.for_many(bus._link, [*map(ref, messages)], seconds(timeout)))


def first(
    bus: AnyBus,
    messages: Iterable[Id],
    timeout: Duration | None = None,
    *,
    cancel_rest: bool = False,
) -> Script[Message]:
    """Return the first message to be answered. Raise `Unanswered` if all end without an answer."""
    found = yield from waits.for_many(
        bus._link, [*map(ref, messages)], seconds(timeout), any=True, cancel_rest=cancel_rest
    )
    if answered := [message for message in found if message.status is Status.DONE]:
        return min(answered, key=lambda message: message.finished_at or 0)
    fates = (one_line(f"{m.id} to {m.to_bot}: {m.status}. {m.error}", 300) for m in found[:20])
    raise Unanswered("\n".join([f"None of the {len(found)} messages was answered.", *fates]))


def question(
    bus: AnyBus,
    text: str,
    choices: Sequence[str] = (),
    *,
    to: questions.Addressee = "person",
    timeout: Duration | None = None,
) -> Script[str]:
    """Ask a person, and return the answer. Any feedback follows it on a new line.

    With `to="sender"`, an agent that sent the message in hand over A2A is asked instead.
    """
    link, limit = bus._link, seconds(timeout)
    if isinstance(choices, str):
        raise Invalid("choices is a list of texts.")
    id = link(questions.question, text, choices, to=to).id
    asked = yield from wait_for(link, questions.await_decision, id, limit)
    if asked.status is Status.PENDING:
        raise WaitTimeout(f"Decision {id} is still open. Ask the same again to go on waiting.", id)
    if not asked.answer:
        raise Unanswered(f"Decision {id} was withdrawn, as its work has ended.")
    return "\n".join(filter(None, (asked.answer, asked.feedback)))


def claim(
    bus: BaseBus[J], timeout: Duration | None = 0, lease: Duration | None = None
) -> Script[J | None]:
    """Claim this bot's next message under a lease. Return None if none comes in time."""
    found = yield from wait_for(bus._own_link, leases.claim, seconds(timeout), seconds(lease))
    current_job.set(job := bus._job(found) if found else None)
    return job


def inbox(bus: AnyBus, limit: int = 100) -> list[Message]:
    """List this bot's pending messages, the oldest first."""
    return _all(bus._link, bus._link(messages.inbox, limit=limit))


def history(
    bus: AnyBus,
    bot: str | None = None,
    limit: int = 20,
    *,
    since: float | str | datetime | timedelta | None = None,
    status: str | None = None,
) -> list[Message]:
    """List the messages that a bot sent and received, the newest first."""
    if isinstance(since, datetime | timedelta):
        since = since.timestamp() if isinstance(since, datetime) else f"{since.total_seconds():f}s"
    return _all(bus._link, bus._link(messages.history, bot, limit, since=since, status=status))


def search(bus: AnyBus, query: str, limit: int = 20) -> list[finding.Hit]:
    """Find the messages, answers and cards that have all of the words, the newest first."""
    return bus._link.block(finding.search, query, limit)


def reply(bus: AnyBus, id: Id, text: Body, *, files: Attachments = ()) -> Message:
    """Answer a message by its id."""
    link = bus._link
    answered = link(messages.reply, ref(id), _text(text), files=upload(link, files))
    if (job := bus._current_job()) and job.id == answered.id:
        job.settled = True
    return Message.of(link, answered)


def tell(bus: AnyBus, id: Id, text: Body, *, files: Attachments = ()) -> Message:
    """Say something to a task's running turn. Unless it is `joined`, it is a follow-up."""
    link = bus._link
    return Message.of(link, link.block(steering.tell, ref(id), _text(text), upload(link, files)))


def cancel(bus: AnyBus, id: Id) -> list[Message]:
    """Cancel a message, or all of a task's, and the pending ones that they caused."""
    return _all(bus._link, bus._link(control.cancel, ref(id)))


def retry(bus: AnyBus, id: Id, *, force: bool = False) -> Message:
    """Send an ended message again, or run a delayed one now. Return the one to wait for."""
    return Message.of(bus._link, bus._link(control.retry, ref(id), force))


def diff(bus: AnyBus, id: Id, path: str = "", *, since: diffs.Since | None = None) -> diffs.Diff:
    """Return a task's changed files, and up to 64 MiB of its patch. `path` picks a file or folder."""
    return bus._link.block(diffs.diff, ref(id), path, since, limit=diffs.MAX_PIECE)


def merge(
    bus: AnyBus, id: Id, *, into: str | None = None, timeout: Duration | None = None
) -> Script[Merge]:
    """Merge a task's work, and return the merge however it ended. May raise `WaitTimeout`."""
    link, limit = bus._link, seconds(timeout)
    (merge,) = link(merging.merge, [ref(id)], into)
    if not (merge.ended or merge.unserved):
        (merge,) = yield from wait_for(link, merging.await_merges, [merge.task], timeout=limit)
    if not merge.ended:
        raise WaitTimeout(f"{merge.task} {merge.summary}")
    return merge


def keep(bus: AnyBus, id: Id) -> Changes:
    """Mark a task's work as knowingly left unmerged, on its branch."""
    return bus._link(merging.keep, ref(id))


def discard(bus: AnyBus, id: Id) -> merging.Discarded:
    """Stop a task, and have the daemon delete its worktree and branch. It does not ask."""
    return bus._link(merging.discard, ref(id))


def status(bus: AnyBus, bot: str | None = None) -> Report:
    """Report the bus's health, bots, queues and stuck tasks."""
    return bus._link(reports.status, bot)


def trace(bus: AnyBus, id: Id) -> traces.Step:
    """Return the tree of all that a message caused, with each step's time, tokens and cost."""
    return bus._link(traces.trace, ref(id))


def costs(
    bus: AnyBus, since: Past = None, until: Past = None, *, by: cost_reports.By = "bot"
) -> list[cost_reports.Cost]:
    """Add up the tokens and dollars of the runs that ended in a range, by default the last week."""
    return bus._link(cost_reports.costs, _past(since), _past(until), by)


def _past(time: Past) -> float | str | None:
    if isinstance(time, timedelta):
        return f"{time.total_seconds():f}s"
    return time.isoformat() if isinstance(time, date) else time


def _all(link: Link, found: list[outbox.Message]) -> list[Message]:
    return [Message.of(link, message) for message in found]


def _text(body: Body) -> str:
    return body if isinstance(body, str) else values.as_json(body, "text")
