"""Asking a person, and their answer. There is no deadline, and a question outlives its asker."""

import json
import re
from collections.abc import Sequence

from sqlalchemy import select

from bus import boards, leases, lookup, moves, outbox, tasks, waiting, waits, workflow
from bus import decisions as records
from bus.caller import Caller
from bus.decisions import Decision, DecisionKind
from bus.errors import Invalid, NotFound, Refused, suggest
from bus.lookup import Ref
from bus.models import DECISION, TASK
from bus.operation import Steps, Who, operation, procedure
from bus.states import Kind, Role, State, Status, Topic
from bus.store.sql import Row, arg, limited
from bus.store.transaction import Tx

APPROVE, REQUEST_CHANGES, CANCEL = REVIEW_CHOICES = ("Approve", "Request changes", "Cancel")
MOST_CHOICES = 20
MOST_OPEN = 20  # on one task
_ALSO_CALLED = {"changes": REQUEST_CHANGES, "skip": CANCEL, "back": "Send back"}

_NEWEST_FIRST = select(DECISION).order_by(DECISION.c.id.desc())
_LATEST = limited(_NEWEST_FIRST)
_OPEN = limited(_NEWEST_FIRST.where(records.IS_OPEN))
_UNHEARD = _NEWEST_FIRST.where(
    DECISION.c.asker == arg("asker"),
    DECISION.c.text == arg("text"),
    DECISION.c.status != Status.CANCELLED,
    ~DECISION.c.seen,
)


@operation(writes=True)
def question(tx: Tx, text: str, choices: Sequence[str] = ()) -> Decision:
    """Ask a person. Asking again, before the answer has been heard, gives the same question."""
    choices = list(dict.fromkeys(choice.strip() for choice in choices))
    if len(choices) > MOST_CHOICES or not all(0 < len(choice) <= 200 for choice in choices):
        raise Invalid(f"A question takes up to {MOST_CHOICES} choices, of up to 200 characters.")
    return _ask(tx, "question", text, choices, None)


@operation(writes=True)
def review(tx: Tx, plan: str, title: str = "") -> Decision:
    """Ask a person to approve a plan, or to say what should change."""
    if not plan.strip():
        raise Invalid("The plan is empty.")
    outbox.check_size(tx, plan, "plan")
    heading = title.strip() or plan.strip()[:200].partition("\n")[0].lstrip("# ")
    return _ask(tx, "review", f"Review the plan: {heading}", REVIEW_CHOICES, plan)


@procedure(Topic.ANSWER)
def await_decision(caller: Caller, id: int, timeout: float | None = None) -> Steps[Decision]:
    """The decision once it is made, or still pending when `timeout` runs out."""
    return waiting.until_ended(
        caller,
        timeout,
        look=lambda _: caller(decision, id),
        begin=lambda tx, known: waits.begin(tx, decision_id=known),
        acknowledge=_acknowledge,
    )


@operation()
def decision(tx: Tx, id: Ref) -> Decision:
    """One decision, by its number or by the task that waits for it."""
    return records.view(_find(tx, id))


@operation(who=Who.LOCAL)
def decisions(tx: Tx, all: bool = False, limit: int = 100) -> list[Decision]:
    """What waits for a person or, with `all`, the latest of every kind. The oldest come first."""
    return [*map(records.view, reversed(tx.all(_LATEST if all else _OPEN, limit=max(limit, 0))))]


