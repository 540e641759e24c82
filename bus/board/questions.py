"""Operations to ask a person and to answer. A question has no deadline, and outlives its run."""

import json
import re
from collections.abc import Sequence
from typing import Any, Literal

import bus.core.decisions
from bus.base.operation import Steps, Who, operation, procedure
from bus.base.permissions import Answer
from bus.base.states import Kind, Role, State, Status, Topic
from bus.base.text import one_line
from bus.board import finishing, move_requests
from bus.core import access, boards, current, lookup, moves, tasks
from bus.core.caller import Caller
from bus.core.decisions import MAX_OPEN, Decision, DecisionKind
from bus.core.lookup import Ref
from bus.errors import Forbidden, Invalid, NotFound, Refused
from bus.queue import fan_out, outbox, waiting
from bus.staged import offers, transitions
from bus.staged.gates import SEND_BACK
from bus.store.models import A2A_TASK, DECISION, OUTBOX, TASK, DecisionRow, TaskRow
from bus.store.rows import only
from bus.store.sql import arg, limited
from bus.store.transaction import Tx
from bus.work import leases, permissions

Addressee = Literal["person", "sender"]
APPROVE, REQUEST_CHANGES, CANCEL = REVIEW_CHOICES = ("Approve", "Request changes", "Cancel")
MAX_CHOICES = 20
MOST_SEARCHED = 1000  # of the newest decisions, for those under one task
_YES_WORDS = ("yes", "approved")  # these mean the first choice
_SYNONYMS = {"changes": REQUEST_CHANGES, "skip": CANCEL, "back": SEND_BACK, "no": Answer.DENY}

_NEWEST_FIRST = DECISION.select().order_by(DECISION.c.id.desc())
_IN_SCOPE = _NEWEST_FIRST.where(access.task_in_scope(DECISION.c.task_id))
_LATEST = limited(_IN_SCOPE)
_OPEN = limited(_IN_SCOPE.where(bus.core.decisions.IS_OPEN))
_UNSEEN = _NEWEST_FIRST.where(
    DECISION.c.asker == arg("asker"),
    DECISION.c.text == arg("text"),
    DECISION.c.status != Status.CANCELLED,
    ~DECISION.c.seen,
)
_UNSEEN_ON_TASK = _UNSEEN.where(DECISION.c.task_id == arg("task_id"))
_UNSEEN_ON_BOARD = _UNSEEN.join(TASK, TASK.c.id == DECISION.c.task_id).where(
    TASK.c.board_id == arg("board_id")
)
_CAUSE = only(OUTBOX.select(), "task_id", "cause_id").where(OUTBOX.c.id == arg("id"))
_FRONT_MATTER = re.compile(r"\A---\s*\n.*?\n---", re.DOTALL)


@operation(writes=True, team=True)
def question(
    tx: Tx,
    text: str,
    choices: Sequence[str] = (),
    origin: dict[str, Any] | None = None,
    to: Addressee = "person",
) -> Decision:
    """Ask a person a question. Until its answer is read, asking again returns the same one.

    `origin` is the chat to ask it in. With `to` as "sender", an agent that sent the caller's
    message over A2A is asked instead.
    """
    choices = list(dict.fromkeys(choice.strip() for choice in choices))
    if len(choices) > MAX_CHOICES or not all(0 < len(choice) <= 200 for choice in choices):
        raise Invalid(f"A question takes up to {MAX_CHOICES} choices, of up to 200 characters.")
    return _ask(tx, "question", text.strip(), choices, None, origin, to)


@operation(writes=True, team=True)
def review(tx: Tx, plan: str, title: str = "", origin: dict[str, Any] | None = None) -> Decision:
    """Ask a person to approve a plan, or to say what should change. `origin` is the chat for it."""
    if not plan.strip():
        raise Invalid("The plan is empty.")
    outbox.check_size(tx, plan, "plan")
    opening = _FRONT_MATTER.sub("", plan.lstrip()[:2000]).lstrip()
    heading = one_line(title.strip() or opening.partition("\n")[0].lstrip("# "), 200)
    return _ask(tx, "review", f"Review the plan: {heading}", REVIEW_CHOICES, plan, origin)


@procedure(Topic.ANSWER, team=True)
def await_decision(caller: Caller, id: int, timeout: float | None = None) -> Steps[Decision]:
    """Wait for a decision and return it. It is still pending if `timeout` runs out first."""
    return waiting.until_ended(
        caller,
        timeout,
        look=lambda _: caller(decision, id),
        record=lambda tx, known: waiting.begin(tx, decision_id=known),
        acknowledge=_acknowledge,
    )


