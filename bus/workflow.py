"""Moving a staged card from gate to gate.

A staged task runs only while its `stage` is set. Only passing a gate sets it.
"""

from typing import Any

from sqlalchemy import select

from bus import boards, decisions, endings, events, gates, lookup, moves, outbox, sessions, tasks
from bus.errors import Invalid, Refused
from bus.gates import Gate
from bus.models import BOARD, BRIEF, OUTBOX, TASK
from bus.states import Kind, Role, Stage, State
from bus.store.sql import Row, arg
from bus.store.transaction import Tx
from bus.text import one_line

_CARDS = select(TASK).where(TASK.c.board_id == arg("board_id"), TASK.c.kind == Kind.CARD)


def gate_of(tx: Tx, task: Row) -> Gate | None:
    """What lets a resting card go on. However it got past Scoped, its scope needs approving."""
    role = boards.role_of(tx, task)
    if role in gates.NEEDS_APPROVAL and not is_approved(tx.get(BRIEF, task.id)):
        return gates.APPROVE
    return gates.AT.get(role) if role else None


def is_approved(brief: Row) -> bool:
    return brief.approved_scope is not None and gates.same_scope(brief.approved_scope, brief.scope)


def open_gate(tx: Tx, task: Row) -> Row:
    rows = tx.all(decisions.OPEN_ON_TASK, task_id=task.id)
    return next((row for row in rows if row.kind == "gate"), None)


def rest(tx: Tx, task: Row, *, auto: bool = True, instruction: str = "") -> None:
    """Bring a card to its gate, and pass it if that is automatic and `auto` allows."""
    _withdraw_gate(tx, task)
    if task.removed or not (gate := gate_of(tx, task)):
        return
    settings = boards.layout(tx, task.board_id).settings
    staffed = not gate.starts or settings.stage(gate.starts).bot
    if auto and staffed and getattr(settings.gates, gate.setting) == "auto":
        go_through(tx, task, gate, instruction)
    else:
        at_start = boards.role_of(tx, task) == Role.TODO
        choices = [gate.button] if at_start else [gate.button, gates.SEND_BACK]
        decisions.open(tx, task, "gate", gate.question, choices, gate=gate.setting)


def decide(tx: Tx, task: Row, decision: Row, answer: str, feedback: str) -> None:
    """A person's answer at a gate."""
    if answer == gates.SEND_BACK and not feedback.strip():
        raise Invalid("Say what should change, as feedback.")
    gate = gate_of(tx, task)
    if not gate:
        raise Refused(f"{lookup.task_ref(task.id)} is at no gate.")
    decisions.close(tx, task, decision.id, answer, feedback or None)
    tx.update(BRIEF, task.id, returns=0)
    if answer == gates.SEND_BACK:
        gate = gates.DEVELOP if gate is gates.VALIDATE else gates.ACCEPT
    go_through(tx, task, gate, feedback)


def resume(tx: Tx, task: Row) -> None:
    """A person's retry goes on with the stage that stopped, and passes no further gate."""
    decision, gate = open_gate(tx, task), gate_of(tx, task)
    if decision and gate and gate.leads_to == boards.role_of(tx, task) and gate.starts:
        decide(tx, task, decision, gate.button, "")


def go_through(tx: Tx, task: Row, gate: Gate, instruction: str = "") -> None:
    _withdraw_gate(tx, task)
    if gate.starts:
        start(tx, _enter(tx, task, gate.leads_to), gate.starts, instruction)
        return
    tx.update(BRIEF, task.id, approved_scope=tx.get(BRIEF, task.id).scope)
    if boards.layout(tx, task.board_id).settings.reset_on_approve:
        sessions.forget(tx, task.id)
    if boards.role_of(tx, task) not in gates.NEEDS_APPROVAL:
        task = _enter(tx, task, gate.leads_to)
    rest(tx, task, auto=boards.role_of(tx, task) == gate.leads_to, instruction=instruction)


def start(tx: Tx, task: Row, stage: Stage, instruction: str = "") -> None:
    """Let a stage run. Messages that were held at the gate become its instructions."""
    layout = boards.layout(tx, task.board_id)
    if not (bot := layout.settings.stage(stage).bot):
        name = Stage.REFINE if stage is Stage.SPLIT else stage
        raise Refused(
            f"No bot does that: `bus config boards.{layout.name}.stages.{name}.bot NAME`."
        )
    _withdraw_gate(tx, task)
    tx.update(TASK, task.id, stage=stage)
    task = task._replace(stage=stage)
    if instruction.strip() or not tx.one(lookup.NEXT_MESSAGE, task_id=task.id):
        body = instruction.strip() or f"{stage.capitalize()} this card."
        draft = outbox.Draft(bot, body, subject=stage.capitalize(), task=lookup.task_ref(task.id))
        sender = tx.actor.name
        with tx.acting_as_the_bus():
            outbox.post(tx, draft, sender=sender)
    else:
        receive(tx, task, fresh=False)


def receive(tx: Tx, task: Row, *, fresh: bool) -> None:
    """A message has come to a staged card. Whichever stage runs it decides which bot gets it."""
    if task.stage:
        bot = boards.layout(tx, task.board_id).settings.stage(task.stage).bot
        for message in tx.all(lookup.PENDING_MESSAGES, task_id=task.id):
            if bot and message.to_bot != bot:
                tx.update(OUTBOX, message.id, to_bot=bot)
        tasks.settle(tx, task)
    elif fresh:
        rest(tx, task)


