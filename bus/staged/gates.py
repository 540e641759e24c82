"""The staged workflow's gates, and the parsing of its stages' answers."""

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

# The gate that a card waits at in each column, in the order of the columns.
BY_ROLE = {
    Role.TODO: ACCEPT,
    Role.REFINE: ACCEPT._replace(button="Continue", question="Go on refining?"),
    Role.SCOPED: APPROVE,
    Role.APPROVED: DEVELOP,
    Role.DOING: DEVELOP._replace(button="Continue", question="Go on developing?"),
    Role.REVIEW: VALIDATE,
}
NEEDS_APPROVAL = (Role.APPROVED, Role.DOING, Role.REVIEW)
SEND_BACK, MERGE = "Send back", "Merge"
MOST_CHILDREN = 20
# What a stage is told when nobody gave it instructions.
DEFAULT_INSTRUCTIONS = {stage: f"{stage.capitalize()} this card." for stage in Stage}

_HEADING = re.compile(r" {0,3}##[ \t](.*)")


def sent_back_from(button: str) -> Gate:
    """Return the gate that "Send back" passes, given the first button beside it."""
    return DEVELOP if button in (VALIDATE.button, MERGE) else ACCEPT


def sections(answer: str) -> list[tuple[str, str]]:
    """Return each `##` heading outside a code block, with the text under it."""
    _, *found = markdown.split(answer, _HEADING)
    return [(section.title.strip(" \t\r*:"), section.body.strip()) for section in found]


def refinement(answer: str) -> tuple[str, str]:
    """Return a refine answer's Refined and Scope sections. Any other joins the one before it."""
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
    """Return why an answer is not acceptable for its stage, or None if it is."""
    if stage == Stage.REFINE and not refinement(answer)[1]:
        return "The answer has no `## Scope` section with a checklist under it."
    if stage == Stage.SPLIT and len(sections(answer)) > MOST_CHILDREN:
        return f"A card splits into at most {MOST_CHILDREN} parts."
    return None


def same_scope(one: str, other: str) -> bool:
    """Compare two scopes, ignoring ticked boxes and line wrapping."""
    return unticked(one).split() == unticked(other).split()


def unticked(scope: str) -> str:
    return re.sub(r"(?m)^([ \t]*(?:[-*+]|\d+[.)])[ \t]+)\[[xX]\]", r"\1[ ]", scope)
