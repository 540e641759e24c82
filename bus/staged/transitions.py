"""Move a staged card from gate to gate.

A staged task runs only while its `stage` is set. Only passing a gate sets it.
"""

from typing import Any

from bus.base.states import EventKind, Kind, Role, Stage, State
from bus.core import (
    agent_sessions,
    boards,
    card_texts,
    checkouts,
    decisions,
    events,
    lookup,
    moves,
    tasks,
)
from bus.errors import Invalid, Refused
from bus.queue import completion, outbox
from bus.staged import gates
from bus.staged.gates import Gate
from bus.store.models import (
    BRIEF,
    OUTBOX,
    RUN,
    TASK,
    BoardRow,
    BriefRow,
    ColumnRow,
    DecisionRow,
    TaskRow,
)
from bus.store.rows import only
from bus.store.transaction import Tx

_ADDRESSEES = only(lookup.PENDING_MESSAGES, "id", "to_bot")


def gate_of(tx: Tx, task: TaskRow) -> Gate | None:
    """Return the gate that an idle card waits at. Past Scoped, an unapproved scope comes first."""
    role = boards.role_of(tx, task)
    if role in gates.NEEDS_APPROVAL and not is_approved(tx.require(BRIEF, task.id)):
        return gates.APPROVE
    return gates.BY_ROLE.get(role) if role else None


def is_approved(brief: BriefRow) -> bool:
    return brief.approved_scope is not None and gates.same_scope(brief.approved_scope, brief.scope)


def open_gate(tx: Tx, task: TaskRow) -> DecisionRow | None:
    rows = tx.all(decisions.OPEN_ON_TASK, task_id=task.id)
    return next((row for row in rows if row.gate), None)


def stop_at_gate(tx: Tx, task: TaskRow, *, auto: bool = True, news: str = "") -> None:
    """Bring a card to its gate, and pass it if that is automatic and `auto` allows."""
    _withdraw_gate(tx, task)
    role = boards.role_of(tx, task)
    if role == Role.DONE:
        completion.cancel_all(tx, task, "Its card is done")
    if task.removed or not (gate := gate_of(tx, task)):
        return
    settings = boards.layout(tx, task.board_id).settings
    can_pass = settings.stage(gate.starts).bot if gate.starts else not _lacks_scope(tx, task, gate)
    if auto and can_pass and getattr(settings.gates, gate.setting) == "auto":
        pass_gate(tx, task, gate)
    else:
        choices = [gate.button] if role == Role.TODO else [gate.button, gates.SEND_BACK]
        text = f"{news}\n{gate.question}".lstrip()
        decisions.open(tx, task, "gate", text, choices, gate=gate.setting)


def decide(tx: Tx, task: TaskRow, decision: DecisionRow, answer: str, feedback: str) -> None:
    """Apply a person's answer at a gate."""
    if not (gate := gate_of(tx, task)):
        raise Refused(f"{lookup.task_ref(task.id)} is at no gate.")
    if answer == gates.SEND_BACK:
        if boards.role_of(tx, task) == Role.TODO:
            raise Refused(f"{lookup.task_ref(task.id)} has not started, so it cannot go back.")
        if not feedback.strip():
            raise Invalid("Say what should change, as feedback.")
        if work := checkouts.of(tx, task):
            checkouts.update(tx, task.id, "reviewed", reviewed=work.head)
        gate = gates.sent_back_from(gate.button)
    elif _lacks_scope(tx, task, gate):
        raise Refused("The scope is empty. Write one, or send the card back to be refined.")
    answer_gate(tx, task, decision, gate, answer, feedback)


def answer_gate(
    tx: Tx, task: TaskRow, decision: DecisionRow, gate: Gate, answer: str, feedback: str
) -> None:
    decisions.close(tx, task, decision.id, answer, feedback or None)
    tx.update(BRIEF, task.id, returns=0)
    pass_gate(tx, task, gate, feedback)


def pass_gate(tx: Tx, task: TaskRow, gate: Gate, instruction: str = "") -> None:
    """Start the gate's stage, with any held messages as its instructions, or approve the scope."""
    _withdraw_gate(tx, task)
    if stage := gate.starts:
        if gate.leads_to is Role.REFINE:
            tx.update(BRIEF, task.id, approved_scope=None)
        task = move_to_role(tx, task, gate.leads_to)
        held = tx.one(lookup.NEXT_MESSAGE, task_id=task.id)
        default = "" if held else gates.DEFAULT_INSTRUCTIONS[stage]
        _instruct(tx, task, stage, instruction.strip() or default)
        readdress(tx, task := tx.require(TASK, task.id), stage)
        tasks.settle(tx, task, stage=stage, finished_itself=False)
        return
    tx.update(BRIEF, task.id, approved_scope=tx.require(BRIEF, task.id).scope)
    if boards.layout(tx, task.board_id).settings.reset_on_approve:
        agent_sessions.forget(tx, task.id)
    if boards.role_of(tx, task) not in gates.NEEDS_APPROVAL:
        task = move_to_role(tx, task, gate.leads_to)
    if instruction.strip():
        _instruct(tx, task, Stage.DEVELOP, instruction.strip())
    stop_at_gate(tx, tx.require(TASK, task.id), auto=boards.role_of(tx, task) == gate.leads_to)


