"""Operations on a staged card: advance, reopen, split, edit, verdict and propose."""

from typing import Literal

from sqlalchemy import func, select

from bus.base.operation import Who, operation
from bus.base.states import Kind, Role, Stage
from bus.base.text import one_line
from bus.board import cards, finishing, task_views
from bus.board.task_views import TaskView
from bus.core import access, boards, card_texts, current, lookup, tasks
from bus.core.lookup import Ref
from bus.errors import Forbidden, Invalid, Refused
from bus.queue import outbox
from bus.staged import gates, offers, transitions
from bus.store.models import BOARD, BRIEF, RUN, TASK, RunRow, TaskRow
from bus.store.sql import arg
from bus.store.transaction import Tx
from bus.work import leases

MAX_PROPOSALS = 5

_PROPOSED = select(func.count()).where(BRIEF.c.proposed_by == arg("run_id"))
_OPEN_CARDS = TASK.select().where(
    TASK.c.column_id == arg("column_id"),
    TASK.c.root_id.is_(None),
    ~TASK.c.removed,
    TASK.c.kind == Kind.CARD,
)


@operation(writes=True, who=Who.PERSON, team=True)
def advance(tx: Tx, id: Ref, feedback: str = "", back: bool = False) -> TaskView:
    """Pass the gate that a card waits at or, with `back`, return it with feedback."""
    task = _staged_card(tx, id)
    decision, gate = transitions.open_gate(tx, task), transitions.gate_of(tx, task)
    if not decision or not gate:
        ref = lookup.task_ref(task.id)
        raise Refused(f"{ref} waits at no gate: {_why_no_gate(tx, task, ref)}.")
    if offers.stamp_of(decision) and not back:
        finishing.answer_offer(tx, task, decision, offers.MERGE, feedback)
    else:
        transitions.decide(tx, task, decision, gates.SEND_BACK if back else gate.button, feedback)
    return task_views.recent_view(tx, task.id)


@operation(writes=True, who=Who.PERSON, team=True)
def reopen(tx: Tx, id: Ref) -> TaskView:
    """Move a finished staged card back to Approved."""
    task = _staged_card(tx, id)
    if boards.role_of(tx, task) != Role.DONE:
        raise Refused(f"{lookup.task_ref(task.id)} is not done, so it cannot be reopened.")
    return cards.move(tx, Role.APPROVED, lookup.task_ref(task.id))


@operation(writes=True, who=Who.PERSON, team=True)
def split(tx: Tx, id: Ref, guidance: str = "") -> TaskView:
    """Have the refine bot turn a large card into smaller ones."""
    task = _staged_card(tx, id)
    if task.stage or boards.role_of(tx, task) not in (Role.TODO, Role.REFINE, Role.SCOPED):
        raise Refused("A card can be split while it rests in Backlog, Refine or Scoped.")
    transitions.pass_gate(tx, task, gates.SPLIT, guidance)
    return task_views.recent_view(tx, task.id)


@operation(writes=True, who=Who.LOCAL, team=True)
def edit(
    tx: Tx,
    id: Ref,
    request: str | None = None,
    refined: str | None = None,
    scope: str | None = None,
    base: str | None = None,
) -> TaskView:
    """Edit a card's request, refinement or scope. A changed scope needs approval again.

    When editing one text, pass the text that you began from as `base`. If the card has changed
    since, it keeps its text, the edit is saved as a version, and `notice` says so.
    """
    task = lookup.task(tx, id)
    if not (brief := tx.get(BRIEF, task.id)):
        raise Refused(f"{lookup.task_ref(task.id)} is a {task.kind}, which has no text to edit.")
    given = {"request": request, "refined": refined, "scope": scope}
    edits = {name: text for name, text in given.items() if text is not None}
    if base is not None and len(edits) != 1:
        raise Invalid("With a base, edit one text at a time.")
    if tx.actor.is_agent and transitions.is_approved(brief) and edits.keys() - {"scope"}:
        raise Forbidden("An approved card is judged by its texts, so only a person may edit them.")
    for name, text in edits.items():
        outbox.check_size(tx, text, name)
        if clash := card_texts.save_clash_if_stale(tx, task, name, text, base):
            return task_views.recent_view(tx, task.id, clash)
    transitions.revise(tx, task, **edits)
    return task_views.recent_view(tx, task.id)


@operation(writes=True)
def verdict(tx: Tx, result: Literal["pass", "fail"], findings: str = "") -> TaskView:
    """Report whether the work meets its criteria. It takes effect if this validate run succeeds."""
    run = _require_stage_run(tx, "give a verdict", Stage.VALIDATE)
    outbox.check_size(tx, findings, "findings")
    tx.update(RUN, run.id, verdict=result, findings=findings or None)
    return task_views.recent_view(tx, run.task_id)


@operation(writes=True)
def propose(tx: Tx, title: str, body: str = "") -> TaskView:
    """Propose follow-up work as a card in Backlog. A duplicate title returns the existing card."""
    run = _require_stage_run(tx, "propose work", Stage.DEVELOP, Stage.VALIDATE)
    task = tx.require(TASK, run.task_id)
    layout = boards.layout(tx, task.board_id)
    if not layout.settings.proposals:
        raise Refused(f"Proposals are off (boards.{layout.name}.proposals).")
    title = one_line(title, tasks.LONGEST_TITLE)
    cards.check_texts(tx, title, body)
    for column in layout.columns:
        for card in tx.all(_OPEN_CARDS, column_id=column.id) if column.role != Role.DONE else ():
            if card.title.casefold() == title.casefold() and access.may_see(tx, card):
                return task_views.recent_view(tx, card.id)
    if tx.value(_PROPOSED, run_id=run.id) >= MAX_PROPOSALS:
        raise Refused(f"One run may propose {MAX_PROPOSALS} cards. Put the rest in your answer.")
    board = tx.require(BOARD, task.board_id)
    brief = {"proposed_by": run.id}
    id = transitions.add_card(tx, board, title, body, brief=brief, parent_id=task.id, auto=False)
    return task_views.recent_view(tx, id)


def _why_no_gate(tx: Tx, task: TaskRow, ref: str) -> str:
    if task.stage:
        return f"its {task.stage} stage has not ended. `bus wait {ref}` waits for that"
    if boards.role_of(tx, task) == Role.DONE:
        return f"it is done. `bus reopen {ref}` brings it back"
    column = boards.layout(tx, task.board_id).by_id[task.column_id].name
    return "it is off the board" if task.removed else f"the column {column} has none"


def _staged_card(tx: Tx, id: Ref) -> TaskRow:
    task = lookup.task(tx, id)
    if not task.staged:
        raise Refused(f"{lookup.task_ref(task.id)} is not a card of a staged board.")
    return task


def _require_stage_run(tx: Tx, action: str, *stages: Stage) -> RunRow:
    run = current.own_run(tx)
    if not run or run.stage not in stages:
        raise Forbidden(f"Only a card's live {' or '.join(stages)} run may {action}.")
    return leases.require_live(run)
