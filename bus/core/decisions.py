"""Questions, reviews, gates and permissions. Each has an id, so a stale button decides nothing."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, cast

from bus.base.actor import SYSTEM
from bus.base.permissions import Answer, Verdict
from bus.base.states import EventKind, Outcome, Status, Topic
from bus.base.times import format_duration
from bus.core import card_texts, events, lookup
from bus.store import kv
from bus.store.models import DECISION, RUN, DecisionRow, RunRow, TaskRow
from bus.store.sql import arg
from bus.store.transaction import Tx

DecisionKind = Literal["question", "review", "gate", "permission"]
MAX_OPEN = 20  # on one task


class Permission(NamedTuple):
    """What is kept of a request to use a tool, besides the text that a person reads."""

    rules: list[str]  # the narrowest that cover it
    setting: str  # where "always" adds them
    wait: float
    digest: str
    host: str
    stage: str | None


@dataclass(frozen=True, slots=True)
class Decision:
    id: int
    task: str
    kind: DecisionKind
    asker: str
    text: str
    choices: list[str]
    document: str | None  # the plan under review, or a requested edit or tool's arguments
    status: Status
    answer: str | None
    feedback: str | None
    decided_by: str | None
    created_at: float
    decided_at: float | None
    put_to: str | None = None  # the A2A caller that is to answer, in place of a person
    # Only for a permission:
    rules: list[str] = field(default_factory=list)  # what "task" and "always" would allow
    setting: str | None = None  # where "always" would add them
    expires_at: float | None = None  # when it is denied, if nobody has answered


IS_OPEN = DECISION.c.status == Status.PENDING
OF_TASK = DECISION.select().where(DECISION.c.task_id == arg("task_id")).order_by(DECISION.c.id)
OPEN_ON_TASK = OF_TASK.where(IS_OPEN)
ANSWERED_UNSEEN = (DECISION.c.status == Status.DONE) & ~DECISION.c.seen
FOR_MESSAGE = OF_TASK.where(DECISION.c.message_id == arg("message_id"))
_OPEN_FOR_MESSAGE = FOR_MESSAGE.where(IS_OPEN)
_DENIED = FOR_MESSAGE.where(DECISION.c.kind == "permission", DECISION.c.answer == Answer.DENY)
_OUTSTANDING = FOR_MESSAGE.where(
    IS_OPEN | (ANSWERED_UNSEEN & (DECISION.c.decided_at > arg("since")))
)


def open(
    tx: Tx,
    task: TaskRow,
    kind: DecisionKind,
    text: str,
    choices: Sequence[str],
    *,
    message_id: int | None = None,
    gate: str | None = None,
    column_id: int | None = None,
    document: str | None = None,
    permission: str | None = None,
    asker: str | None = None,
    origin: dict[str, Any] | None = None,
    put_to: str | None = None,
) -> int:
    id = tx.insert(
        DECISION,
        task_id=task.id,
        message_id=message_id,
        kind=kind,
        gate=gate,
        column_id=column_id,
        asker=asker or tx.actor.name,
        created_at=tx.now,
        text=text,
        choices=json.dumps(list(choices), ensure_ascii=False),
        document=document,
        permission=permission,
        put_to=put_to,
    )
    event = EventKind.GATED if kind == "gate" else EventKind.BLOCKED
    events.emit(tx, event, task, text, decision_id=id, actor=asker, origin=origin)
    return id


def close(tx: Tx, task: TaskRow, id: int, answer: str | None, feedback: str | None = None) -> None:
    """Record the answer to a decision or, with no answer, withdraw it."""
    tx.update(
        DECISION,
        id,
        status=Status.CANCELLED if answer is None else Status.DONE,
        answer=answer,
        feedback=feedback,
        decided_at=tx.now,
        decided_by=tx.actor.name,
    )
    if feedback or (answer and answer not in json.loads(tx.require(DECISION, id).choices)):
        card_texts.touch(tx, task)  # keep the card, as it now holds a person's own words
    tx.wake.add(Topic.ANSWER)
    event = EventKind.WITHDRAWN if answer is None else EventKind.DECIDED
    events.emit(tx, event, task, answer or "", decision_id=id)


def withdraw_questions(tx: Tx, task: TaskRow, message_id: int) -> int:
    """Withdraw the open questions of a message that has ended, and return how many."""
    asked = tx.all(_OPEN_FOR_MESSAGE, task_id=task.id, message_id=message_id)
    for row in asked:
        close(tx, task, row.id, None)
    return len(asked)


def outstanding(tx: Tx, run: RunRow) -> bool:
    """Whether the run's message has an open question, or an unseen answer given during the run."""
    since = run.started_at  # an earlier answer was in its prompt
    return bool(tx.one(_OUTSTANDING, task_id=run.task_id, message_id=run.message_id, since=since))


def denied_earlier(tx: Tx, run: RunRow) -> list[DecisionRow]:
    """Return the message's denied permissions, except those that a turn's own notice names."""
    rows = tx.all(_DENIED, task_id=run.task_id, message_id=run.message_id)
    return [row for row in rows if not _is_in_a_notice(tx, row)]


def _is_in_a_notice(tx: Tx, row: DecisionRow) -> bool:
    user = tx.get(RUN, int(row.used_by.partition(":")[0])) if row.used_by else None
    return bool(user and user.outcome in (None, Outcome.DELEGATED))


def permission_of(row: DecisionRow) -> Permission:
    return kv.from_json(Permission, row.permission or "")


def verdict_of(row: DecisionRow) -> Verdict:
    if row.answer != Answer.DENY:
        return Verdict(True)
    if row.decided_by == SYSTEM.name:
        wait = format_duration(permission_of(row).wait)
        return Verdict(False, f"Nobody allowed that within {wait}. Go on without it.")
    said = f", and said: {row.feedback}" if row.feedback else "."
    return Verdict(False, f"{row.decided_by} denied that{said}")


def view(row: DecisionRow) -> Decision:
    shown = Decision(
        id=row.id,
        task=lookup.task_ref(row.task_id),
        kind=cast(DecisionKind, row.kind),  # the schema checks it
        asker=row.asker,
        text=row.text,
        choices=json.loads(row.choices),
        document=row.document,
        status=Status(row.status),
        answer=row.answer,
        feedback=row.feedback,
        decided_by=row.decided_by,
        created_at=row.created_at,
        decided_at=row.decided_at,
        put_to=row.put_to,
    )
    if not row.permission:
        return shown
    asked = permission_of(row)
    expires_at = row.created_at + asked.wait
    return replace(shown, rules=asked.rules, setting=asked.setting, expires_at=expires_at)