@operation()
def decision(tx: Tx, id: Ref) -> Decision:
    """Show one decision, given its number or the task that waits for it."""
    return bus.core.decisions.view(_find(tx, id))


@operation(who=Who.LOCAL)
def decisions(
    tx: Tx, all: bool = False, limit: int = 100, under: Sequence[Ref] | Ref | None = None
) -> list[Decision]:
    """List the open decisions, oldest first. With `all`, include those that have ended.

    With `under`, list only those of these tasks and of the work that they have delegated.
    """
    limit, refs = max(limit, 0), [under] if isinstance(under, int | str) else under or ()
    above = {task.id for ref in refs for task in fan_out.members(tx, lookup.task(tx, ref))}
    most = MOST_SEARCHED if above else limit
    rows = tx.all(_LATEST if all else _OPEN, limit=most, scope=access.scope(tx))
    rows = [row for row in rows if not above or _is_under(tx, row, above)][:limit]
    return [*map(bus.core.decisions.view, reversed(rows))]


@operation(writes=True, who=Who.PERSON, team=True)
def decide(tx: Tx, id: Ref, answer: str, feedback: str = "") -> Decision:
    """Answer a question, a review, a gate or a permission. Only the first answer counts."""
    row = _find(tx, id)
    if row.status != Status.PENDING:
        how = row.answer and f"decided by {row.decided_by}: {one_line(row.answer, 200)}"
        raise Refused(f"Decision {row.id} is already {how or 'withdrawn'}.")
    if not answer.strip():
        raise Invalid("The answer is empty.")
    outbox.check_size(tx, answer + feedback, "answer")
    answer, feedback = _parse_answer(row, answer.strip(), feedback.strip())
    task = tx.require(TASK, row.task_id)
    if row.column_id:
        move_requests.decide(tx, task, row, answer, feedback)
    elif offers.stamp_of(row) and answer != SEND_BACK:
        finishing.answer_offer(tx, task, row, answer, feedback)
    elif row.kind == "gate":
        transitions.decide(tx, task, row, answer, feedback)
    elif row.kind == "permission":
        permissions.decide(tx, task, row, answer, feedback)
    else:
        bus.core.decisions.close(tx, task, row.id, answer, feedback or None)
        tasks.settle(tx, task, questions=task.questions - 1, **_finish_card(tx, task))
    return bus.core.decisions.view(tx.require(DECISION, row.id))


def is_choice(answer: str, decision: Decision) -> bool:
    return bool(_match_choice(answer.strip(), decision.choices, decision.kind))


def is_feedback(answer: str, choices: list[str]) -> bool:
    """Whether an answer to a review or at a gate is a sentence, rather than one of the choices.

    A single word is more likely a typo, and an answer cannot be taken back.
    """
    is_sentence = len(answer.split()) > 1 or not answer.isascii()
    return is_sentence and not _match_choice(answer.strip(), choices, "gate")


def _parse_answer(row: DecisionRow, answer: str, feedback: str) -> tuple[str, str]:
    """Return the answer, spelt as its choice is, and the feedback. A question takes any answer."""
    choices = json.loads(row.choices)
    chosen = _match_choice(answer, choices, row.kind)
    if row.kind == "question":
        return chosen or answer, feedback
    if row.kind == "review" and is_feedback(answer, choices):
        return REQUEST_CHANGES, f"{answer}\n{feedback}".strip()
    if not chosen:
        raise Invalid(f"{answer[:80]!r} is not one of the choices: {', '.join(choices)}.")
    if chosen == REQUEST_CHANGES and not feedback:
        raise Invalid("Say what should change, as feedback.")
    return chosen, feedback