def stage_ended(
    tx: Tx, task: Row, changes: dict[str, Any], run: Row, text: str, outcome: State
) -> None:
    """One of the card's messages has ended. `changes` are yet to be written to the task."""
    stage, answered = run and run.stage, outcome is State.DONE
    if answered and stage == Stage.REFINE:
        refined, scope = gates.refinement(text)
        tx.update(BRIEF, task.id, refined=refined, scope=scope)
    if not task.stage or tx.one(lookup.NEXT_MESSAGE, task_id=task.id):
        tasks.settle(tx, task, **changes)  # it stays at its gate, or in its stage
        return
    task = tasks.settle(tx, task, stage=None, rest=State.IDLE if answered else outcome, **changes)
    with tx.acting_as_the_bus():
        if not answered:
            rest(tx, task, auto=False)
        elif stage == Stage.SPLIT:
            _split(tx, task, text)
        elif stage == Stage.VALIDATE:
            _validated(tx, task, run)
        else:
            rest(tx, _enter(tx, task, Role.SCOPED if stage == Stage.REFINE else Role.REVIEW))


def _validated(tx: Tx, task: Row, run: Row) -> None:
    if run.verdict == "pass":
        _enter(tx, task, Role.DONE)
    elif run.verdict == "fail":
        returns = tx.get(BRIEF, task.id).returns + 1
        tx.update(BRIEF, task.id, returns=returns)
        task = _enter(
            tx, task, Role.DOING, note=f"Validation failed: {run.findings or 'see its run'}"
        )
        rest(tx, task, auto=returns <= boards.layout(tx, task.board_id).settings.max_returns)
    else:
        rest(tx, tasks.settle(tx, task, note="Validation ended without a verdict"), auto=False)


def _split(tx: Tx, task: Row, answer: str) -> None:
    board = tx.get(BOARD, task.board_id)
    parts = [(title, text) for title, text in gates.sections(answer) if title]
    children = [
        add_card(tx, board, title, text, parent_id=task.id, auto=False) for title, text in parts
    ]
    refs = ", ".join(map(lookup.task_ref, children))
    note = f"Split into {refs}" if children else "The refine bot found nothing to split off"
    rest(tx, _enter(tx, task, Role.TODO, note=note), auto=False)


def add_card(
    tx: Tx, board: Row, title: str, request: str, *, column: Row = None, auto: bool, **fields: Any
) -> int:
    """A card on any board. `auto` lets it pass automatic gates."""
    staged = board.workflow == "staged"
    if column and column.role == Role.DONE:
        fields["rest"] = State.DONE
    id = tasks.create(tx, Kind.CARD, title, board, column=column, staged=staged, **fields)
    tx.append(BRIEF, id=id, request=request)
    task = tasks.settle(tx, tx.get(TASK, id))
    events.emit(tx, "created", task)
    if staged:
        rest(tx, task, auto=auto and boards.role_of(tx, task) == Role.TODO)
    return id


def halt(tx: Tx, task: Row, why: str) -> Row:
    """Stop whatever stage is running, and take away the card's gate. Gives the task."""
    if task.stage:
        tx.update(TASK, task.id, stage=None)
        endings.cancel_all(tx, task, why)
    _withdraw_gate(tx, task)
    return tx.get(TASK, task.id)


def crosses_manual_gate(tx: Tx, task: Row, column: Row) -> bool:
    """Whether a move skips a person's say. A move back counts, as it would redo work."""
    order = [*gates.AT, Role.DONE]
    role = boards.role_of(tx, task)
    if (
        role not in order
        or column.role not in order
        or order.index(column.role) < order.index(role)
    ):
        return True
    modes = boards.layout(tx, task.board_id).settings.gates
    crossed = order[order.index(role) : order.index(column.role)]
    return any(getattr(modes, gates.AT[role].setting) == "manual" for role in crossed)


def rescope(tx: Tx, task: Row) -> None:
    """The scope has been edited. Approval was of the old one, so it is asked for again."""
    brief = tx.get(BRIEF, task.id)
    if boards.role_of(tx, task) in gates.NEEDS_APPROVAL and not is_approved(brief):
        rest(tx, _enter(tx, halt(tx, task, "Its scope was edited"), Role.SCOPED))
    elif not task.stage and open_gate(tx, task) and gate_of(tx, task) is gates.APPROVE:
        rest(tx, task, auto=False)  # a button shown beside the old scope must not approve this one


def convert(tx: Tx, board_id: int, *, staged: bool) -> None:
    """A board has changed its workflow."""
    for task in tx.all(_CARDS, board_id=board_id):
        task = halt(tx, task, "Its board changed its workflow")
        task = tasks.settle(tx, task, staged=staged)
        if staged:
            rest(tx, task, auto=False)


def _enter(tx: Tx, task: Row, role: Role, note: str | None = None) -> Row:
    column = boards.layout(tx, task.board_id).by_role[role]
    changes = {} if column.id == task.column_id else moves.to(tx, column)
    state = State.DONE if role is Role.DONE else State.IDLE
    moved = tasks.settle(tx, task, rest=state, note=note and one_line(note, 200), **changes)
    if changes:
        events.emit(tx, "moved", task, column.name)
    return moved


def _withdraw_gate(tx: Tx, task: Row) -> None:
    if decision := open_gate(tx, task):
        decisions.close(tx, task, decision.id, None)
