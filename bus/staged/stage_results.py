"""Move a staged card on when its stage has ended."""

from typing import Any

from bus.base.states import Role, Stage, State
from bus.core import boards, card_texts, lookup, merges, tasks
from bus.core.workflows import Ending
from bus.queue import subtasks
from bus.staged import gates, offers, transitions
from bus.store.models import BOARD, BRIEF, TASK, RunRow, TaskRow
from bus.store.transaction import Tx


def apply(tx: Tx, task: TaskRow, changes: dict[str, Any], ending: Ending) -> None:
    """Handle the end of one of the card's messages, and write `changes` to the task."""
    task = task._replace(**changes)
    stage, outcome, text, run = task.stage, ending.state, ending.text, ending.run
    answered_by = run if outcome is State.DONE and run and run.stage == stage else None
    news = (
        _save_refinement(tx, task, answered_by, text)
        if answered_by and stage == Stage.REFINE
        else ""
    )
    if not stage or tx.value(lookup.NEXT_MESSAGE, task_id=task.id):
        tasks.settle(tx, task, **changes)  # it stays at its gate, or in its stage
        return
    idle_state = State.IDLE if outcome is State.DONE else outcome
    task = tasks.settle(tx, task, stage=None, idle_state=idle_state, **changes)
    with tx.as_system():
        if not answered_by:
            transitions.stop_at_gate(tx, task, auto=False, news=text.strip())
        elif merges.under_way(tx, task):  # it was sent back by its merge, which now goes on
            transitions.move_to_role(tx, task, Role.REVIEW)
        elif stage == Stage.SPLIT:
            _split(tx, task, text)
        elif stage == Stage.VALIDATE and ending.review and answered_by.verdict:
            news = (
                f"The verdict is {answered_by.verdict}, but {answered_by.bot} was denied "
                f"something that it needed, so judge it yourself.\n{text.strip()}"
            )
            transitions.stop_at_gate(tx, task, auto=False, news=news)
        elif stage == Stage.VALIDATE:
            _apply_verdict(tx, task, answered_by, text)
        else:
            role = Role.SCOPED if stage == Stage.REFINE else Role.REVIEW
            transitions.move_to_gate(tx, task, role, auto=not news, news=news)


def _save_refinement(tx: Tx, task: TaskRow, run: RunRow, answer: str) -> str:
    """Put a refine run's texts on its card, except over an edit. Return news of any such edit."""
    edited = [
        field for field in card_texts.BRIEF_FIELDS if card_texts.edited_during(tx, run, field)
    ]
    news = [f"The {field} was edited while {run.bot} was refining." for field in edited]
    with tx.as_system():
        for field, text in zip(("refined", "scope"), gates.refinement(answer), strict=True):
            if field not in edited:
                card_texts.write(tx, task, field, text, author=run.bot)
            elif text and not card_texts.same(text, card_texts.current(tx, task.id, field)):
                number = card_texts.save_version(
                    tx, task, field, text, clashed=True, author=run.bot
                )
                news.append(f"That edit stands, and {run.bot}'s {field} is version {number}.")
    return " ".join(news)


def _apply_verdict(tx: Tx, task: TaskRow, run: RunRow, answer: str) -> None:
    if run.verdict == "pass":
        if not subtasks.objection(tx, task):
            merges.enqueue_if_auto(tx, task)
        offers.conclude(tx, task, "Validation passed.")
    elif run.verdict == "fail":
        returns = tx.require(BRIEF, task.id).returns + 1
        tx.update(BRIEF, task.id, returns=returns)
        auto = returns <= boards.layout(tx, task.board_id).settings.max_returns
        news = f"Validation failed: {(run.findings or answer).strip()}"
        transitions.move_to_gate(tx, task, Role.DOING, auto=auto, news=news)
    else:
        transitions.stop_at_gate(tx, task, auto=False, news="Validation ended without a verdict.")


def _split(tx: Tx, task: TaskRow, answer: str) -> None:
    board = tx.require(BOARD, task.board_id)
    parts = [(title, text) for title, text in gates.sections(answer) if title]
    children = [
        transitions.add_card(tx, board, *part, parent_id=task.id, auto=False) for part in parts
    ]
    positions = sorted(tx.require(TASK, id).position for id in children)
    for id, position in zip(children, positions, strict=True):  # restore the answer's order
        tx.update(TASK, id, position=position)
    refs = ", ".join(map(lookup.task_ref, children))
    news = f"Split into {refs}." if children else "The refine bot found nothing to split off."
    transitions.move_to_gate(tx, task, Role.TODO, auto=False, news=news)
