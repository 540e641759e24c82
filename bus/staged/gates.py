"""The staged workflow, as data: its gates, and what a stage's answer must hold."""

import re
from typing import NamedTuple

from bus.base import markdown
from bus.base.states import Role, Stage


class Gate(NamedTuple):
    button: str
    question: str
    setting: str  # in a board's `gates`
    leads_to: Role
    starts: Stage | None


ACCEPT = Gate("Accept", "Accept it, and refine it?", "backlog_to_refine", Role.REFINE, Stage.REFINE)
APPROVE = Gate("Approve", "Approve this scope?", "scoped_to_approved", Role.APPROVED, None)
DEVELOP = Gate("Develop", "Start developing?", "approved_to_in_progress", Role.DOING, Stage.DEVELOP)
VALIDATE = Gate(
    "Validate", "Start validating?", "validation_auto_start", Role.REVIEW, Stage.VALIDATE
)
SPLIT = ACCEPT._replace(starts=Stage.SPLIT)

# The gate that a card waits at when it rests in a column, in the order of the columns.
AT = {
    Role.TODO: ACCEPT,
    Role.REFINE: ACCEPT._replace(button="Continue", question="Go on refining?"),
    Role.SCOPED: APPROVE,
    Role.APPROVED: DEVELOP,
    Role.DOING: DEVELOP._replace(button="Continue", question="Go on developing?"),
    Role.REVIEW: VALIDATE,
}
NEEDS_APPROVAL = (Role.APPROVED, Role.DOING, Role.REVIEW)
SEND_BACK = "Send back"
MOST_CHILDREN = 20
# What a stage is told when nobody gave it instructions.
PLAIN_ORDERS = {stage: f"{stage.capitalize()} this card." for stage in Stage}

_HEADING = re.compile(r" {0,3}##[ \t](.*)")


def sections(answer: str) -> list[tuple[str, str]]:
    """Each `##` heading outside a code block, with the text under it."""
    _, *found = markdown.split(answer, _HEADING)
    return [(section.title.strip(" \t\r*:"), section.body.strip()) for section in found]


def refinement(answer: str) -> tuple[str, str]:
    """The Refined and Scope of a refine run's answer. Other sections stay with the one before."""
    parts: dict[str, list[str]] = {}
    current = None
    for title, text in sections(answer):
        if title.lower() in ("refined", "scope"):
            parts[current := title.lower()] = [text]
        elif current:
            parts[current].append(f"### {title}\n{text}")
    refined, scope = ("\n\n".join(parts.get(name, ())).strip() for name in ("refined", "scope"))
    return refined, scope


def objection(stage: str, answer: str) -> str | None:
    """Why an answer will not do for its stage."""
    if stage == Stage.REFINE and not refinement(answer)[1]:
        return "The answer has no `## Scope` section with a checklist under it."
    if stage == Stage.SPLIT and len(sections(answer)) > MOST_CHILDREN:
        return f"A card splits into at most {MOST_CHILDREN} parts."
    return None


def same_scope(one: str, other: str) -> bool:
    """Ticking a box or rewrapping a line does not change what was approved."""
    return unticked(one).split() == unticked(other).split()


def unticked(scope: str) -> str:
    return re.sub(r"(?m)^([ \t]*(?:[-*+]|\d+[.)])[ \t]+)\[[xX]\]", r"\1[ ]", scope)