def _ask(
    tx: Tx,
    kind: DecisionKind,
    text: str,
    choices: Sequence[str],
    plan: str | None,
    origin: dict[str, Any] | None,
    to: Addressee = "person",
) -> Decision:
    if origin:
        if not access.is_unconfined(tx):
            raise Forbidden("A bot's token cannot name a chat to ask in.")
        access.refuse_teammate(tx.actor, "name a chat to ask in")
        access.chat_of(origin, tx.actor.name)  # refuses what is no chat
    if not text.strip():
        raise Invalid("The question is empty.")
    outbox.check_size(tx, text, "question")
    run, task = current.own_run(tx), lookup.own_task(tx)
    message_id = leases.require_live(run).message_id if run else None
    served = tx.get(A2A_TASK, message_id) if to == "sender" else None
    put_to = served.caller if served else None
    where = {"asker": tx.actor.name, "text": text}
    if task:
        asked = tx.all(_UNSEEN_ON_TASK, task_id=task.id, **where)
    else:  # askers in different projects may share a name, but must not share an answer
        asked = tx.all(_UNSEEN_ON_BOARD, board_id=boards.ensure(tx, None).id, **where)
    same = (message_id, plan, json.dumps(list(choices), ensure_ascii=False), put_to)
    for row in asked:
        is_same = (row.message_id, row.document, row.choices, row.put_to) == same
        if is_same and _in_own_conversation(tx, row):
            return bus.core.decisions.view(row)
    task = task or _create_card(tx, text)
    if task.questions >= MAX_OPEN:
        raise Refused(f"{MAX_OPEN} questions on this card are waiting for an answer already.")
    task = tasks.settle(tx, task, questions=task.questions + 1)
    id = bus.core.decisions.open(
        tx,
        task,
        kind,
        text,
        choices,
        message_id=message_id,
        document=plan,
        origin=origin,
        put_to=put_to,
    )
    return bus.core.decisions.view(tx.require(DECISION, id))


def _is_under(tx: Tx, decision: DecisionRow, above: set[int]) -> bool:
    """Whether a decision is on one of the tasks, or comes of a message that one of them caused."""
    task_id, cause_id = decision.task_id, decision.message_id
    while task_id not in above and (message := tx.one(_CAUSE, id=cause_id)):
        task_id, cause_id = message.task_id, message.cause_id
    return task_id in above


def _in_own_conversation(tx: Tx, decision: DecisionRow) -> bool:
    """Whether it was asked in the caller's conversation. If not, it is a different question."""
    return tx.require(TASK, decision.task_id).private_to == access.conversation(tx)


def _create_card(tx: Tx, text: str) -> TaskRow:
    """Create a card to hold the question of an asker that has no card."""
    board = boards.ensure(tx, None)
    role = Role.TODO if board.workflow == "staged" else Role.REVIEW  # staged review runs a bot
    column = boards.layout(tx, board.id).by_role.get(role)
    return tx.require(TASK, tasks.create(tx, Kind.REQUEST, text[:1000], board, column=column))


def _finish_card(tx: Tx, task: TaskRow) -> dict[str, Any]:
    """Return the changes that finish a card, if it was created only to hold a question."""
    if task.kind != Kind.REQUEST or task.assignee:
        return {}
    done = boards.layout(tx, task.board_id).by_role.get(Role.DONE)
    added_column = not boards.role_of(tx, task)  # a person put it there, so it stays
    move = moves.to_column(tx, done, by_itself=True) if done and not added_column else {}
    return {"idle_state": State.DONE} | move


def _find(tx: Tx, id: Ref) -> DecisionRow:
    if number := re.fullmatch(r"[dD]?([0-9]{1,18})", str(id).strip()):
        row = tx.get(DECISION, int(number[1]))
        if not row or not access.may_read_decision(tx, row):
            raise NotFound(f"There is no decision {id}.")
        return row
    rows = tx.all(bus.core.decisions.OPEN_ON_TASK, task_id=lookup.task(tx, id).id)
    if len(rows) > 1:
        numbers = ", ".join(str(row.id) for row in rows)
        raise Invalid(f"{id} waits for decisions {numbers}. Name one.")
    if not rows:
        raise NotFound(f"{id} waits for no decision.")
    return _find(tx, rows[0].id)


def _match_choice(answer: str, choices: list[str], kind: str) -> str | None:
    if answer in choices:
        return answer
    word = answer.casefold()
    if kind != "question":
        word = word.replace("-", " ").replace("_", " ").rstrip(".!")
        word = (choices[0] if word in _YES_WORDS else _SYNONYMS.get(word, word)).casefold()
    return next((choice for choice in choices if choice.casefold() == word), None)


def _acknowledge(tx: Tx, id: int) -> None:
    waiting.end_all_for(tx, decision_id=id)
    if (row := tx.get(DECISION, id)) and row.asker == tx.actor.name:
        tx.update(DECISION, id, seen=True)