@operation(writes=True, who=Who.PERSON)
def decide(tx: Tx, id: Ref, answer: str, feedback: str = "") -> Decision:
    """Answer a question, review a plan, or pass a gate. Only the first answer counts."""
    row = _find(tx, id)
    if row.status != Status.PENDING:
        how = f"decided by {row.decided_by}: {row.answer}" if row.answer else "withdrawn"
        raise Refused(f"Decision {row.id} is already {how}"[:300] + ".")
    if not answer.strip():
        raise Invalid("The answer is empty.")
    outbox.check_size(tx, answer + feedback, "answer")
    task, choices = tx.get(TASK, row.task_id), json.loads(row.choices)
    chosen = _choice(answer, choices, row.kind)
    if row.kind == "review" and not chosen:
        chosen, feedback = REQUEST_CHANGES, f"{answer}\n{feedback}".strip()
    if row.kind == "gate":
        if not chosen:
            raise Invalid(
                f"{answer[:80]!r} is not one of this gate's choices. {suggest('', choices)}"
            )
        workflow.decide(tx, task, row, chosen, feedback)
    else:
        if chosen == REQUEST_CHANGES and row.kind == "review" and not feedback.strip():
            raise Invalid("Say what should change, as feedback.")
        records.close(tx, task, row.id, chosen or answer, feedback or None)
        carrier = task.kind == Kind.REQUEST and not task.assignee  # it only carried the question
        done = boards.layout(tx, task.board_id).by_role.get(Role.DONE) if carrier else None
        changes = moves.to(tx, done, by_itself=True) | {"rest": State.DONE} if done else {}
        tasks.settle(tx, task, questions=task.questions - 1, **changes)
    return records.view(tx.get(DECISION, row.id))


def _ask(
    tx: Tx, kind: DecisionKind, text: str, choices: Sequence[str], plan: str | None
) -> Decision:
    if not text.strip():
        raise Invalid("The question is empty.")
    outbox.check_size(tx, text, "question")
    run, task = lookup.own_run(tx), lookup.own_task(tx)
    message_id = run and leases.require_live(run).message_id
    asked = _UNHEARD.where(DECISION.c.task_id == task.id) if task else _UNHEARD
    for row in tx.all(asked, asker=tx.actor.name, text=text):
        if (row.message_id, row.document, json.loads(row.choices)) == (
            message_id,
            plan,
            [*choices],
        ):
            return records.view(row)
    task = task or _carrier(tx, text)
    if task.questions >= MOST_OPEN:
        raise Refused(f"{MOST_OPEN} questions on this card are waiting for an answer already.")
    task = tasks.settle(tx, task, questions=task.questions + 1)
    id = records.open(tx, task, kind, text, choices, message_id=message_id, document=plan)
    return records.view(tx.get(DECISION, id))


def _carrier(tx: Tx, text: str) -> Row:
    """A card for a question from someone who has none."""
    board = boards.ensure(tx, None)
    column = (
        None if board.workflow == "staged" else boards.layout(tx, board.id).by_role.get(Role.REVIEW)
    )
    return tx.get(TASK, tasks.create(tx, Kind.REQUEST, text, board, column=column))


def _find(tx: Tx, id: Ref) -> Row:
    if number := re.fullmatch(r"[dD]?([0-9]{1,18})", str(id).strip()):
        row = tx.get(DECISION, int(number[1]))
        if not row or (tx.actor.confined and row.asker != tx.actor.name):
            raise NotFound(f"There is no decision {id}.")
        return row
    rows = tx.all(records.OPEN_ON_TASK, task_id=lookup.task(tx, id).id)
    if len(rows) > 1:
        raise Invalid(
            f"{id} waits for decisions {', '.join(str(row.id) for row in rows)}. Name one."
        )
    if not rows:
        raise NotFound(f"{id} waits for no decision.")
    return _find(tx, rows[0].id)


def _choice(answer: str, choices: list[str], kind: DecisionKind) -> str | None:
    word = answer.strip().casefold()
    if kind != "question":
        word = word.replace("-", " ").replace("_", " ").rstrip(".!")
        word = _ALSO_CALLED.get(
            word, choices[0] if word in ("yes", "approved") else word
        ).casefold()
    return next((choice for choice in choices if choice.casefold() == word), None)


def _acknowledge(tx: Tx, id: int) -> None:
    waits.end_all_for(tx, decision_id=id)
    if (row := tx.get(DECISION, id)) and row.asker == tx.actor.name:
        tx.update(DECISION, id, seen=True)