def _instruct(tx: Tx, task: TaskRow, stage: Stage, text: str) -> None:
    layout = boards.layout(tx, task.board_id)
    if layout.name not in tx.settings.boards:
        raise Refused(
            f"The staged board {layout.name} is no longer in bus.toml. Put it back, or make it "
            f"simple: `bus config boards.{layout.name}.workflow simple`."
        )
    if not (bot := layout.settings.stage(stage).bot):
        raise Refused(f"No bot works on this board: `bus config boards.{layout.name}.bot NAME`.")
    if text:
        draft = outbox.Draft(bot, text, subject=stage.capitalize(), task=lookup.task_ref(task.id))
        sender = tx.actor.name
        with tx.as_system():
            outbox.post(tx, draft, sender=sender)


def readdress(tx: Tx, task: TaskRow, stage: str) -> bool:
    """Address a card's pending messages to its stage's bot. A live run keeps its own message."""
    bot = boards.layout(tx, task.board_id).settings.stage(stage).bot
    run = tx.get(RUN, task.run_id)
    ids = [
        message.id
        for message in tx.all(_ADDRESSEES, task_id=task.id)
        if bot and message.to_bot != bot and not (run and run.message_id == message.id)
    ]
    for id in ids:
        tx.update(OUTBOX, id, to_bot=bot)
    return bool(ids)


def add_card(
    tx: Tx,
    board: BoardRow,
    title: str,
    request: str,
    *,
    column: ColumnRow | None = None,
    auto: bool,
    brief: dict[str, Any] | None = None,
    **fields: Any,
) -> int:
    """Add a card to any board. `auto` lets it pass automatic gates; `brief` has its other texts."""
    staged = board.workflow == "staged"
    if column and column.role == Role.DONE:
        fields["idle_state"] = State.DONE
    id = tasks.create(tx, Kind.CARD, title, board, column=column, staged=staged, **fields)
    tx.append(BRIEF, id=id, request=request, **brief or {})
    task = tasks.settle(tx, tx.require(TASK, id))
    events.emit(tx, EventKind.CREATED, task)
    if staged:
        stop_at_gate(tx, task, auto=auto and boards.role_of(tx, task) == Role.TODO)
    return id


def halt(tx: Tx, task: TaskRow, why: str) -> TaskRow:
    """Stop any running stage, withdraw the card's gate, and return the task's new row."""
    if task.stage:
        tx.update(TASK, task.id, stage=None)
        completion.cancel_all(tx, task, why)
    _withdraw_gate(tx, task)
    return tx.require(TASK, task.id)


def revise(tx: Tx, task: TaskRow, **given: str) -> None:
    """Change a card's texts. A new scope needs a new approval."""
    before = {name: card_texts.write(tx, task, name, text) for name, text in given.items()}
    if changed := [name for name, text in given.items() if text != before[name]]:
        events.emit(tx, EventKind.CHANGED, task, ", ".join(changed))
    for name in changed:
        handle_edit(tx, tx.require(TASK, task.id), name, before[name], given[name])


def handle_edit(tx: Tx, task: TaskRow, name: str, old: str, new: str) -> None:
    """Ask for approval again if the scope changed, or if an agent changed any text."""
    unread = (name == "scope" or tx.actor.is_agent) and not gates.same_scope(old, new)
    if task.staged and unread and gate_of(tx, task) is gates.APPROVE:
        label = "refined problem" if name == "refined" else name
        require_new_approval(tx, task, f"The {label} was edited by {tx.actor.name}")


def require_new_approval(tx: Tx, task: TaskRow, why: str) -> None:
    """Return a card to Scoped. Even an open gate is replaced, so an old button approves nothing."""
    move_to_gate(tx, halt(tx, task, why), Role.SCOPED, auto=False, news=f"{why}.")


def move_to_gate(tx: Tx, task: TaskRow, role: Role, *, auto: bool, news: str) -> None:
    stop_at_gate(tx, move_to_role(tx, task, role), auto=auto, news=news)


def move_to_role(tx: Tx, task: TaskRow, role: Role) -> TaskRow:
    column = boards.stage_column(tx, task.board_id, role)
    changes = {} if column.id == task.column_id else moves.to_column(tx, column)
    state = State.DONE if role is Role.DONE else State.IDLE
    moved = tasks.settle(tx, task, idle_state=state, **changes)
    if changes:
        events.emit(tx, EventKind.MOVED, task, column.name)
    return moved


def _lacks_scope(tx: Tx, task: TaskRow, gate: Gate) -> bool:
    return gate is gates.APPROVE and not tx.require(BRIEF, task.id).scope.strip()


def _withdraw_gate(tx: Tx, task: TaskRow) -> None:
    if decision := open_gate(tx, task):
        decisions.close(tx, task, decision.id, None)
